"""A call's result as an ordinary value, which holds each piece of its content once."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import mcp

from stepframe._content.binary import read_bytes
from stepframe._content.files import PDF, File
from stepframe._types.json import Json, parse

_PNG = b"\x89PNG\r\n\x1a\n"
_BLOCK_KEYS = {"type", "data", "mimeType", "resource", "annotations", "_meta"}


def output_of(result: mcp.types.CallToolResult) -> Any:
    """The structured content, and each block that does not merely repeat a part of it."""
    blocks = [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content
    ]
    if (data := result.structured_content) is None or _only_wraps(data, blocks):
        parts = [_value_of(block) for block in blocks]
    else:
        pieces: set[Hashable] = set()
        _frozen(data, pieces)
        binary = {encoded: block for block in blocks if (encoded := _encoded(block))}
        rest = (_without(pieces, block) for block in blocks)
        parts = [_decoded(data, binary), *(_value_of(block) for block in rest if block)]
    if len(parts) == 1:
        return parts[0]
    return "\n\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _only_wraps(data: Any, blocks: list[Json]) -> bool:
    """TypeScript servers often repeat their blocks, or their text, as `{"content": ...}`."""
    copies = [blocks, *(block["text"] for block in blocks if block["type"] == "text")]
    return bool(blocks) and any(data == {"content": copy} for copy in copies)


def _frozen(value: Any, pieces: set[Hashable]) -> Hashable:
    """The JSON value in a form that can be hashed. It and all within it go into `pieces`."""
    if isinstance(value, dict):
        value = frozenset((key, _frozen(item, pieces)) for key, item in value.items())
    elif isinstance(value, list):
        value = tuple(_frozen(item, pieces) for item in value)
    elif isinstance(value, bool):
        value = (bool, value)  # since True == 1
    pieces.add(value)
    return value  # type: ignore[no-any-return]


def _without(pieces: set[Hashable], block: Json) -> Json | None:
    """What is left of a block once the pieces of the structured content are taken out."""
    if _frozen(block, set()) in pieces or ((encoded := _encoded(block)) and encoded in pieces):
        return None
    if block["type"] == "text":
        return None if _repeats(block["text"], pieces) else block
    if "text" in (resource := block.get("resource", {})) and _repeats(resource["text"], pieces):
        return {**block, "resource": {k: v for k, v in resource.items() if k != "text"}}
    return block


def _repeats(text: str, pieces: set[Hashable]) -> bool:
    with suppress(ValueError):
        return text in pieces or _frozen(parse(text), set()) in pieces
    return False


def _decoded(value: Any, binary: dict[str, Json]) -> Any:
    """Structured content with what its base64 holds in place of that."""
    if isinstance(value, dict):
        if encoded := _encoded(value):
            if value.keys() <= _BLOCK_KEYS:
                return _value_of(value)
            binary = {encoded: value}  # its other fields are kept
        return {key: _decoded(item, binary) for key, item in value.items()}
    if isinstance(value, list):
        return [_decoded(item, binary) for item in value]
    return _value_of(binary[value]) if isinstance(value, str) and value in binary else value


def _encoded(block: Json) -> str | None:
    """The base64 in an image, an audio clip or a binary resource."""
    match block:
        case {"type": "image" | "audio", "data": str(encoded), "mimeType": str()}:
            return encoded
        case {"type": "resource", "resource": {"blob": str(encoded), "uri": str()}}:
            return encoded
    return None


def _value_of(block: Json) -> Any:
    if block["type"] == "text":
        return block["text"]
    fields = block["resource"] if block["type"] == "resource" else block
    fields = {k: v for k, v in fields.items() if k not in ("_meta", "annotations", "data", "blob")}
    if not (encoded := _encoded(block)):
        return fields
    with suppress(
        ValueError
    ):  # faulty base64, a file that is too large, or bytes that are not text
        data = base64.b64decode(encoded)
        if file := _file_of(data, fields):
            return file
        if not isinstance(content := read_bytes(_without_damaged_chunks(data)), str):
            return content
        if content == data.decode("utf-8-sig"):
            return {**fields, "text": content}
    return {**fields, "note": "This content cannot be shown."}


def _file_of(data: bytes, fields: Json) -> File | None:
    """A PDF or a recording. A server that calls it `application/octet-stream` does not know."""
    name = unquote(urlsplit(fields.get("uri", "")).path.rpartition("/")[2])
    stated = str(fields.get("mimeType"))
    media_type = stated if stated.startswith("audio/") else None
    file = File(data, media_type=media_type, name=name if "." in name else None)
    return file if file.media_type == PDF or file.media_type.startswith("audio/") else None


def _without_damaged_chunks(data: bytes) -> bytes:
    """Pillow refuses a PNG whose metadata has a wrong checksum, as the reference server's has."""
    if not data.startswith(_PNG):
        return data
    chunks, at = [_PNG], len(_PNG)
    while at + 12 <= len(data):
        chunk = data[at : at + 12 + int.from_bytes(data[at : at + 4], "big")]
        is_needed = chunk[4:5].isupper()
        if is_needed or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big"):
            chunks.append(chunk)
        at += len(chunk)
    return b"".join(chunks)
