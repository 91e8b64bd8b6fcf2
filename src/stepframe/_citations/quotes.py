"""Finding the words that a provider cites, in a text that may have moved since it counted."""

from __future__ import annotations

import re
from typing import AnyStr

from stepframe._types.json import Json, fix_surrogates

_MARKER = re.compile(r"</src>|<src\s[^<>]{0,75}>")


def nearest(text: AnyStr, quote: AnyStr, start: int) -> int | None:
    """The place of `quote` that is closest to `start`."""
    start = max(start, 0)
    places = (text.rfind(quote, 0, start + len(quote)), text.find(quote, start))
    return min((at for at in places if at >= 0), key=lambda at: abs(at - start), default=None)


def located(text: str, quotes: list[Json]) -> list[tuple[int, int, list[Json]]]:
    """A span for each `{"text", "start", "sources"}`. Those of the same words become one."""
    spans: dict[tuple[int, int], list[Json]] = {}
    for quote in quotes:
        given = fix_surrogates(quote["text"])
        for words in (given.strip(), _MARKER.sub("", given).strip()):
            if words and (at := nearest(text, words, quote["start"])) is not None:
                spans.setdefault((at, at + len(words)), []).extend(quote["sources"])
                break
    return [(start, end, sources) for (start, end), sources in spans.items()]


def web_source(url: str, title: str | None, passage: str | None = None) -> Json:
    return {"id": url, "name": "web", "response": passage or "", "url": url, "title": title or url}


def document_source(name: object, title: str | None, passage: str | None) -> Json:
    known = {"title": title} if title else {}
    return {"id": str(name), "name": "document", "response": passage or "", **known}
