"""The one assembler: OpenAI-style chunks in, deltas and a whole reply out.

Beyond OpenAI's own keys, a chunk's delta may hold LiteLLM's `reasoning_content`,
`thinking_blocks`, `reasoning_items` and `provider_specific_fields`, OpenRouter's `reasoning` and
`reasoning_details`, Responses' `phase`, and Cohere's `tool_plan`, `thinking` and `spans`.
"""

from __future__ import annotations

from typing import Any

from stepframe._citations.markers import Markers, Span
from stepframe._models.call_fragments import Fragments, RawCall
from stepframe._models.errors import broken, model_error
from stepframe._models.pricing import Counts, price
from stepframe._models.think_tags import ThinkTags
from stepframe._types.deltas import GrowingText
from stepframe._types.errors import ModelError
from stepframe._types.json import Json, fix_surrogates
from stepframe._types.usage import Usage

MAX_REPLY_CHARS = 32_000_000
_CUT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_REFUSED = ("content_filter", "refusal", "sensitive")
_BLOCK_TEXT = {"thinking": "thinking", "reasoning.text": "text", "reasoning.summary": "summary"}
_FAILED = ("error", "abort", "insufficient_system_resource", "network_error")


class Reply:
    def __init__(self, step: int, is_json: bool = False, markers: bool = False) -> None:
        self.step = step
        self.finish: str | None = None
        self.size = 0
        self.spans: list[Span] = []  # the provider's own citations
        self.markers = Markers() if markers else None
        self.facts: Json = {}  # the response's id, model and service tier
        self.counts = Counts()  # once `usage` has worked them out
        self._text = GrowingText(is_json)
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
    def is_billable(self) -> bool:
        return bool(self.size or self._unseen or self._reported)

    def add(self, chunk: Json) -> list[Json]:
        deltas: list[Json] = []
        if usage := chunk.get("usage") or chunk.get("x_groq", {}).get("usage"):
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
            if finish := choice.get("finish_reason"):
                self.finish = self.finish if self.finish in _CUT + _REFUSED + _FAILED else finish
            if choice.get("error"):
                raise model_error(choice)
        if chunk.get("error"):
            raise model_error(chunk)
        self._unseen += chunk.get("unseen", 0)
        if self.size + self._unseen > MAX_REPLY_CHARS:
            raise ModelError(f"The reply is over the limit of {MAX_REPLY_CHARS:,} characters.")
        return deltas

    def end(self) -> list[Json]:
        """The last deltas. Raises unless the reply is whole, or says why it is not."""
        if self.finish is None:
            raise broken(
                "The stream ended before the reply did." if self.size else "The reply was empty."
            )
        if self.finish in _FAILED:
            raise broken(f"The provider gave up on the reply ({self.finish}).")
        if self._refused or self.finish in _REFUSED:
            self.finish = "refusal"
        elif self.finish != "pause_turn":
            self.finish = "length" if self.finish in _CUT else "stop"
        deltas: list[Json] = []
        thought, rest = self._tags.flush()
        self._add_thought("think", thought, deltas)
        if self.markers:
            rest = self.markers.feed(rest) + self.markers.flush()
        if rest := rest + fix_surrogates(self._half):
            deltas.append(self._text.add(rest, self.step))
        if self.finish == "stop" and not self.calls and not self.text.strip():
            raise broken("The reply was empty.")
        return deltas

    def _add_text(self, text: str, deltas: list[Json]) -> None:
        self.size += len(text)
        if self._half or not text.isascii():
            text = self._half + text
            self._half = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
            text = fix_surrogates(text[:-1] if self._half else text)
        if not self._tags.is_over:
            thought, text = self._tags.feed(text)
            self._add_thought("think", thought, deltas)
        if self.markers:
            text = self.markers.feed(text)
        if text:
            deltas.append(self._text.add(text, self.step))

    def _add_rest(self, delta: Json, deltas: list[Json]) -> str:
        """Take all but the text, which is returned."""
        text, thought = "", None
        for key, value in delta.items():
            if not value or key == "role":
                continue
            if key == "tool_calls":
                self.size += sum(map(self._fragments.add, value))
            elif key == "content" and isinstance(value, list):  # Mistral's parts
                text += "".join(part.get("text") or "" for part in value)
                thoughts = (inner for part in value for inner in part.get("thinking") or ())
                thought = "thinking", "".join(inner.get("text") or "" for inner in thoughts)
            elif key in ("content", "refusal", "tool_plan"):
                text += value
                self._refused |= key == "refusal"
                if key == "tool_plan":
                    self._opaque[key] = True
            elif key in ("reasoning_content", "reasoning", "thinking") and isinstance(value, str):
                thought = thought or (key, value)  # some servers send two of these alike
            elif key in ("thinking_blocks", "reasoning_details", "reasoning_items"):
                for block in value:
                    self._add_block(self._opaque.setdefault(key, []), block)
            elif key == "provider_specific_fields" and (
                signatures := value.get("thought_signatures")
            ):
                self._opaque.setdefault("thought_signatures", []).extend(signatures)
                self._unseen += len(str(signatures))
            elif key == "phase":
                self._opaque[key] = value
            elif key == "spans":
                self.spans += value
                self._unseen += len(str(value))
        if thought:
            self.size += len(thought[1])
            self._add_thought(*thought, deltas)
        return text

    def _add_thought(self, key: str, text: str, deltas: list[Json]) -> None:
        if text:
            self._thoughts.setdefault(key, []).append(text)
            deltas.append({"type": "reasoning", "step": self.step, "delta": fix_surrogates(text)})

    def _add_block(self, blocks: list[Json], block: Json) -> None:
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

    def provider_data(self) -> Json:
        """What the provider needs back with this reply."""
        data: Json = {
            key: fix_surrogates("".join(pieces)) for key, pieces in self._thoughts.items()
        }
        if len(self._tags.around) == 2:
            data["think"] = data.get("think", "").join(self._tags.around)
        elif self._tags.around:
            data["think"] = f"{self._tags.around[0]}{data.get('think', '')}</think>"
        for key, value in self._opaque.items():
            data[key] = [_joined(item) for item in value] if isinstance(value, list) else value
        return data

    def usage(self, prompt_estimate: Any, entry: Json, reported_cost: bool) -> Usage:
        """The provider's counts and, for those that it left out, estimates."""
        given = self._reported
        prompt, completion = _count(given, "prompt_tokens"), _count(given, "completion_tokens")
        # xAI counts reasoning in the total alone.
        completion = (
            max(completion, _count(given, "total_tokens") - prompt) if prompt else completion
        )
        estimated = not prompt or self.finish is None or (not completion and self.size > 0)
        if estimated:
            prompt, completion = prompt or prompt_estimate(), max(completion, -(-self.size // 4))
        inner = given.get("prompt_tokens_details") or {}
        counts = self.counts = Counts(
            prompt,
            completion,
            _count(inner, "cached_tokens")
            or _count(given, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"),
            _count(inner, "cache_write_tokens", "cache_creation_tokens")
            or _count(given, "cache_creation_input_tokens"),
            _count(inner.get("cache_creation_token_details"), "ephemeral_1h_input_tokens"),
            _count(given.get("completion_tokens_details"), "reasoning_tokens"),
            self.facts.get("service_tier"),
        )
        billed = given.get("billed_units")  # Cohere charges for fewer tokens than it reads
        charged = Counts(_count(billed, "input_tokens"), _count(billed, "output_tokens"))
        usd = _reported_cost(given) if reported_cost else None
        return Usage(
            prompt_tokens=prompt,
            completion_tokens=completion,
            usd=price(charged if billed else counts, entry) if usd is None else usd,
            cached_tokens=counts.cached,
            reasoning_tokens=counts.reasoning,
            requests=1,
            estimated=estimated,
        )


class _Pieces(list[str]):
    """A block's text while it streams."""


def _joined(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {
        k: fix_surrogates("".join(v)) if isinstance(v, _Pieces) else v for k, v in block.items()
    }


def _count(given: Any, *names: str) -> int:
    values = (given.get(name) for name in names) if isinstance(given, dict) else ()
    return next((int(value) for value in values if isinstance(value, int | float) and value > 0), 0)


def _reported_cost(given: Json) -> float | None:
    cost = given.get("cost")
    cost = cost.get("total_cost") if isinstance(cost, dict) else cost  # Perplexity's
    if not isinstance(cost, int | float):
        return _count(given, "cost_in_usd_ticks") / 1e10 or None  # xAI's
    if given.get("is_byok"):  # OpenRouter's own charge is then only its fee
        cost += (given.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return float(cost)
