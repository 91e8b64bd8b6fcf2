"""One tool of a server, with a name and a schema that every provider takes."""

from __future__ import annotations

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

from stepframe import Tool, tool
from stepframe._runtime.tool_runner import Returned
from stepframe._schemas.validation import check_schema, problems, resolve
from stepframe._types.json import Json

Report = Callable[[Json], None]  # takes a call's progress, on any thread
Call = Callable[[str, Json, Report], Awaitable[Any]]

_UNIONS = ("oneOf", "anyOf", "allOf")
_REFUSED_AT_ROOT = (*_UNIONS, "enum", "const", "not")


class RemoteTool(Tool):
    """`definition` is the SDK's, with the server's own name and annotations."""

    def __init__(self, definition: Any, alias: str, call: Call, options: Json) -> None:
        if definition.execution and definition.execution.task_support == "required":
            raise ValueError("It runs only as an MCP task, and Stepframe does not support tasks.")

        async def main(**arguments: Any) -> AsyncIterator[Any]:
            if problem := problems(arguments, definition.input_schema):  # the root's rules too
                raise ValueError(f"The arguments for {alias} are invalid: {problem}")
            updates: asyncio.Queue[Json | None] = asyncio.Queue()
            loop = asyncio.get_running_loop()

            def report(progress: Json) -> None:
                with suppress(RuntimeError):  # the caller's event loop has closed
                    loop.call_soon_threadsafe(updates.put_nowait, progress)

            task = asyncio.ensure_future(call(definition.name, arguments, report))
            task.add_done_callback(lambda _: updates.put_nowait(None))
            try:
                while progress := await updates.get():
                    yield progress
                yield Returned(task.result())
            finally:
                task.cancel()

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
