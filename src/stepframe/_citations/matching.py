"""Citations for an answer that has none: the values that it repeats from one tool result."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import cast

from stepframe._content.rendering import Rendered
from stepframe._types.json import parse

Span = tuple[int, int, str]  # start, end, and the id of the call

_LETTER = r"[^\W\u0e00-\u0eff\u2e80-\u9fff\uac00-\ud7af]"  # of scripts that space their words
_QUANTITY = re.compile(
    r"(?P<date>(?<![\d-])\d{4}-\d\d-\d\d(?!\d))"
    r"|(?<![\d:.+])(?<!:\d\d:\d\d-)(?P<hour>\d\d?)(?=:\d\d|\s?[ap]\.?m\b)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)?(?!\d)"
    r"(?:\s?(?P<half>[ap])(?:m\b|\.m\.))?"
    # Not the digits in a word, an id such as A-17, a version or a date.
    rf"|(?<!{_LETTER})(?<!{_LETTER}[-./:])(?P<number>-?(?:\d{{1,3}}(?:,\d{{3}})+|\d+)(?:\.\d+)?)"
    rf"(?!{_LETTER}|[./:-]\d|,\d{{3}})",
    re.IGNORECASE,
)
_JSON_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|(-?\d[\d.eE+-]*)')


@dataclass
class Values:
    """What one text holds. `texts` are its whole cells and JSON strings, in lower case."""

    lower: str
    texts: set[str]
    quantities: set[object]

    @classmethod
    def of(cls, result: Rendered) -> Values:
        if result.citable is None:
            pieces = list(_pieces(result.text, result.csv))
            words = {piece.strip().removesuffix(".").lower() for piece in pieces}
            texts = {w for w in words if re.search(r"\w", w) and not _QUANTITY.fullmatch(w)}
            quantities = {key for piece in pieces for key, _ in _quantities(piece)}
            texts = {text for text in texts if len(text) >= 3}
            result.citable = cls("\n".join(pieces).lower(), texts, quantities)
        return cast(Values, result.citable)

    @classmethod
    def of_prose(cls, text: str) -> Values:
        return cls(text.lower(), set(), {key for key, _ in _quantities(text)})

    def mentions(self, text: str) -> bool:
        return text in self.lower and _whole_words(text).search(self.lower) is not None


def matches(answer: str, results: dict[str, Values], said: Values) -> list[Span]:
    """Each value of the answer that stands in exactly one result, and that the user did not say."""
    spans: list[Span] = []
    for key, found in _quantities(answer):
        owners = [call_id for call_id, values in results.items() if key in values.quantities]
        if len(owners) == 1 and key not in said.quantities and len(found[0].lstrip("-")) > 1:
            spans.append((found.start(), found.end(), owners[0]))
    lower = answer.lower()
    for call_id, values in results.items():
        for text in values.texts:
            if text in lower and not said.mentions(text):
                if sum(other.mentions(text) for other in results.values()) == 1:
                    places = _whole_words(text).finditer(answer)
                    spans += [(place.start(), place.end(), call_id) for place in places]
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not kept or span[0] >= kept[-1][1]:
            kept.append(span)
    return kept


def _pieces(text: str, tables: dict[str, str]) -> Iterator[str]:
    if text in tables:
        with suppress(csv.Error):  # a cell past the module's size limit
            for row in list(csv.reader(io.StringIO(tables[text], newline="")))[1:]:
                yield from row
    elif re.match(r'\s*(\{\s*"|\[\s*["\[{\d-])', text):  # by tokens, since a long result is cut
        for string, is_key, number in _JSON_TOKEN.findall(text):
            with suppress(ValueError):
                if not is_key:
                    yield from _pieces(parse(string), tables) if string else [number]
    else:
        yield text


def _quantities(text: str) -> Iterator[tuple[object, re.Match[str]]]:
    """Each date, time and number, with a key that is the same however it is written."""
    for found in _QUANTITY.finditer(text):
        if found["hour"]:
            hour = int(found["hour"])
            if found["half"] and hour <= 12:
                hour = hour % 12 + 12 * (found["half"].lower() == "p")
            yield (hour, int(found["minute"] or 0), int(found["second"] or 0)), found
        else:
            yield found["date"] or Decimal(found["number"].replace(",", "")), found


def _whole_words(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!{_LETTER}){re.escape(text)}(?!{_LETTER})", re.IGNORECASE)
