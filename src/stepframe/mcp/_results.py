"""A call's result as an ordinary value: text, JSON values and PIL images."""

from __future__ import annotations

import base64
import io
from contextlib import suppress
from typing import Any

import mcp
from PIL import Image

from stepframe._content.images import upright
from stepframe._types.json import parse


def output_of(result: mcp.types.CallToolResult) -> Any:
    """The structured content, and each block that does not merely repeat it."""
    parts = [_block(block) for block in result.content]
    if (data := result.structured_content) is not None:
        # Python servers wrap a value that is no object, and give a list one block an item.
        inner = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
        same = [data, inner, *(inner if isinstance(inner, list) else ())]
        parts = [data, *(part for part in parts if not _repeats(part, same))]
    if len(parts) == 1:
        return parts[0]
    return "\n\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _repeats(part: Any, values: list[Any]) -> bool:
    with suppress(ValueError):
        return isinstance(part, str) and (part in values or parse(part) in values)
    return False


def _block(block: Any) -> Any:
    if block.type == "text":
        return block.text
    fields = getattr(block, "resource", block).model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude={"meta", "annotations"}
    )
    if encoded := fields.pop("data", None) or fields.pop("blob", None):
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            # Only these, since Pillow reads some other formats by running a program.
            source = io.BytesIO(base64.b64decode(encoded))
            return upright(Image.open(source, formats=["PNG", "JPEG", "GIF", "WEBP"]))
        fields["note"] = "This content cannot be shown."
    return fields
