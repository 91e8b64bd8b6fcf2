"""Binary data in a result, which a model cannot read as escapes or as base64."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stepframe._content.images import open_image
from stepframe._types.json import dumps

INLINE_CHARS = 2000  # shorter base64 stays in a text, which may be a file that the model edits
_SAFE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"]  # Pillow runs a program for others
_CONTROL = re.compile(rb"[\0-\b\x0e-\x1a\x1c-\x1f]")
_BASE64 = re.compile(  # a data URI, or the bare base64 of a PNG, a JPEG or a PDF
    r"(?:data:([\w.+-]{1,40}/[\w.+-]{1,100})?(?:;[\w.=+-]{1,60}){0,4};base64,"
    r"|(?<![\w+/])(?=iVBORw0KGgo|/9j/\w{16}|JVBERi0\w{16}))"
    r"((?:[A-Za-z0-9+/]{76}(?:\r?\n|(?:\\r)?\\n))*[A-Za-z0-9+/]+={0,2})"  # MIME wraps it in lines
)
_SIGNS = (";base64,", "iVBORw0KGgo", "/9j/", "JVBERi0")


def read_bytes(data: bytes, media_type: str | None = None) -> Any:
    """The image or the text that the bytes hold, or else a note of their type and size."""
    if (_sniffed(data) or "").startswith("image/"):
        with suppress(Exception):  # each of Pillow's decoders fails in its own way
            return open_image(io.BytesIO(data), _SAFE_FORMATS)
    return text_of_bytes(data, media_type)


def text_of_bytes(data: bytes, media_type: str | None = None) -> str:
    sniffed = _sniffed(data)
    if sniffed != "application/pdf" and not _CONTROL.search(data):
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    kind = sniffed or media_type or "unknown type"
    return f"[Binary data that cannot be shown: {kind}, {len(data):,} bytes.]"


def _sniffed(data: bytes) -> str | None:
    import filetype

    return filetype.guess_mime(data) if data else None


def without_base64(text: str, is_json: bool, add_image: Callable[[Any], str]) -> str:
    """The text with what each piece of base64 holds in its place."""

    def replace(found: re.Match[str]) -> str:
        before = text[max(found.start() - 2, 0) : found.start()]
        is_json_value = is_json and before.endswith('"') and before != '\\"'
        if len(found[0]) < min(INLINE_CHARS, len(text) - 2) and not is_json_value:
            return found[0]
        try:
            content = read_bytes(base64.b64decode(re.sub(r"\\.", "", found[2]) + "=="), found[1])
        except ValueError:
            return found[0]
        if not isinstance(content, str):
            return add_image(content)
        return dumps(content)[1:-1] if is_json else content

    return _BASE64.sub(replace, text) if any(sign in text for sign in _SIGNS) else text
