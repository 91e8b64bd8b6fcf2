"""Chat Completions: its events, which every other provider's are turned into, and its usage.

Beyond OpenAI's own keys, a chunk's delta may hold `reasoning_content`, `reasoning` or `thinking`
(text), `thinking_blocks`, `reasoning_details` or `reasoning_items` (pieces of signed reasoning),
`block` (see `StreamParser.block`), `spans` or `quotes` (citations), `provider_call`, `container`
(where the provider ran code), and `provider_data` (anything else that must go back with the reply).
A quote is `{"text", "back", "sources"}`, and starts `back` characters before the end of the text so
far. `usage` may hold `searches`, the number so far that the provider charges for. A chunk with a
finish reason may explain it in `finish_message`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from stepframe._models.pricing import Counts
from stepframe._types.json import Json

# In lower case. Relays pass on other providers' words. Any word that is not here is a failure.
_WORDS = {
    "stop": """stop tool_calls function_call tool_call tool_use end_turn stop_sequence complete
        eos eos_token end_of_text endoftext eot stop_word""",
    "length": "length max_tokens model_length model_context_window_exceeded max_output_tokens",
    "refusal": """refusal content_filter content_filtered sensitive guardrail_intervened safety
        recitation prohibited_content blocklist spii""",
    "pause_turn": "pause_turn",
    # Another try may not meet these.
    "error": """error error_finish abort timeout insufficient_system_resource network_error
        server_timeout schema_enforcement_failed malformed_tool_use malformed_model_output
        malformed_function_call malformed_response missing_thought_signature other
        unexpected_tool_call too_many_tool_calls""",
}
FINISH_REASONS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}


class StreamParser:
    """Turns one reply's events into chunks."""

    finished = False  # the reply is whole, so losing the connection now loses nothing of it
    done = False  # nothing more will come
    api = ""  # the name under which its blocks are stored, if it keeps any

    def translate(self, event: Json) -> list[Json]:
        raise NotImplementedError

    def close(self) -> list[Json]:
        """The chunks for a `[DONE]` event."""
        return []

    def block(self, block: Json, **about: Any) -> list[Json]:
        """The chunks that say that one of the reply's blocks has ended.

        With `text=True` it is the text since the last such block, and with `call=index` it is that
        call; `block` then holds only its other keys. `breaks` says whether later text starts a new
        paragraph, which by default it does after any block but text.
        """
        return delta(block={"api": self.api, "block": block, **about})

    def finish(self, reason: str, usage: Json | None = None, **facts: Any) -> list[Json]:
        self.finished = True
        return [{"choices": [{"finish_reason": reason}], "usage": usage, **facts}]


class ChatParser(StreamParser):
    _has_streamed = False

    def translate(self, event: Json) -> list[Json]:
        if "x_groq" in event and not event.get("usage"):
            event["usage"] = event["x_groq"].get("usage")
        choices = event.get("choices")
        if not choices:
            return [{"error": event}] if event.get("object") == "error" else [event]
        if "error" in choices[0]:
            event["error"] = choices[0].pop("error") or event.get("error")
        if choices[0].get("finish_reason"):
            self._read_finish(choices[0])
        if message := choices[0].get("message"):  # a server that ignored `stream`
            if not self._has_streamed:  # otherwise it only repeats what came in pieces
                choices[0].setdefault("delta", message)
        elif not self._has_streamed:
            piece = choices[0].get("delta") or {}
            self._has_streamed = bool(piece.get("content") or piece.get("tool_calls"))
        return [event]

    def close(self) -> list[Json]:
        """The `[DONE]` event, which stands in for a missing finish reason."""
        self.done = True
        return [] if self.finished else self.finish("stop", assumed=True)

    def _read_finish(self, choice: Json) -> None:
        if choice["finish_reason"] in ("null", "none"):  # as a string, in place of none at all
            choice["finish_reason"] = None
            return
        self.finished = True
        # A relay may say "stop" for a reason that it has no word for, and add the real one.
        extra = choice.get("provider_specific_fields") or choice
        native = str(extra.get("native_finish_reason")).lower()
        is_good = choice["finish_reason"] in ("stop", "tool_calls")
        if is_good and FINISH_REASONS.get(native, "stop") != "stop":
            choice["finish_reason"] = native


def delta(**keys: Any) -> list[Json]:
    return [{"choices": [{"delta": keys}]}]


def call(index: Any, arguments: Any, name: str | None = None, **keys: Any) -> list[Json]:
    return delta(
        tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}, **keys}]
    )


def provider_call(id: str, name: str, **keys: Any) -> list[Json]:
    """News of a call that the provider runs: its `arguments`, or its `response` and `files`."""
    return delta(provider_call={"id": id, "name": name, **keys})


def cite_block(text: str, sources: list[Json]) -> list[Json]:
    """The sources support all of `text`, which has just been given."""
    return delta(quotes=[{"text": text, "back": len(text.lstrip()), "sources": sources}])


def url_citations(annotations: Any) -> list[Json]:
    """The web citations among a message's annotations, in the flat form of the Responses API."""
    notes = annotations if isinstance(annotations, list) else ()
    cited = (note.get("url_citation") for note in notes if isinstance(note, dict))
    return [
        {"type": "url_citation", "url": one["url"], "title": one.get("title")}
        | {key: _count(one, key) for key in ("start_index", "end_index")}
        for one in cited
        if isinstance(one, dict) and isinstance(one.get("url"), str)
    ]


def listed(pages: Iterable[tuple[str, str | None]]) -> str:
    """A search's response: a line for each URL and title."""
    return "\n".join(f"{title}: {url}" if title else url for url, title in pages)


def busy(held: Any = "") -> list[Json]:
    """Work that shows nothing, such as a search. It is no stall, and what it holds has a limit."""
    return [{"unseen": len(str(held))}]


def read_counts(usage: Json) -> Counts:
    """The counts in a chunk's `usage`, under any of the names that servers give them."""
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if prompt:  # xAI counts reasoning in the total alone
        completion = max(completion, _count(usage, "total_tokens") - prompt)
    inner = usage.get("prompt_tokens_details") or {}
    return Counts(
        prompt,
        completion,
        _count(inner, "cached_tokens")
        or _count(usage, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"),
        _count(inner, "cache_write_tokens", "cache_creation_tokens")
        or _count(usage, "cache_creation_input_tokens"),
        _count(inner.get("cache_creation_token_details"), "ephemeral_1h_input_tokens"),
        _count(usage.get("completion_tokens_details"), "reasoning_tokens"),
        written_for_12_hours=_count(inner.get("cache_write_tokens_details"), "ttl_12h_tokens"),
        modes=tuple(str(usage[key]) for key in ("speed", "inference_geo") if usage.get(key)),
        audio=_count(inner, "audio_tokens"),
        cached_audio=_count(inner.get("cached_tokens_details"), "audio_tokens"),
        audio_made=_count(usage.get("completion_tokens_details"), "audio_tokens"),
        images_made=_count(usage.get("completion_tokens_details"), "image_tokens"),
    )


def _count(given: Any, *names: str) -> int:
    values = (given.get(name) for name in names) if isinstance(given, dict) else ()
    return next((int(value) for value in values if isinstance(value, int | float) and value > 0), 0)


def reported_cost(given: Json) -> float | None:
    cost = given.get("cost")
    cost = cost.get("total_cost") if isinstance(cost, dict) else cost  # Perplexity's
    if not isinstance(cost, int | float):
        return _count(given, "cost_in_usd_ticks") / 1e10 or None  # xAI's
    if given.get("is_byok"):  # OpenRouter's own charge is then only its fee
        cost += (given.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return float(cost)
