"""What the model sees of a tool's result or a user's message."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, field
from typing import Any

from stepframe._citations.matching import Values
from stepframe._content.binary import read_bytes, without_base64
from stepframe._content.images import data_url, is_figure, is_image, open_image
from stepframe._content.tables import describe, is_array, is_table
from stepframe._content.values import BYTES, is_media, json_text, snapshot
from stepframe._types.json import Json, fix_surrogates

READER = "read_result"


@dataclass(slots=True)
class Rendered:
    text: str = ""
    arguments: str = ""  # a call's, as JSON
    parts: list[Json] = field(default_factory=list)  # a message's parts, or a result's images
    # By handle: every table, and the whole of a text that was cut.
    kept: dict[str, Any] = field(default_factory=dict, compare=False)
    has_preview: bool = False
    is_cut: bool = False
    _tables: dict[str, str] = field(default_factory=dict, compare=False)
    _values: Values | None = field(default=None, compare=False)

    def values(self) -> Values:
        """What an answer could repeat from the text."""
        if self._values is None:
            self._values = Values.of(self.text, self._tables)
        return self._values

    def add_table(self, table: Any, seed: str, limit: int) -> str:
        handle = _handle("table", f"{seed}/{len(self.kept)}")
        self.kept[handle] = table
        heading, rows, whole = describe(table, handle, limit)
        self.has_preview |= not whole
        if rows:
            self._tables[heading + rows] = rows
        return heading + rows

    def add_image(self, picture: Any) -> str:
        self.parts.append({"type": "image_url", "image_url": {"url": data_url(picture)}})
        return f"[image {len(self.parts)}]"


def render_result(value: Any, call_id: str, limit: int) -> Rendered:
    shown = Rendered()

    def media(item: Any) -> str:
        if is_table(item) or is_array(item):
            return shown.add_table(item, call_id, limit)
        return shown.add_image(item)

    value = read_bytes(bytes(value)) if isinstance(value, BYTES) else value
    if isinstance(value, str):
        text = fix_surrogates(str.__str__(value))
    else:
        text = media(value) if is_media(value) else json_text(value, media)
    text = without_base64(text, not (isinstance(value, str) or is_media(value)), shown.add_image)
    if len(text) > limit:
        handle = _handle("result", call_id)
        shown.kept[handle], shown.is_cut = text, True
        # The note comes out of the limit, unless that would leave little else.
        end = max(limit - 200, limit // 2)
        text = (
            f"{text[:end]}\n[Cut: {len(text) - end:,} of {len(text):,} characters are missing. "
            f'Call {READER} with handle "{handle}" and offset {end}, or with a search.]'
        )
    shown.text = text
    return shown


def render_message(content: list[Any], seed: str, limit: int) -> Rendered:
    shown = Rendered()
    for part in content:
        if is_table(part):
            # A message has no id, so what it holds tells its tables from those of other messages.
            text = shown.add_table(part, seed + "".join(describe(part, "", limit)[:2]), limit)
            shown.parts.append({"type": "text", "text": text})
        elif is_image(part) or is_figure(part):
            shown.add_image(part)
        else:
            shown.parts.append({"type": "text", "text": part} if isinstance(part, str) else part)
    shown.text = json_text([part for part in shown.parts if part["type"] == "text"])
    return shown


def user_content(message: Any) -> str | list[Any]:
    """Check a user's message, and copy it into the form that the history keeps."""
    parts = list(message) if isinstance(message, list | tuple) else [message]
    for position, part in enumerate(parts):
        if isinstance(part, os.PathLike):
            parts[position] = _read_image(part)
        elif is_media(part):
            parts[position] = snapshot(part)
        elif not isinstance(part, str):
            raise TypeError(
                "A message is text, a PIL image, a pathlib.Path to an image, a DataFrame, or a "
                f"list of these; got {type(part).__name__}. To load a conversation, assign it to "
                "agent.messages."
            )
    if all(isinstance(part, str) and not part.strip() for part in parts):
        raise ValueError("The message is blank. Give some text, or call chat() to carry on.")
    for part in parts:
        if is_image(part) or is_figure(part):
            data_url(part)  # an image that cannot be sent must not enter the history
    return message if isinstance(message, str) else parts


def _read_image(path: os.PathLike[str]) -> Any:
    from PIL import Image

    try:
        return open_image(path)
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"Cannot read {path} as an image ({error}). To send a file's text, read it first."
        ) from None


def _handle(kind: str, seed: str) -> str:
    return f"{kind}_{zlib.crc32(fix_surrogates(seed).encode()):08x}"
