"""Chat Completions chunks in, deltas and a whole reply out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from stepframe._citations.markers import Markers
from stepframe._citations.quotes import located
from stepframe._models.blocks import BlockList
from stepframe._models.call_fragments import Fragments, RawCall
from stepframe._models.errors import model_error, transient, unknown_finish
from stepframe._models.pricing import Counts, price, tool_fees
from stepframe._models.provider_calls import ProviderCalls
from stepframe._models.providers.chat import read_counts, reported_cost, url_citations
from stepframe._models.providers.responses_tools import quotes_in
from stepframe._models.think_tags import ThinkTags
from stepframe._types.deltas import GrowingText
from stepframe._types.errors import ModelError
from stepframe._types.json import Json, fix_surrogates
from stepframe._types.usage import Usage

MAX_REPLY_CHARS = 32_000_000
_BREAK = "\n\n"
_BLOCK_TEXT = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}


class Reply:
    def __init__(self, step: int, reasons: Mapping[str, str], is_json: bool, markers: bool) -> None:
        self.step, self._reasons = step, reasons
        self._given_finish = ""  # in the provider's words; empty if it gave none
        self._finish_message = ""
        self._is_json = is_json
        self._blocks, self._at_break = BlockList(), False
        self.finish: str | None = None
        self.size = 0
        # The provider's own citations. A source is the id of one of our calls, or a `Source`.
        self.spans: list[tuple[int, int, list[Any]]] = []
        self._quotes: list[Json] = []  # those that are placed once the text is whole
        self._annotations: list[Json] = []
        self._written: list[str] = []  # the text as it came, which annotations count in
        self.provider_calls = ProviderCalls(step)
        self._container: Json = {}  # where the provider ran code
        self.markers = Markers() if markers else None
        self.facts: Json = {}  # the response's id, model and service tier
        self.seed = ""  # from a recording, so that the ids that we make up come out the same
        self.replayed: Json | None = None  # the `usd` and `seconds` that it took when it was new
        self.counts = Counts()  # once `usage` has worked them out
        self._text = GrowingText(is_json)
        self._latest = ""  # the last piece of text, even if the markers hold it back
        self._half = ""  # the first half of a surrogate pair that a chunk split
        self._fragments, self._tags = Fragments(), ThinkTags()
        self._thoughts: dict[str, list[str]] = {}  # by the key that they came under
        self._opaque: Json = {}
        self._reported: Json = {}
        self._refused = False
        self._unseen = 0  # the size of what is held but is not text: signatures and the like

    @property
    def text(self) -> str:
        return self._text.content()

    @property
    def calls(self) -> list[RawCall]:
        return self._fragments.calls

    @property
    def has_reasoned(self) -> bool:
        return bool(self._thoughts)

    @property
    def is_billable(self) -> bool:
        return bool(self.size or self._unseen or self._reported)

    def add(self, chunk: Json) -> list[Json]:
        deltas: list[Json] = []
        if usage := chunk.get("usage"):
            self._reported.update((key, value) for key, value in usage.items() if value is not None)
            self.facts.update(
                (k, chunk[k]) for k in ("id", "model", "service_tier") if chunk.get(k)
            )
        for choice in chunk.get("choices") or ():
            if delta := choice.get("delta"):
                text = delta.get("content")
                if len(delta) > 1 or type(text) is not str:
                    text = self._add_rest(delta, deltas)
                if text:
                    self._add_text(text, deltas)
            if (finish := choice.get("finish_reason")) and self.finish in (None, "stop"):
                self.finish = self._reasons.get(finish.lower(), "unknown")
                self._given_finish = "" if chunk.get("assumed") else finish
                self._finish_message = chunk.get("finish_message") or ""
            if choice.get("error"):
                raise model_error(choice)
        if chunk.get("error"):
            raise model_error(chunk)
        if recorded := chunk.get("recorded"):
            self.seed, self.replayed = recorded["seed"], recorded.get("replayed")
        self._unseen += chunk.get("unseen", 0)
        if self.size + self._unseen > MAX_REPLY_CHARS:
            raise ModelError(f"The reply is over the limit of {MAX_REPLY_CHARS:,} characters.")
        return deltas

    def end(self, may_be_empty: bool) -> list[Json]:
        """The last deltas. Raises unless the reply is whole, or says why it is not."""
        if self.finish is None:
            raise transient(
                "The stream ended before the reply did." if self.size else "The reply was empty."
            )
        if self.finish == "error":
            problem = f"The provider gave up on the reply ({self._given_finish})."
            raise transient(f"{problem} {self._finish_message}".strip())
        if self.finish == "unknown":
            raise unknown_finish(self._given_finish)
        if self._refused:
            self.finish = "refusal"
        elif self.finish == "pause_turn" and self.calls:
            self.finish = "stop"  # their results carry it on
        deltas: list[Json] = []
        thought, rest = self._tags.flush()
        self._add_thought("think", thought, deltas)
        if self.markers:
            rest = self.markers.feed(rest) + self.markers.flush()
        if rest := rest + fix_surrogates(self._half):
            deltas.append(self._text.add(rest, self.step))
        self.spans += located(self.text, self._quotes + self._annotated())
        if self.finish == "stop" and not self.calls and not self.text.strip():
            if not (may_be_empty and self._given_finish):
                raise transient("The reply was empty.")
        return deltas

    def _annotated(self) -> list[Json]:
        """The quotes for Chat Completions' web citations, which may come before their text."""
        if not self._annotations:
            return []
        written, text = fix_surrogates("".join(self._written)), self.text
        quotes = quotes_in([{"text": written, "annotations": self._annotations}])
        return [
            quote | {"text": text, "start": 0}
            if quote["text"] == written
            else quote | {"start": len(text) - quote["back"]}
            for quote in quotes
        ]

    def _add_text(self, text: str, deltas: list[Json]) -> None:
        self._written.append(text)
        self.size += len(text)
        if self._half or not text.isascii():
            text = self._half + text
            self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
            text = fix_surrogates(text[:-1] if self._half else text)
        if not self._tags.is_over:
            thought, text = self._tags.feed(text)
            self._add_thought("think", thought, deltas)
        if self._at_break and text.strip():
            self._add_break(text, deltas)
        self._latest = text or self._latest
        if self.markers:
            text = self.markers.feed(text)
        if text:
            deltas.append(self._text.add(text, self.step))

    def _add_break(self, following: str, deltas: list[Json]) -> None:
        """Keep this text apart from that of an earlier block."""
        self._at_break, before = False, self.text
        if not before.strip():
            return
        if not (self._latest[-1].isspace() or following[0].isspace()):
            if gap := self.markers.feed(_BREAK) if self.markers else _BREAK:
                deltas.append(self._text.add(gap, self.step))
                self._blocks.skip(self._text.length - len(_BREAK), self._text.length)
        if self._is_json:  # the answer is the last text, and the rest was commentary
            self._blocks.set_aside(before)
            self._text, self._quotes = GrowingText(is_json=True), []

    def _add_rest(self, delta: Json, deltas: list[Json]) -> str:
        """Take all but the text, which is returned."""
        text, thought = "", None
        for key, value in delta.items():
            if not value or key == "role":
                continue
            if key == "tool_calls":
                self.size += sum(map(self._fragments.add, value))
            elif key == "content" and isinstance(value, list):
                text += "".join(part.get("text") or "" for part in value)
                thoughts = (inner for part in value for inner in part.get("thinking") or ())
                thought = "thinking", "".join(inner.get("text") or "" for inner in thoughts)
            elif key in ("content", "refusal"):
                text += value
                self._refused |= key == "refusal"
            elif key in ("reasoning_content", "reasoning", "thinking") and isinstance(value, str):
                thought = thought or (key, value)  # some servers send two of these alike
            elif key in ("thinking_blocks", "reasoning_details", "reasoning_items"):
                for block in value:
                    self._add_reasoning_block(self._opaque.setdefault(key, []), block)
            elif key == "provider_data":
                for name, kept in value.items():  # lists add up
                    is_list = isinstance(kept, list)
                    self._opaque[name] = self._opaque.get(name, []) + kept if is_list else kept
                self._unseen += len(str(value))
            elif key == "block":
                call = self._fragments.at(value["call"]) if "call" in value else None
                self._blocks.add(value, self._text.length, call)
                self._at_break |= value.get("breaks", not value.get("text"))
                self._unseen += len(str(value))
            elif key == "spans":
                self.spans += value
                self._unseen += len(str(value))
            elif key == "quotes":
                self._quotes += [one | {"start": self._text.length - one["back"]} for one in value]
                self._unseen += len(str(value))
            elif key == "annotations":
                self._annotations += url_citations(value)
                self._unseen += len(str(value))
            elif key == "provider_call":
                deltas += self.provider_calls.add(value)
                self._unseen += len(str(value))
            elif key == "container":
                self._container = {k: value[k] for k in ("id", "expires_at") if value.get(k)}
        if thought:
            self.size += len(thought[1])
            self._add_thought(*thought, deltas)
        return text

    def _add_thought(self, key: str, text: str, deltas: list[Json]) -> None:
        if text:
            self._thoughts.setdefault(key, []).append(text)
            deltas.append({"type": "reasoning", "step": self.step, "delta": fix_surrogates(text)})

    def _add_reasoning_block(self, blocks: list[Json], block: Json) -> None:
        """Reasoning blocks stream in pieces, and a signature ends one."""
        key = _BLOCK_TEXT.get(block.get("type", ""))
        last = blocks[-1] if blocks else {}
        same = all(last.get(name) == block.get(name) for name in ("type", "index"))
        self._unseen += len(str(block))
        if key and same and not last.get("signature"):
            last[key].append(block.get(key) or "")
            last.update((name, value) for name, value in block.items() if value and name != key)
        else:
            blocks.append({**block, key: _Pieces([block.get(key) or ""])} if key else block)

    def provider_data(self, calls: list[RawCall]) -> Json:
        """What the provider needs back with this reply. `calls` have their final ids."""
        paused = self.finish == "pause_turn"
        if blocks := self._blocks.stored(self.text, always=paused):
            blocks |= {"container": self._container} if self._container else {}
            return blocks | {"paused": True} if paused else blocks
        data: Json = {
            key: fix_surrogates("".join(pieces)) for key, pieces in self._thoughts.items()
        }
        if len(self._tags.around) == 2:
            data["think"] = data.get("think", "").join(self._tags.around)
        elif self._tags.around:
            data["think"] = f"{self._tags.around[0]}{data.get('think', '')}</think>"
        if signed := {call.id: call.signed for call in calls if call.signed}:
            data["signed_calls"] = signed
        for key, value in self._opaque.items():
            data[key] = [_joined(item) for item in value] if isinstance(value, list) else value
        return data

    def usage(
        self,
        estimate_prompt: Callable[[], int],
        entry: Json,
        trust_cost: bool,
        request: Json,
        fees: Json,
    ) -> Usage:
        """The provider's counts and, for those that it left out, estimates.

        `entry` has the rates for tokens, and `fees` those for the provider's own tools.
        """
        given = self._reported
        counts = self.counts = read_counts(given)
        counts.tier = self.facts.get("service_tier", request.get("service_tier"))
        incomplete = self.finish is None or (not counts.completion and self.size > 0)
        if estimated := not counts.prompt or incomplete:
            counts.prompt = counts.prompt or estimate_prompt()
            counts.completion = max(counts.completion, -(-self.size // 4))
        usd = reported_cost(given) if trust_cost else None
        charged = read_counts(given["billed"]) if given.get("billed") else counts
        if usd is None and (usd := price(charged, entry)) is not None:
            containers = int(bool(self._container) and self._is_new_container(request))
            # A search model on Chat Completions searches every time, and gives no count.
            always = not self._blocks.api and request.get("web_search_options") is not None
            fee, is_known = tool_fees(given.get("searches", int(always)), containers, fees)
            usd, estimated = usd + fee, estimated or not is_known or "has_unknown_fee" in given
        return Usage(
            prompt_tokens=counts.prompt,
            completion_tokens=counts.completion,
            usd=usd,
            cached_tokens=counts.cached,
            reasoning_tokens=counts.reasoning,
            requests=1,
            estimated=estimated,
        )

    def _is_new_container(self, request: Json) -> bool:
        replies = (message.get("provider_blocks", {}) for message in request["messages"])
        return all(r.get("container", {}).get("id") != self._container["id"] for r in replies)


class _Pieces(list[str]):
    """A block's text while it streams."""


def _joined(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {
        k: fix_surrogates("".join(v)) if isinstance(v, _Pieces) else v for k, v in block.items()
    }
