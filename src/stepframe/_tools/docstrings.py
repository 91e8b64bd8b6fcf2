"""A docstring as a tool's description, and a note for each of its parameters."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection

# A line, with the lines after it that are indented further.
_BLOCK = re.compile(r"^([ \t]*)(\S.*)((?:\s*\n\1[ \t]+\S.*)*)\n?", re.MULTILINE)
_HEADING = r"(?:Args|Arguments|Params|(?:Other )?Parameters|Keyword Arg(?:ument)?s)"
_GOOGLE_SECTION = re.compile(
    rf"^([ \t]*){_HEADING}:[ \t]*((?:\s*\n\1[ \t]+\S.*)+|(?:\n.*\S.*)+)", re.MULTILINE | re.I
)
_NUMPY_SECTION = re.compile(
    rf"^([ \t]*){_HEADING}\s*\n\s*-{{3,}}((?:\n(?!.*\n\s*-{{3,}}).*)+)", re.MULTILINE | re.I
)
_GOOGLE = re.compile(r"(?:[-*] )?`?(?P<names>\w+)`?\s*(?:\(.*?\))?\s*:(?P<note>.*)")
_NUMPY = re.compile(r"(?P<names>\w+(?:, ?\w+)*)\s*(?::.*)?(?P<note>)")
_SPHINX = re.compile(
    r"[:@](?:(?P<is_type>type)|param|parameter|arg|argument|key|keyword)\s"
    r"(?:[^:]*\s)?(?P<names>\w+)\s*:(?P<note>.*)"
)


def read_docstring(text: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """Only the notes on `parameters` leave the description, so that no warning is lost."""
    notes: dict[str, str] = {}

    def without_notes(lines: str, style: re.Pattern[str]) -> str:
        def take(block: re.Match[str]) -> str:
            entry = style.fullmatch(block[2].rstrip())
            names = re.findall(r"\w+", entry["names"]) if entry else []
            if not entry or not all(name in parameters for name in names):
                return block[0]
            if not entry.groupdict().get("is_type"):
                notes.update(dict.fromkeys(names, " ".join((entry["note"] + block[3]).split())))
            return ""

        return _BLOCK.sub(take, lines)

    def section(found: re.Match[str], style: re.Pattern[str]) -> str:
        rest = without_notes(found[2], style)
        return found[0] if rest == found[2] else textwrap.dedent(rest)

    text = _GOOGLE_SECTION.sub(lambda found: section(found, _GOOGLE), text)
    text = _NUMPY_SECTION.sub(lambda found: section(found, _NUMPY), text)
    return re.sub(r"\n{3,}", "\n\n", without_notes(text, _SPHINX)).strip(), notes
