"""Taking files past LiteLLM, which would fetch an address and silently drop what it does not know.

It translates a placeholder of text, which marks the place for the provider's own block.
"""

from __future__ import annotations

from typing import Any

from stepframe._models.attachments import Attachment
from stepframe._models.providers.base import Api
from stepframe._types.errors import ModelError
from stepframe._types.json import Json

_KEPT = ("cache_control",)


def set_aside(messages: list[Json], places_files: bool) -> tuple[list[Json], dict[str, Attachment]]:
    """The messages with placeholders, and the file that each stands for."""
    files: dict[str, Attachment] = {}

    def swapped(part: Json) -> Json:
        file = None if part["type"] == "text" else Attachment.of(part)
        if file is None or (file.kind == "image" and file.is_inline):
            return part
        if not places_files and (file.is_inline or file.kind == "image"):
            return part  # Chat Completions has a form for it, which LiteLLM passes on
        # With its hash, so that LiteLLM's cache tells one file from another.
        files[placeholder := f"[stepframe file {hash(file.url)}/{len(files)}]"] = file
        return {"type": "text", "text": placeholder, **{k: part[k] for k in _KEPT if k in part}}

    neutral = [
        {**message, "content": list(map(swapped, message["content"]))}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]
    return neutral, files


def put_back(body: Any, files: dict[str, Attachment], api: Api) -> None:
    left = dict(files)

    def visit(value: Any) -> None:
        items = value.values() if isinstance(value, dict) else value
        for item in items if isinstance(value, dict | list) else ():
            text = item.get("text") if isinstance(item, dict) else None
            if isinstance(text, str) and text in left:
                number, kept = len(files) - len(left), {k: item[k] for k in _KEPT if k in item}
                item.clear()
                item.update(api.file_block(left.pop(text), number), **kept)
            else:
                visit(item)

    visit(body)
    refuse(left)


def refuse(files: dict[str, Attachment]) -> None:
    for file in files.values():
        raise ModelError(f"LiteLLM's route to this model cannot carry {file.name}.", sent=False)
