"""The digest of a row's first request, by which a checkpoint notices that the agent has changed.

The digest is taken from the draft, so it does not depend on how a provider is spoken to. A
`before_step` hook may send requests of its own first. Those are part of the digest, and their
replies are kept beside it, so that a dry run can give them to the hook again and pay nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stepframe._agent import Agent
from stepframe._content.values import json_text
from stepframe._loop.turn import WATCHER, Route, Turn
from stepframe._models.options import shapes_reply
from stepframe._models.prepare import Draft
from stepframe._models.reply import Reply
from stepframe._tools.tool import current_specs
from stepframe._turns import JsonMode, conversation_of
from stepframe._types.json import Json

PARTS = ("prompt", "tools", "options", "schema")
_FREE = {"input_cost_per_token": 0.0, "output_cost_per_token": 0.0}


class RequestDigest(NamedTuple):
    parts: str  # a hash for each of PARTS, joined by dashes
    replies: tuple[str, ...] = ()  # to the requests that hooks sent first

    @classmethod
    def from_state(cls, state: Any) -> RequestDigest:
        return cls(state[0], tuple(state[1]))

    def changes(self, now: RequestDigest) -> list[str]:
        pairs = zip(PARTS, self.parts.split("-"), now.parts.split("-"), strict=True)
        return [name for name, old, new in pairs if old != new]


def digest(value: Any) -> str:
    text = json_text(value, lambda part: [part.fingerprint()])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class FirstRequest:
    """A `Watcher` that takes the digest as the row runs."""

    def __init__(self, message: Any) -> None:
        self.digest: RequestDigest | None = None
        self.turn: Turn | None = None  # the row's own
        self._message = message
        self._asked: list[str] = []
        self._replies: dict[int, str] = {}  # by position in `_asked`

    def began(self, turn: Turn) -> None:
        if self.turn is None:
            self.turn = turn
        elif self.digest is None and turn.session is not None:
            self._asked.append("a stored agent")  # a dry run would write to its session
            self._end(None)

    def asking(self, turn: Turn, draft: Draft, aside: bool) -> Callable[[Reply], None] | None:
        if self.digest is not None:
            return None
        if turn is self.turn and not aside:
            self._end(draft)
            return None
        position = len(self._asked)
        self._asked.append(digest([turn.settings.routes[0].model.name, *_parts_of(draft)]))

        def keep(reply: Reply) -> None:
            if reply.finish == "stop" and reply.text.strip() and not reply.calls:
                self._replies[position] = reply.text

        return keep

    def failed(self, error: BaseException) -> None:
        pass

    def answered(self, text: str) -> None:
        """If there has been no request, a hook gave the answer, which then stands for it."""
        if self.digest is None:
            self._end(None, text)

    def _end(self, draft: Draft | None, answer: str | None = None) -> None:
        assert self.turn is not None
        replies: list[str] = []
        while len(replies) in self._replies:
            replies.append(self._replies[len(replies)])
        if len(replies) < len(self._asked):  # a dry run cannot get past that request
            draft = answer = None
        prompt, *rest = _parts_of(draft or _before_hooks(self.turn), self._message)
        parts = [[self._asked[: len(replies) + 1], answer, prompt], *rest]
        self.digest = RequestDigest("-".join(digest(one)[:12] for one in parts), tuple(replies))


class _Done(BaseException):
    """It ends a dry run, and passes through a hook's `except Exception`."""


class DryRun(FirstRequest):
    """Takes the digest without sending, storing or running anything but `before_step` hooks."""

    def __init__(self, message: Any, replies: tuple[str, ...]) -> None:
        super().__init__(message)
        self._replies = dict(enumerate(replies))

    async def run(self, agent: Agent, json_mode: JsonMode) -> RequestDigest:
        """It needs a task of its own, since it sets the context's watcher."""
        conversation_of(agent).session = None
        WATCHER.set(self)
        try:
            super().answered((await agent.arun(self._message, json_mode=json_mode)).text)
        except BaseException:  # a task group may have wrapped `_Done`
            if self.digest is None:
                raise
        assert self.digest is not None
        return self.digest

    def began(self, turn: Turn) -> None:
        turn.is_traced = False
        super().began(turn)
        if self.digest is not None:
            raise _Done

    def asking(self, turn: Turn, draft: Draft, aside: bool) -> None:
        text = self._replies.get(len(self._asked))
        super().asking(turn, draft, aside)
        if self.digest is None and text is None:
            self._end(None)
        if self.digest is not None or text is None:
            raise _Done
        model: Any = _Replay(turn.settings.routes[0].model.name, text)
        turn.settings = replace(turn.settings, routes=[Route(model, prices=_FREE)])
        turn.turn_settings.route = None


@dataclass
class _Replay:
    name: str
    text: str

    async def astream(self, request: Json) -> AsyncIterator[Json]:
        yield {"choices": [{"delta": {"content": self.text}, "finish_reason": "stop"}]}


def _before_hooks(turn: Turn) -> Draft:
    tools = [spec.definition() for spec in current_specs(turn.tools)]
    return Draft([], tools, turn.settings.options, output=turn.turn_settings.output)


def _parts_of(draft: Draft, message: Any = None) -> list[Any]:
    """The row's key covers its message. Without it, rows that no hook edits share one digest."""
    own = {"role": "user", "content": message} if isinstance(message, str) else None
    return [
        [None if one == own else one for one in draft.messages],
        [draft.tools, draft.tool_choice],
        [_shaping(draft.options), draft.citations],
        draft.output and (draft.output.schema or {}),
    ]


def _shaping(options: Mapping[str, Any]) -> Json:
    kept = {
        name: _shaping(value) if name.endswith("headers") else value
        for name, value in sorted(options.items())
        if value is not None and shapes_reply(name)
    }
    return {name: value for name, value in kept.items() if value != {}}
