"""Citation markers: asking for them, and taking them out of the text as it streams."""

from __future__ import annotations

import re

Span = tuple[int, int, list[str]]  # start, end, and the names of its sources

INSTRUCTION = (
    "Each tool result starts with its source number. In your final answer, wrap every fact that "
    'you took from a tool result in a src tag with that number, like this: It is <src id="1">18 '
    'degrees</src> in Oslo. For several sources write id="1,2".'
)

_MARK = re.compile(r"""`+|\n|</src>|<src\s{1,3}id\s?=\s?["']?([\w ,]{0,60})["']?\s?(/?)>""")
# The end of a piece that the next one could complete into a mark.
_UNFINISHED = re.compile(
    r"""(?:`{1,20}|<(?:/(?:s(?:rc?)?)?|s(?:r(?:c(?:\s[\w\s,="'/]{0,75})?)?)?)?)\Z"""
)


class Markers:
    """Holds back only what could be the start of a marker, and leaves code alone."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._held = ""
        self._length = 0
        self._open: list[tuple[int, list[str]]] = []
        self._ticks = 0  # the length of the backtick run that opened the code we are in

    def feed(self, piece: str) -> str:
        text = self._held + piece
        unfinished = _UNFINISHED.search(text, max(len(text) - 90, 0))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return self._strip(text[:cut])

    def flush(self) -> str:
        held, self._held = self._held, ""
        broken_off = held.startswith("<src ") or (self._open and held.startswith("</"))
        return "" if broken_off and not self._ticks else self._strip(held)

    def _strip(self, text: str) -> str:
        kept, position = [], 0
        for mark in _MARK.finditer(text):
            kept.append(text[position : mark.start()])
            self._length += len(kept[-1])
            position = mark.end()
            if not self._take(mark):
                kept.append(mark[0])
                self._length += len(mark[0])
        kept.append(text[position:])
        self._length += len(kept[-1])
        return "".join(kept)

    def _take(self, mark: re.Match[str]) -> bool:
        """Act on a mark, and say whether it was a marker."""
        if mark[0] == "\n":
            self._ticks = self._ticks if self._ticks >= 3 else 0  # only a fence spans lines
        elif mark[0][0] == "`":
            self._ticks = 0 if self._ticks == len(mark[0]) else self._ticks or len(mark[0])
        elif mark[0] == "</src>":
            if self._open:
                start, sources = self._open.pop()
                self.spans.append((start, self._length, sources))
                return True
        elif not self._ticks:
            if not mark[2]:
                self._open.append((self._length, re.findall(r"\d+", mark[1])))
            return True
        return False
