"""`MCPServer`: what a user opens, closes and puts among an agent's tools."""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import Mapping, Sequence
from typing import Any

from stepframe import Tool
from stepframe._types.json import Json
from stepframe.mcp._catalog import Catalog, Choice, Selection
from stepframe.mcp._connection import Connection
from stepframe.mcp._endpoint import Endpoint, MCPServerError


class MCPServer:
    """An MCP server's tools. Open it with `with` or `async with`, and put it in `tools=[...]`.

    `only`, `needs_approval` and `parallel` each take a bool for all tools, a list of the server's
    own names for them, or a function from such a name to a bool.

    Args:
        command: A program and its arguments, to run as a stdio server. No shell is used.
        url: The endpoint of a streamable-HTTP server.
        env: Variables for `command`, which inherits only a few, such as PATH and HOME.
        cwd: The directory in which `command` runs.
        headers: Sent with each request to `url`, as in `{"Authorization": "Bearer ..."}`.
        prefix: Goes before each tool's name, to keep two servers apart.
        only: The tools to offer.
        needs_approval: The tools that pause the turn until `agent.approve`.
        parallel: The tools whose neighbouring calls may run together.
        timeout: Seconds that a call may take; `None` lifts the limit.
        connect_timeout: Seconds for the server to start and to list its tools.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        only: Choice = True,
        needs_approval: Choice = False,
        parallel: Choice = False,
        timeout: float | None = 120,
        connect_timeout: float = 60,
    ) -> None:
        self._endpoint = Endpoint(command, url, env, cwd, headers)
        choices = {"only": only, "needs_approval": needs_approval, "parallel": parallel}
        self._selection = Selection(prefix, timeout, choices)
        self._connect_timeout = connect_timeout
        self._connection: Connection | None = None

    def open(self) -> MCPServer:
        """Connect, where `with` does not fit, as across a notebook's cells. Pair with `close`."""
        connection = self._start()
        try:
            connection.ready.result()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Disconnect, and wait until a server that `command` started has ended."""
        if connection := self._connection:
            connection.stop()
            connection.thread.join()
            self._connection = None
            atexit.unregister(self.close)

    def __enter__(self) -> MCPServer:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> MCPServer:
        connection = self._start()
        try:
            await asyncio.wrap_future(connection.ready)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._connection:
            self._connection.stop()  # at once, since the wait below can be cancelled
        await asyncio.shield(asyncio.to_thread(self.close))

    def current_tools(self) -> list[Tool]:
        """The tools that the server last listed. An agent asks before every request."""
        return list(self._opened().catalog.tools)

    @property
    def skipped(self) -> dict[str, str]:
        """The tools that are not offered since their schema is faulty, each with the fault."""
        return self._opened().catalog.skipped

    def _opened(self) -> Connection:
        if self._connection is None:
            raise ValueError(f"The MCP server {self._endpoint} is not open. Use it inside `with`.")
        return self._connection

    def _start(self) -> Connection:
        if self._connection:
            raise ValueError(
                f"The MCP server {self._endpoint} is already open. Agents can share it."
            )
        catalog = Catalog(self._selection, self._call)
        self._connection = Connection(self._endpoint, catalog, self._connect_timeout)
        atexit.register(self.close)
        return self._connection

    async def _call(self, name: str, arguments: Json) -> Any:
        """By the current connection: a call can wait for approval across a reopening."""
        if self._connection is None:
            raise MCPServerError(
                f"The MCP server {self._endpoint} is closed. The call has not run."
            )
        return await self._connection.call(name, arguments)
