"""One tool of a server, with a name and a schema that every provider takes."""

from __future__ import annotations

import re
import zlib
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from stepframe import Tool, tool
from stepframe._schemas.validation import check_schema, problems, resolve
from stepframe._types.json import Json

_UNIONS = ("oneOf", "anyOf", "allOf")
_REFUSED_AT_ROOT = (*_UNIONS, "enum", "const", "not")


class RemoteTool(Tool):
    """`definition` is the SDK's, with the server's own name and annotations."""

    def __init__(
        self, definition: Any, alias: str, call: Callable[[Json], Awaitable[Any]], options: Json
    ) -> None:
        async def main(**arguments: Any) -> Any:
            if problem := problems(arguments, definition.input_schema):  # the root's rules too
                raise ValueError(f"invalid arguments for {alias}: {problem}")
            return await call(arguments)

        self.definition, self.main = definition, tool(**options)(main)
        described = {"name": alias, "description": definition.description}
        self._function = {**described, "parameters": _parameters(definition.input_schema)}

    def tool_def(self) -> Json:
        return {"type": "function", "function": self._function}


def alias_of(prefix: str, name: str, names: Collection[str]) -> str:
    """A name that every provider takes. One that had to change gives way in a clash."""

    def safe(name: str) -> str:
        return re.sub(r"[^\w-]|^(?=[\d-]|$)", "_", prefix + name, flags=re.ASCII)

    alias = safe(name)
    clashes = alias != prefix + name and sum(safe(other) == alias for other in names) > 1
    return f"{alias[:55]}_{zlib.crc32(name.encode()):08x}" if clashes or len(alias) > 64 else alias


def _parameters(schema: Json) -> Json:
    """The schema as providers take it. Raises for one that would break a request or a check."""
    check_schema(schema, "It")
    sent = {key: value for key, value in schema.items() if key not in _REFUSED_AT_ROOT}
    sent = {"required": [], **sent, "properties": dict(schema.get("properties", {}))}
    for branch in (branch for key in _UNIONS for branch in schema.get(key, ())):
        if "$ref" in branch:
            branch = resolve(branch["$ref"], schema)
        for name, field in branch.get("properties", {}).items():
            known = sent["properties"].setdefault(name, field)
            if known != field and name not in schema.get("properties", ()):
                sent["properties"][name] = {"anyOf": [known, field]}
    check_schema(sent, "It")
    return sent
