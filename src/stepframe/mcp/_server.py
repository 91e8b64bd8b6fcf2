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
from stepframe.mcp._elicitation import OnElicit
from stepframe.mcp._endpoint import Auth, Endpoint, MCPServerError
from stepframe.mcp._tool import Report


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
        auth: How to sign in to `url`: what the SDK's HTTP client takes, such as `BrowserAuth`.
        on_elicit: Answers the server's questions. It takes the message and a JSON schema, and
            returns a dict, or `None` to decline. It may be async.
        instructions: Add the server's own instructions to the system message.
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
        auth: Auth | None = None,
        on_elicit: OnElicit | None = None,
        instructions: bool = False,
        prefix: str = "",
        only: Choice = True,
        needs_approval: Choice = False,
        parallel: Choice = False,
        timeout: float | None = 120,
        connect_timeout: float = 60,
    ) -> None:
        self._endpoint = Endpoint(command, url, env, cwd, headers, auth)
        if not (on_elicit is None or callable(on_elicit)):
            raise TypeError("on_elicit must be a function that takes a message and a schema.")
        if not isinstance(instructions, bool):
            raise TypeError(
                "instructions must be True or False. Put text of your own in system_message."
            )
        self._on_elicit, self._gives_instructions = on_elicit, instructions
        choices = {"only": only, "needs_approval": needs_approval, "parallel": parallel}
        self._selection = Selection(prefix, timeout, choices)
        self._connect_timeout = connect_timeout
        self._catalog: Catalog | None = None  # while it is open
        # By process id. A forked child neither uses nor frees its parent's, whose pipes it shares.
        self._connections: dict[int, Connection] = {}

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
        if connection := self._connections.get(os.getpid()):
            connection.stop()
            connection.thread.join()
        self._catalog = None
        self._connections.pop(os.getpid(), None)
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
        if connection := self._connections.get(os.getpid()):
            connection.stop()  # at once, since the wait below can be cancelled
        await asyncio.shield(asyncio.to_thread(self.close))

    def current_tools(self) -> list[Tool]:
        """The tools that the server last listed. An agent asks before every request."""
        return list(self._opened().tools)

    def current_instructions(self) -> str | None:
        """What an agent adds to its system message: nothing, unless `instructions=True`."""
        text = (self._opened().instructions or "").strip()
        if not (text and self._gives_instructions):
            return None
        prefix = self._selection.prefix
        names = f" Its tools have the prefix {prefix} before their names." if prefix else ""
        return f"A server of tools gives these instructions for using them.{names}\n\n{text}"

    @property
    def skipped(self) -> dict[str, str]:
        """The tools that cannot be offered, each with the reason."""
        return self._opened().skipped

    def _opened(self) -> Catalog:
        if self._catalog is None:
            raise ValueError(
                f"The MCP server {self._endpoint} is not open. Run the agent inside the server's "
                "`with` block, or call open() first."
            )
        return self._catalog

    def _start(self) -> Connection:
        if self._catalog:
            raise ValueError(
                f"The MCP server {self._endpoint} is already open. Any number of agents can "
                "share it, so open it only once."
            )
        self._catalog = Catalog(self._selection, self._call)
        atexit.register(self.close)
        return self._connect(self._catalog)

    def _connect(self, catalog: Catalog) -> Connection:
        """This process's connection. `setdefault` needs no lock, which a fork could leave held."""
        new = Connection(self._endpoint, catalog, self._connect_timeout, self._on_elicit)
        if (connection := self._connections.setdefault(os.getpid(), new)) is new:
            new.thread.start()
        return connection

    async def _call(self, name: str, arguments: Json, report: Report) -> Any:
        """By the current connection: a call can wait for approval across a reopening."""
        if (catalog := self._catalog) is None:
            raise MCPServerError(
                f"The MCP server {self._endpoint} is closed. The call has not run."
            )
        connection = self._connections.get(os.getpid()) or self._connect(catalog)
        try:
            await asyncio.wrap_future(connection.ready)
        except (
            MCPServerError,
            ValueError,
        ) as error:  # only after a fork; the next call tries again
            if self._connections.get(os.getpid()) is connection:
                self._connections.pop(os.getpid(), None)
            raise MCPServerError(f"{error} The call has not run.") from None
        return await connection.call(name, arguments, report)
