"""Citation markers: asking for them, and taking them out of the text as it streams."""

from __future__ import annotations

import re

Span = tuple[int, int, list[str]]  # start, end, and the names of its sources

# Keep it short, with no sample answer: shown one, a small model skips its tools and makes up
# facts. After a change, run tests/benchmarks/citations.py.
INSTRUCTION = 'Cite tool results by wrapping the words that they support in <src id="N">...</src>.'

_INSIDE = r"""\s[\w\s,="'/-]{0,75}"""  # of an opening tag, where a model may invent attributes
_MARK = re.compile(
    rf"`+|~{{3,}}|\n|</src>|<src(?={_INSIDE}>)"
    r"""\s{1,3}id\s?=\s?["']?([\w ,]{0,60})["']?(?:\s[\w-]+=[^>]*?)?\s?(/?)>"""
)
# The end of a piece that the next one could complete into a mark.
_UNFINISHED = re.compile(
    rf"(?:`{{1,20}}|~{{1,20}}|<(?:/(?:s(?:rc?)?)?|s(?:r(?:c(?:{_INSIDE})?)?)?)?)\Z"
)
_CODE_REACH = 300  # how far inline code may go on after a tag in it


class Markers:
    """Holds back only what could be a marker, and leaves code alone."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._held = ""
        self._length = 0
        self._open: list[tuple[int, list[str]]] = []
        self._code = ""  # the backticks or tildes that opened the code we are in

    def feed(self, piece: str) -> str:
        text = self._held + piece
        unfinished = _UNFINISHED.search(text, max(len(text) - 90, 0))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return self._strip(text[:cut], last=False)

    def flush(self) -> str:
        text, self._held = self._held, ""
        tag = _UNFINISHED.search(text) if len(self._code) < 3 else None
        if tag and (tag[0].startswith("<src ") or (self._open and tag[0].startswith("</"))):
            text = text[: tag.start()]  # a marker that broke off
        return self._strip(text, last=True)

    def _strip(self, text: str, last: bool) -> str:
        kept, position, end = [], 0, len(text)
        for mark in _MARK.finditer(text):
            if mark[0][0] == "<" and 0 < len(self._code) < 3:
                ahead = text[mark.end() : mark.end() + _CODE_REACH]
                close = re.search(rf"\n|(?<!`){self._code}(?!`)", ahead)
                if not (close or last or len(ahead) == _CODE_REACH):
                    end = mark.start()  # it is not yet known whether that backtick began code
                    break
                self._code = self._code if close and close[0] != "\n" else ""
            kept.append(text[position : mark.start()])
            self._length += len(kept[-1])
            position = mark.end() if self._take(mark) else mark.start()
        kept.append(text[position:end])
        self._length += len(kept[-1])
        self._held = text[end:] + self._held
        return "".join(kept)

    def _take(self, mark: re.Match[str]) -> bool:
        """Act on a mark, and say whether it was a marker."""
        if mark[0] == "\n":
            self._code = self._code if len(self._code) >= 3 else ""  # only a fence spans lines
        elif mark[0][0] != "<":
            self._code = "" if self._code == mark[0] else self._code or mark[0]
        elif not self._code and mark[0] != "</src>":
            if not mark[2]:
                self._open.append((self._length, re.findall(r"\d+", mark[1])))
            return True
        elif not self._code and self._open:
            start, sources = self._open.pop()
            self.spans.append((start, self._length, sources))
            return True
        return False
