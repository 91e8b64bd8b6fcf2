"""The values that a test scripts."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict | str  # a str is sent as it is, so it may be broken JSON
    id: str | None = None

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def pieces(self):
        """Two halves, so that every client has to join them."""
        text = self.json
        return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


@dataclass(frozen=True)
class Reply:
    """A streamed answer. The `*_after` faults count server-sent events."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    refusal: str = ""
    finish: str | None = None  # "length"; otherwise it follows from the calls
    usage: tuple | dict | str | None = "auto"  # (prompt, completion), or the fields of Usage
    chunks: Sequence[str] | None = None  # the text, piece by piece
    delay: float = 0  # seconds before the headers
    gap: float = 0  # seconds between events
    cut_after: int | None = None  # drop the connection
    end_after: int | None = None  # end the HTTP body cleanly
    error_after: int | None = None  # send the protocol's error event
    stall_after: int | None = None  # only ping, until the client leaves
    interleaved: bool = False  # Claude and Responses think again before each further call
    search: bool = False  # the provider searches before the text; a paused one has no result yet
    commentary: str = ""  # text before the search, in a block of its own
    citations: Sequence[tuple] = ()  # (start, end, Cohere's document id or a URL on Responses)

    @property
    def pieces(self):
        return words(self.text) if self.chunks is None else list(self.chunks)

    @property
    def reason(self):
        return self.finish or ("tool_calls" if self.calls else "stop")


@dataclass(frozen=True)
class Usage:
    prompt: int  # includes cached and cache_write
    completion: int  # includes reasoning
    cached: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # Anthropic: the part of cache_write that lasts an hour
    reasoning: int = 0
    billed: tuple | None = None  # Cohere: (input, output), where they differ from the tokens


@dataclass(frozen=True)
class Fail:
    """An HTTP error in the vendor's own format, unless `body` replaces it."""

    status: int
    message: str
    headers: dict | None = None
    body: dict | list | str | bytes | None = None


@dataclass(frozen=True)
class Raw:
    body: str | bytes | Iterable[bytes]
    status: int = 200
    content_type: str = "text/event-stream"
