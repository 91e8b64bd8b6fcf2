"""Citations for an answer that has none: the values that it repeats from one tool result."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, cast

import jiter

from stepframe._content.rendering import Rendered

Span = tuple[int, int, str]  # start, end, and the id of the call

_LETTER = r"[^\W\u0e00-\u0eff\u2e80-\u9fff\uac00-\ud7af]"  # of scripts that space their words
_QUANTITY = (  # compiled at its first use, as that would be a fifth of `import stepframe`
    r"(?i)"
    r"(?P<date>(?<![\d-])\d{4}-\d\d-\d\d(?!\d))"
    r"|(?<![\d:.+])(?<!:\d\d:\d\d-)(?P<hour>\d\d?)(?=:\d\d|\s?[ap]\.?m\b)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)?(?!\d)"
    r"(?:\s?(?P<half>[ap])(?:m\b|\.m\.))?"
    # Not the digits in a word, an id such as A-17, a version, a date, or a number such as 1,50.
    rf"|(?<!{_LETTER})(?<!{_LETTER}[-./:])(?<!\d,)(?<![^\w.]\.)(?<!^\.)"
    r"(?P<number>(?:[-−][$€£¥]?)?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)"
    rf"(?!{_LETTER}|[.,/:-]\d)"
)
_LIST_NUMBER = re.compile(r"^[ \t]*(\d+)[.)] ", re.MULTILINE)
_OUR_NOTE = re.compile(r"\[(?:There are more items|Binary data that|The tool ran,|image \d)[^]]*\]")


@dataclass
class Values:
    """What one text holds. `texts` are its whole cells and JSON strings, in lower case."""

    lower: str
    texts: set[str]
    quantities: set[object]

    @classmethod
    def of(cls, result: Rendered) -> Values:
        if result.citable is None:
            text = result.text
            if result.is_cut:  # without our note, and without the value that the cut split
                text = text.rpartition("\n[Cut: ")[0].rstrip("0123456789.:-")
            pieces = list(_pieces(text, result.csv, result.is_cut))
            words = {piece.strip().removesuffix(".").lower() for piece in pieces}
            texts = {w for w in words if re.search(r"\w", w) and not re.fullmatch(_QUANTITY, w)}
            quantities = {key for piece in pieces for key, _ in _quantities(piece)}
            texts = {text for text in texts if len(text) >= 3}
            result.citable = cls("\n".join(pieces).lower(), texts, quantities)
        return cast(Values, result.citable)

    @classmethod
    def of_messages(cls, contents: list[str | Rendered]) -> Values:
        """What the user said, tables included. As "10,200" may be a list, both readings count."""
        text = "\n".join(
            one if isinstance(one, str) else "\n".join(part.get("text", "") for part in one.parts)
            for one in contents
        )
        readings = f"{text}\n{text.replace(',', ' ')}"
        return cls(text.lower(), set(), {key for key, _ in _quantities(readings)})

    def mentions(self, text: str) -> bool:
        return text in self.lower and _whole_words(text).search(self.lower) is not None


def matches(answer: str, results: dict[str, Values], said: Values) -> list[Span]:
    """Each value of the answer that stands in exactly one result, and that the user did not say."""
    spans: list[Span] = []
    numbering = {found.start(1) for found in _LIST_NUMBER.finditer(answer)}
    for key, found in _quantities(answer):
        if len(found[0].lstrip("-−$€£¥")) < 2 or found.start() in numbering:
            continue
        owners = [call_id for call_id, values in results.items() if key in values.quantities]
        if len(owners) == 1 and key not in said.quantities:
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


def _pieces(value: Any, tables: dict[str, str], is_cut: bool = False) -> Iterator[str]:
    """The cells of a table, the values of JSON, or else the whole text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces(item, tables)
    elif type(value) in (int, Decimal):
        yield str(value).replace("E+", "e")
    elif value in tables:
        with suppress(csv.Error):  # a cell past the module's size limit
            for row in list(csv.reader(io.StringIO(tables[value], newline="")))[1:]:
                yield from (_OUR_NOTE.sub("", cell) for cell in row)
    elif isinstance(value, str):
        if (parsed := _as_json(value, is_cut)) is None:
            yield _OUR_NOTE.sub("", value)
        else:
            yield from _pieces(parsed, tables)


def _as_json(text: str, is_cut: bool) -> Any:
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, ArithmeticError):
            mode: Any = "trailing-strings" if is_cut else "off"
            return jiter.from_json(text.encode(), partial_mode=mode, float_mode="decimal")
    return None


def _quantities(text: str) -> Iterator[tuple[object, re.Match[str]]]:
    """Each date, time and number, with a key that is the same however it is written."""
    for found in re.finditer(_QUANTITY, text):
        if found["hour"]:
            hour = int(found["hour"])
            if found["half"] and hour <= 12:
                hour = hour % 12 + 12 * (found["half"].lower() == "p")
            yield (hour, int(found["minute"] or 0), int(found["second"] or 0)), found
        elif found["date"] or re.match(r"0\d", found[0]):  # a code such as 02134 is no number
            yield found[0], found
        else:
            yield Decimal(re.sub("[,$€£¥]", "", found[0]).replace("−", "-")), found


def _whole_words(text: str) -> re.Pattern[str]:
    """Not as part of a word, nor of a compound such as co-operate, O'Brien or bob@example.com."""
    before, after = rf"(?<!{_LETTER})(?<!{_LETTER}[-@.'’])", rf"(?![@.]?{_LETTER}|-\d)"
    return re.compile(before + re.escape(text) + after, re.IGNORECASE)
