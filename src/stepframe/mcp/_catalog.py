"""A server's list of tools: reading all of it, and choosing what the agent is offered."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import mcp
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from stepframe import Tool, tool
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe.mcp._tool import Call, RemoteTool, alias_of

Choice = bool | Collection[str] | Callable[[str], bool]


@dataclass
class Selection:
    prefix: str
    timeout: float | None
    choices: dict[str, Choice]  # `only`, and the tool options

    def __post_init__(self) -> None:
        for name, given in self.choices.items():
            if not (isinstance(given, bool | list | tuple | set | frozenset) or callable(given)):
                raise TypeError(
                    f"{name} must be a bool, a list of tool names, or a function that takes a "
                    "tool's name and returns a bool."
                )
        tool(timeout=self.timeout)  # checks it

    def options_for(self, name: str) -> Json:
        def holds(choice: Choice) -> bool:
            if isinstance(choice, Collection):
                return name in choice
            return bool(choice(name)) if callable(choice) else choice

        return {"timeout": self.timeout, **{key: holds(c) for key, c in self.choices.items()}}


class Catalog:
    def __init__(self, selection: Selection, call: Call) -> None:
        self.tools: list[Tool] = []
        self.skipped: dict[str, str] = {}
        self.instructions: str | None = None
        self._selection, self._call = selection, call
        self._listed: Json = {}
        self._malformed: dict[str, str] = {}
        self._version = ""

    async def refresh(self, client: mcp.Client) -> None:
        self._malformed, self._version = {}, client.protocol_version
        listed = await _every_tool(client)
        if listed != self._listed or self._malformed.keys() - self.skipped.keys():
            self._offer(listed)

    def _offer(self, listed: Json) -> None:
        tools: list[Tool] = []
        skipped = dict(self._malformed)
        for name, item in listed.items():
            options = self._selection.options_for(name)
            if options.pop("only"):
                alias = alias_of(self._selection.prefix, name, listed)
                try:
                    tools.append(RemoteTool(item, alias, self._call, options))
                except Exception as error:
                    skipped[name] = str(error).partition("\n")[0]
        for name in skipped.keys() - self.skipped.keys():
            log().warning("The MCP tool %r is left out: %r", name, skipped[name])
        self._listed, self.tools, self.skipped = listed, tools, skipped

    def misspelling(self) -> str | None:
        for option, given in self._selection.choices.items():
            named = set(given) if isinstance(given, Collection) else set()
            if unknown := sorted(named - {*self._listed, *self.skipped}):
                return f"{option} names {unknown}, but the server's tools are {list(self._listed)}."
        return None

    def sift(self, page: Json) -> None:
        """The SDK would refuse a whole page of tools for one that is malformed."""
        if self._version and isinstance(page.get("tools"), list) and "content" not in page:
            page["tools"] = [item for item in page["tools"] if not self._leaves_out(item, page)]

    def _leaves_out(self, item: Any, page: Json) -> bool:
        try:
            validate_server_result("tools/list", self._version, {**page, "tools": [item]})
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["loc"][:1] == ("tools",) and isinstance(item, dict):
                place = ".".join(map(str, fault["loc"][2:]))
                self._malformed[str(item.get("name"))] = f"{place}: {fault['msg']}"
                return True
        return False


async def _every_tool(client: mcp.Client) -> Json:
    try:
        pages = [await client.list_tools()]
    except mcp.MCPError as error:
        if client.server_capabilities.tools or error.code != mcp.types.METHOD_NOT_FOUND:
            raise
        return {}  # a server may offer only prompts or resources
    while cursor := pages[-1].next_cursor:
        if any(page.next_cursor == cursor for page in pages[:-1]):
            raise ValueError("the pages of its list of tools go round in a circle")
        pages.append(await client.list_tools(cursor=cursor))
    return {item.name: item for page in pages for item in page.tools}
