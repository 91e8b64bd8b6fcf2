"""Server-sent events to chunks, with a limit on their size."""

from __future__ import annotations

import codecs
import json
import re
from typing import Any

import orjson

from stepframe._models.errors import transient
from stepframe._models.providers.chat import StreamParser
from stepframe._types.errors import ModelError
from stepframe._types.json import Json

MAX_EVENT_BYTES = 32_000_000
_FIELD = re.compile(rb"[\w.-]*")
_KNOWN_KEYS = frozenset(("type", "choices", "usage", "candidates"))


class Decoder:
    """Also reads bare JSON: Cohere's lines, and an error or a reply that was not streamed."""

    def __init__(self, parser: StreamParser) -> None:
        self.parser = parser
        self._rest: list[bytes] = []  # a line that has not ended
        self._data: list[bytes] = []  # the lines of an event that is not whole JSON yet
        self._after_cr = False
        self._size = 0
        self._is_named = False  # the event has a name of its own, which we may not know
        self._stray = b""  # the start of what was ignored, until the first event
        self._has_events = False

    def feed(self, received: bytes) -> list[Json]:
        """The chunks that these bytes complete. An error event is a chunk like any other."""
        chunks: list[Json] = []
        if self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        lines = received.splitlines()
        unfinished = lines.pop() if received[-1:] not in b"\r\n" else None
        if self._rest and lines:
            lines[0], self._rest = b"".join([*self._rest, lines[0]]), []
        for line in lines:
            if (line or self._data) and not self.parser.done:
                chunks += self._line(line) if line else self._end_event()
            if not line:
                self._is_named = False
        if lines and not self._data:
            self._size = 0
        if unfinished:
            self._rest.append(unfinished)
            self._grow(len(unfinished))
        return chunks

    def end(self) -> list[Json]:
        try:
            chunks = self.feed(b"\r\r")
        except ModelError:
            if self.parser.finished:  # only what follows a whole reply was cut
                return []
            raise
        if self._stray and not self._has_events:
            raise transient(f"The reply is not a stream of events: {self._stray!r}")
        return chunks

    def _line(self, line: bytes) -> list[Json]:
        data = line[5:] if line.startswith(b"data:") else self._other_line(line)
        if data is None:
            return []
        if not self._data:
            try:
                event = orjson.loads(data)
            except ValueError:
                if data.strip() in (b"", b"[DONE]"):
                    return self.parser.close() if data.strip() else []
                if self._is_named and not data.lstrip().startswith(b"{"):
                    return []
            else:
                return self._translate(event, data)
        self._grow(len(data))
        self._data.append(data)
        return []

    def _other_line(self, line: bytes) -> bytes | None:
        """The data in a line that does not start with `data:`. Unknown fields are ignored."""
        field, colon, value = (line := line.removeprefix(codecs.BOM_UTF8)).partition(b":")
        if field == b"event":
            self._is_named = value.strip() not in (b"", b"message", b"error")
        elif field == b"data":  # after a byte order mark
            return value
        elif field == b"error" and value.lstrip().startswith(b"{"):  # llama.cpp's
            return b'{"error":%b}' % value
        elif colon and _FIELD.fullmatch(field):
            return None
        elif self._data or line.lstrip().startswith((b"{", b"[")):
            return line
        elif not self._has_events and len(self._stray) < 65536:
            self._stray += line
        return None

    def _end_event(self) -> list[Json]:
        data, self._data = b"\n".join(self._data), []
        try:
            event = json.loads(data.decode(errors="replace"))  # it accepts half a surrogate pair
        except RecursionError:
            raise ModelError("An event in the stream is nested too deeply.") from None
        except ValueError:
            # Skipping it could leave a gap in the text, or in a call's arguments.
            raise transient(f"The stream held a cut event, or is not JSON: {data!r}") from None
        return self._translate(event, data)

    def _translate(self, event: Any, data: bytes) -> list[Json]:
        self._has_events = True
        if type(event) is not dict or (self._is_named and _KNOWN_KEYS.isdisjoint(event)):
            return []
        try:
            return self.parser.translate(event)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise transient(f"The stream held a malformed event: {data!r}") from None

    def _grow(self, size: int) -> None:
        self._size += size + 40  # each piece is an object, so that tiny ones cannot add up unseen
        if self._size > MAX_EVENT_BYTES:
            raise ModelError(
                f"An event in the stream is over the limit of {MAX_EVENT_BYTES:,} bytes."
            )
