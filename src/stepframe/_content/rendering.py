"""What the model reads of a tool's result or a user's message."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, field
from typing import Any

from stepframe._content.binary import read_bytes, without_base64
from stepframe._content.files import File
from stepframe._content.frames import collected, is_array
from stepframe._content.parts import FilePart, ImagePart, TablePart, part_of
from stepframe._content.tables import identity
from stepframe._content.values import BYTES, json_text
from stepframe._types.json import Json, fix_surrogates

READER = "read_result"


@dataclass(slots=True)
class Rendered:
    limit: int  # max_result_chars
    seed: str  # makes the handles, which must come out the same every time
    text: str = ""
    arguments: str = ""  # a call's, as JSON
    parts: list[Json] = field(default_factory=list)  # a message's parts, or a result's images
    # By handle: every table, and the whole of a text that was cut.
    kept: dict[str, Any] = field(default_factory=dict, compare=False)
    csv: dict[str, str] = field(default_factory=dict, compare=False)  # by the table's description
    has_preview: bool = False
    is_cut: bool = False
    citable: Any = field(default=None, compare=False)  # its values, once a citation needs them

    def keep(self, table: Any) -> str:
        # Arrays are counted apart, since saved conversations have handles that skip them.
        number = sum(is_array(kept) == is_array(table) for kept in self.kept.values())
        handle = make_handle("table", f"{self.seed}/{'array' * is_array(table)}{number}")
        self.kept[handle] = table
        return handle


def make_handle(kind: str, seed: str) -> str:
    return f"{kind}_{zlib.crc32(fix_surrogates(seed).encode()):08x}"


def render_result(value: Any, call_id: str, limit: int) -> Rendered:
    rendered = Rendered(limit, call_id)
    value = read_bytes(bytes(value)) if isinstance(value, BYTES) else value
    if isinstance(value, str):
        text, is_json = fix_surrogates(str.__str__(value)), False
    elif part := part_of(value):
        text, is_json = part.render(rendered), False
    else:
        text, is_json = json_text(value, lambda part: part.render(rendered)), True
    text = without_base64(text, is_json, lambda image: ImagePart(image).render(rendered))
    if len(text) > limit:
        handle = make_handle("result", call_id)
        rendered.kept[handle], rendered.is_cut = text, True
        # The note comes out of the limit, unless that would leave little else.
        end = max(limit - 200, limit // 2)
        text = (
            f"{text[:end]}\n[Cut: {len(text) - end:,} of {len(text):,} characters are missing. "
            f'Call {READER} with handle "{handle}" and offset {end}, or with a search.]'
        )
    rendered.text = text
    return rendered


def render_message(content: list[Any], seed: str, limit: int) -> Rendered:
    rendered = Rendered(limit, seed)
    for item in content:
        if isinstance(part := part_of(item), TablePart):
            # A message has no id, so what it holds tells its tables from those of other messages.
            rendered.seed = seed + identity(collected(item), limit)
            rendered.parts.append({"type": "text", "text": part.render(rendered)})
        elif part:
            attached, text = len(rendered.parts), part.render(rendered)
            if len(rendered.parts) == attached:  # a text file
                rendered.parts.append({"type": "text", "text": fix_surrogates(text)})
        else:
            rendered.parts.append({"type": "text", "text": item} if isinstance(item, str) else item)
    rendered.text = json_text([part for part in rendered.parts if part["type"] == "text"])
    return rendered


def user_content(message: Any) -> str | list[Any]:
    """Check a user's message, and copy it into the form that the history keeps."""
    items: list[Any] = []
    for item in message if isinstance(message, list | tuple) else [message]:
        if part := part_of(File(item) if isinstance(item, os.PathLike) else item):
            copy = part.snapshot()
            items += copy if isinstance(copy, list) else [copy]  # a TIFF has several pages
        elif isinstance(item, str):
            items.append(item)
        else:
            raise TypeError(
                "A message is text, a pathlib.Path, a File, a PIL image, a DataFrame, or a list of "
                f"these; got {type(item).__name__}. Wrap bytes in File(...). To load a "
                "conversation, assign it to agent.messages."
            )
    if all(isinstance(item, str) and not item.strip() for item in items):
        raise ValueError("The message is blank. Give some text, or call chat() to carry on.")
    for part in map(part_of, items):
        if isinstance(part, ImagePart | FilePart):
            part.render(Rendered(0, ""))  # what cannot be sent must not enter the history
    return message if isinstance(message, str) else items
