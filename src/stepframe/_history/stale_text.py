"""Taking out of a reply's blocks the words that went with a text which has since been changed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from stepframe._history.openai_messages import text_of
from stepframe._history.rows import Row
from stepframe._types.json import encode

_QUOTING = ("citations", "annotations")


def digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(encode(text if text.strip() else "")).hexdigest()[:16]


def without_stale_text(rows: list[Row]) -> list[tuple[int, Row]]:
    """Each row whose step's text was edited or dropped, less its preamble and cited passages."""
    texts = {(r.turn, r.step): r.content for r in rows if r.role == "assistant"}
    found = []
    for at, row in enumerate(rows):
        data = row.provider_data or {}
        blocks = data.get("blocks")
        if not isinstance(blocks, list) or (bare := list(map(_bare, blocks))) == blocks:
            continue
        text = row.content if row.role == "assistant" else texts.get((row.turn, row.step))
        if data.get("digest") != digest(text_of(text)):
            # With no digest, the row stays edited even if its old text is put back.
            found.append((at, replace(row, provider_data=data | {"blocks": bare, "digest": ""})))
    return found


def _bare(entry: Any) -> Any:
    if not isinstance(entry, dict) or not entry.keys() & {"text", "preamble"}:
        return entry
    bare = entry | {"preamble": ""} if "preamble" in entry else dict(entry)
    if isinstance(block := entry.get("block"), dict):
        bare["block"] = {key: value for key, value in block.items() if key not in _QUOTING}
    return bare
