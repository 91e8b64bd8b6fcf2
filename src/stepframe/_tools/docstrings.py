"""A docstring as a tool's description, and a note for each of its parameters."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

_HEADING = re.compile(r"(Args|Arguments|Parameters|Params|Keyword Arg(ument)?s):?", re.IGNORECASE)
_ENTRY = re.compile(  # Sphinx's first line of a parameter, then Google's and NumPy's
    r"[:@](?:param|parameter|arg|argument|key|keyword|type)\s(?:[^:]*\s)?(\w+)\s*:.*"
    r"|(\w+)\s*(?:\(.*?\))?\s*(?::.*)?"
)


def read_docstring(text: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """Only the notes on `parameters` leave the description, so that no warning is lost."""
    notes = {name: note for name, note in _notes(text).items() if name in parameters}
    if not notes:
        return text, {}
    kept: list[str] = []
    entry_indent, in_section = None, False
    for line in text.splitlines():
        words, indent = line.strip(), len(line) - len(line.lstrip())
        if entry_indent is not None and words and indent > entry_indent:
            continue
        if _HEADING.fullmatch(words) or (in_section and set(words) == {"-"} and not kept[-1]):
            in_section = True
            kept.append("")
        elif (entry := _ENTRY.fullmatch(words)) and (
            entry[1] or (in_section and entry[2])
        ) in notes:
            entry_indent = indent
        else:
            entry_indent = None if words else entry_indent
            kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), notes


@lru_cache(maxsize=1024)
def _notes(text: str) -> dict[str, str]:
    if ":" not in text and "---" not in text:
        return {}
    import docstring_parser

    found = docstring_parser.parse(text).params
    return {one.arg_name: " ".join(one.description.split()) for one in found if one.description}
