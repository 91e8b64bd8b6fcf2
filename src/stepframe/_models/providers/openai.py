"""Each provider's stream events, as the OpenAI-style chunks that the assembler reads."""

from __future__ import annotations

from typing import Any

from stepframe._types.json import Json


class StreamParser:
    """Chat Completions, whose events already are chunks. One instance reads one reply."""

    finished = False  # the reply is whole, so losing the connection now loses nothing of it
    done = False  # nothing more will come
    _has_streamed = False

    def translate(self, event: Json) -> list[Json]:
        choices = event.get("choices")
        if not choices:
            return [{"error": event}] if event.get("object") == "error" else [event]
        if choices[0].get("finish_reason"):
            self.finished = True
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
        return [] if self.finished else self.finish("stop")

    def finish(self, reason: str, usage: Json | None = None, **facts: Any) -> list[Json]:
        self.finished = True
        return [{"choices": [{"finish_reason": reason}], "usage": usage, **facts}]


def delta(**keys: Any) -> list[Json]:
    return [{"choices": [{"delta": keys}]}]


def call(index: Any, arguments: Any, name: str | None = None, **keys: Any) -> list[Json]:
    return delta(
        tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}, **keys}]
    )


def busy(held: Any = "") -> list[Json]:
    """Work that shows nothing, such as a search. It is no stall, and what it holds has a limit."""
    return [{"unseen": len(str(held))}]
