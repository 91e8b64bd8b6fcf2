"""A reply's chunks in a form that a person can read, and that loses nothing the assembler uses.

Neighbouring chunks that differ only in one piece of text become one chunk with the whole text.
Its `pieces` holds their lengths, so that a replay streams as the model did.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from typing import Any

from stepframe._types.json import Json, copy_json

_ENVELOPE = ("created", "object", "system_fingerprint", "obfuscation")
_WITH_USAGE = ("id", "model", "service_tier")  # the assembler reads them from that chunk alone
_TEXTS = ("content", "reasoning_content", "reasoning", "thinking")


def trimmed(chunk: Json) -> Json:
    """A copy without what a server repeats in every chunk."""
    unused = _ENVELOPE if chunk.get("usage") else _ENVELOPE + _WITH_USAGE
    kept: Json = copy_json({k: v for k, v in chunk.items() if k not in unused and v is not None})
    if choices := kept.get("choices"):
        kept["choices"] = [{k: v for k, v in one.items() if v and k != "index"} for one in choices]
    return kept


def joined(chunks: list[Json]) -> list[Json]:
    whole: list[Json] = []
    for _, alike in groupby(chunks, lambda chunk: _with_text(chunk, "...")):
        run = list(alike)
        if len(run) > 1 and _text_in(run[0]):
            texts = [holder[key] for holder, key in filter(None, map(_text_in, run))]
            run = [{**_with_text(run[0], "".join(texts)), "pieces": list(map(len, texts))}]
        whole += run
    return whole


def split(chunks: list[Json]) -> Iterator[Json]:
    for chunk in map(copy_json, chunks):
        if (lengths := chunk.pop("pieces", None)) and (found := _text_in(chunk)):
            text = found[0][found[1]]
            for start, end in pairwise([0, *accumulate(lengths[:-1]), None]):
                yield _with_text(chunk, text[start:end])
        else:
            yield chunk


def _with_text(chunk: Json, text: str) -> Json:
    copy: Json = copy_json(chunk)
    if found := _text_in(copy):
        found[0][found[1]] = text
    return copy


def _text_in(chunk: Json) -> tuple[Any, str] | None:
    """The dict and the key that hold the chunk's text, or its piece of a call's arguments."""
    delta = (chunk.get("choices") or [{}])[0].get("delta") or {}
    function = (delta.get("tool_calls") or [{}])[0].get("function") or {}
    places = [(function, "arguments"), *((delta, key) for key in _TEXTS)]
    held = [(holder, key) for holder, key in places if isinstance(holder.get(key), str)]
    return next(((holder, key) for holder, key in held if holder[key]), None)
