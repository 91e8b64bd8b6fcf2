"""Server-sent events to chunks, with the limits on their size and on silence."""

from __future__ import annotations

import json
from typing import Any

import orjson

from stepframe._edges.models.wires import Wire
from stepframe._logic.failures import broken
from stepframe._values.errors import ModelError
from stepframe._values.jsontext import Json

MAX_EVENT_BYTES = 32_000_000


class Decoder:
    def __init__(self, wire: Wire, timeout: float | None) -> None:
        self.wire, self.timeout = wire, timeout
        self._rest: list[bytes] = []  # a line that has not ended
        self._data: list[bytes] = []  # the lines of an event that is not whole JSON yet
        self._size = 0
        self._idle = 0.0

    def feed(self, received: bytes, waited: float) -> list[Json]:
        """The chunks that these bytes complete. An error event is a chunk like any other."""
        chunks: list[Json] = []
        lines = received.splitlines(keepends=True)
        unfinished = lines.pop() if lines and lines[-1][-1] not in b"\r\n" else None
        if self._rest and lines:
            lines[0], self._rest = b"".join([*self._rest, lines[0]]), []
        for line in lines:
            if len(line) > 2 or self._data:
                self._line(line, chunks)
        if lines and not self._data:
            self._size = 0
        if unfinished:
            self._rest.append(unfinished)
            self._grow(len(unfinished))
        self._idle = 0.0 if any(map(is_progress, chunks)) else self._idle + waited
        if self.timeout is not None and self._idle > self.timeout:
            raise stalled(self.timeout)
        return chunks

    def end(self) -> list[Json]:
        chunks = self.feed(b"\n", 0)
        if self._data and not self.wire.finished:
            text = b"".join(self._data)[:300].decode(errors="replace")
            raise broken(f"The stream ended inside an event, or is not an event stream: {text!r}")
        return chunks

    def _line(self, line: bytes, chunks: list[Json]) -> None:
        if self.wire.done:
            return
        if line.startswith(b"data:"):
            data = line[5:]
        elif (line := line.removeprefix(b"\xef\xbb\xbf")).startswith(
            (b":", b"event:", b"id:", b"retry:")
        ):
            return
        else:
            data = line.removeprefix(b"data:")  # bare JSON: Cohere's lines, or an error body
        if self._data:
            self._grow(len(data))
            self._data.append(data)
            # Tried only where a document can end, so that a long one is not parsed over and over.
            if data.strip() and not data.removeprefix(b" " if line is not data else b"").startswith(
                b"}"
            ):
                return
            data = b"".join(self._data)
        try:
            event = orjson.loads(data)
        except ValueError:
            event = self._not_strict_json(data, line)
        if type(event) is dict:
            self._data = []
            try:
                chunks += self.wire.translate(event)
            except (AttributeError, LookupError, TypeError, ValueError):
                raise broken(f"The stream held a malformed event: {data[:300]!r}") from None
        elif event == "[DONE]":
            chunks += self.wire.close()

    def _not_strict_json(self, data: bytes, line: bytes) -> Any:
        if data.strip() in (b"", b"[DONE]"):
            return data.strip().decode()
        try:
            return json.loads(data.decode(errors="replace"))  # it accepts half a surrogate pair
        except RecursionError:
            raise ModelError("An event in the stream is nested too deeply.") from None
        except ValueError:
            if self._data and not line.strip(b"\n") and self._data[-2:-1] != [b"\r"]:
                # Skipping it could leave a gap in the text, or in a call's arguments.
                raise broken(f"The stream held an event that is not JSON: {data[:300]!r}") from None
            self._data = self._data or [data]
            return None

    def _grow(self, size: int) -> None:
        self._size += size + 40  # each piece is an object, so that tiny ones cannot add up unseen
        if self._size > MAX_EVENT_BYTES:
            raise ModelError(
                f"An event in the stream is over the limit of {MAX_EVENT_BYTES:,} bytes."
            )


def is_progress(chunk: Json) -> bool:
    """Pings, and the empty chunks that gateways send in their place, are not progress."""
    for choice in chunk.get("choices") or ():
        if type(choice) is not dict or type(delta := choice.get("delta") or {}) is not dict:
            return True  # the assembler reports it
        if delta.get("content") or choice.get("finish_reason"):
            return True
        if any(value for key, value in delta.items() if key != "role"):
            return True
    return "busy" in chunk


def stalled(timeout: float | None) -> ModelError:
    return broken(
        f"The model made no progress for {timeout:g} s. Raise timeout if it needs longer."
    )
