"""The one place where any list of messages becomes a history that the provider accepts.

Every repair depends only on a message and those before it, so a request's prefix stays the
same from step to step, which prompt caches and signed reasoning both need.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from stepframe._citations.markers import INSTRUCTION
from stepframe._history.openai_messages import text_of
from stepframe._history.rows import MAY_HAVE_RUN, ROLES
from stepframe._models.blocks import is_unedited
from stepframe._models.providers.registry import rules_of
from stepframe._types.json import Json, encode

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")


class ValidMessages:
    """`messages` is the valid history; `sources` maps what a citation may name to call ids."""

    def __init__(
        self,
        given: list[Json],
        profile: Profile,
        citations: bool = False,
        failed_calls: Collection[str] = (),
    ) -> None:
        self.profile, self.citations, self._failed_calls = profile, citations, failed_calls
        self._rules = rules_of(profile)
        self.messages: list[Json] = []
        self.sources: dict[str, str] = {}
        self.row_ids: dict[str, str] = {}  # for each call that goes out under another id
        self._ids: set[str] = set()
        for at, message in enumerate(given):
            role = message.get("role") if isinstance(message, dict) else None
            if role not in ROLES and role != "developer":
                raise ValueError(f"step.messages[{at}] must be a dict with a role out of {ROLES}.")
            if role == "tool":
                continue  # it goes with its call, or nowhere
            content = self._content(message.get("content"))
            if role == "assistant" and message.get("tool_calls"):
                following = (given[after] for after in range(at + 1, len(given)))
                self._add_step(
                    {**message, "content": content}, list(takewhile(_is_result, following))
                )
            elif content or is_paused(message, profile):
                self.messages.append({**message, "content": content})
                self.messages[-1].pop("tool_calls", None)

    def _content(self, content: Any) -> Any:
        """Without blank text."""
        if not isinstance(content, list):
            return content if content and not content.isspace() else None
        parts = [part for part in content if part["type"] != "text" or part["text"].strip()]
        return parts or None

    def _add_step(self, reply: Json, results: list[Json]) -> None:
        own = _is_own(reply, self.profile)
        calls, images = [], []
        self.messages.append(reply)
        for call in reply["tool_calls"]:
            given_id = call.get("id")
            result = next((r for r in results if r.get("tool_call_id") == given_id), None)
            if result:
                results.remove(result)
            call_id = self._id(str(given_id), own)
            if call_id != given_id:
                call, self.row_ids[call_id] = {**call, "id": call_id}, str(given_id)
            if not _NAME.fullmatch(name := call["function"]["name"]):
                name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "_"
                call = {**call, "function": {**call["function"], "name": name}}
            calls.append(call)
            content = self._content(result["content"] if result else MAY_HAVE_RUN) or "(empty)"
            if isinstance(content, list) and not self._rules.images_in_results:
                if pictures := [part for part in content if part["type"] != "text"]:
                    what = "Images" if all("image_url" in p for p in pictures) else "Files"
                    images += [
                        {"type": "text", "text": f"{what} from {name} ({call_id}):"},
                        *pictures,
                    ]
                content = text_of(content) or "(see the images below)"
            content = self._rules.result(self._as_source(content, call_id, str(given_id)))
            self.messages.append(
                {**(result or {}), "role": "tool", "tool_call_id": call_id, "content": content}
            )
        reply["tool_calls"] = calls
        if images:  # elsewhere, only a user message may hold an image
            self.messages.append({"role": "user", "content": images})

    def _id(self, given: str, own: bool) -> str:
        """A model gets its own ids back as they were, since some read meaning into them."""
        lenient = own and self._rules.takes_own_ids and len(given) <= 40
        while given in self._ids or not (lenient or self._rules.call_id.fullmatch(given)):
            import hashlib

            given = hashlib.sha256(encode(given)).hexdigest()[:9]
        self._ids.add(given)
        return given

    def _as_source(self, content: Any, call_id: str, given_id: str) -> Any:
        if self._rules.cites_documents:
            self.sources[call_id] = given_id
            if self.citations:
                return self._rules.document(content, call_id)
        elif self.citations and (self.sources or given_id not in self._failed_calls):
            # Told to cite before it has a result, a small model skips its tools and invents one.
            label = f"Source {len(self._ids)}:"
            label = label if self.sources else f"{INSTRUCTION}\n{label}"
            self.sources[str(len(self._ids))] = given_id
            if isinstance(content, list):
                return [{"type": "text", "text": label}, *content]
            content = f"{label}\n{content}"
        return content


def _is_result(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "tool"


def _is_own(message: Json, profile: Profile) -> bool:
    return bool(message.get("provider_data", {}).get("model") == profile.name)


def is_paused(message: Json, profile: Profile) -> bool:
    """Whether this model paused in this reply, and carries on from it when it is sent back."""
    data = message.get("provider_data") or {}
    return "paused" in data and _is_own(message, profile) and is_unedited(message, data)


def in_turns(messages: list[Json], profile: Profile) -> list[Json]:
    """Fill the gaps where a provider needs the speakers to take turns."""
    rules = rules_of(profile)
    turns: list[Json] = []
    speaker = None  # of the last message that was not a system message
    for message in messages:
        role = message["role"]
        if role in ("system", "developer"):
            if speaker is None or rules.system_anywhere:
                turns.append(message)
                continue
            # Refused there, or moved to the front, which would change the prefix.
            message, role = {**message, "role": "user"}, "user"
        if speaker == "paused" and role == "assistant" and not _is_own(message, profile):
            speaker = role
        if role == "assistant" and (
            speaker == role or (speaker is None and not rules.assistant_first)
        ):
            turns.append({"role": "user", "content": "Continue."})
        elif role == "user" and speaker == "tool" and not rules.user_after_result:
            turns.append({"role": "assistant", "content": "OK."})
        turns.append(message)
        speaker = "paused" if role == "assistant" and is_paused(message, profile) else role
    if speaker in (None, "assistant"):
        turns.append({"role": "user", "content": "Continue."})
    return turns
