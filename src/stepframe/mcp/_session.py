"""One session with a server: the handshake, its calls, and following its list of tools."""

from __future__ import annotations

import asyncio
import inspect
import math
from contextlib import AsyncExitStack
from typing import Any

import anyio
import mcp
from anyio.abc import TaskStatus
from mcp.client.subscriptions import ListenNotSupportedError

from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe.mcp._catalog import Catalog
from stepframe.mcp._elicitation import FORMS_ONLY, Elicitation
from stepframe.mcp._endpoint import Endpoint, cause
from stepframe.mcp._tool import Report
from stepframe.mcp._transport import edited

# Version 2.3 of the SDK, the last for Python 3.10, lacks these.
_NEWER_OPTIONS: dict[str, Any] = {
    name: value
    for name, value in {
        "elicitation_capabilities": FORMS_ONLY,
        "validate_tool_results": False,
    }.items()
    if name in inspect.signature(mcp.Client).parameters
}


class Session:
    def __init__(
        self, endpoint: Endpoint, catalog: Catalog, timeout: float, elicitation: Elicitation | None
    ) -> None:
        self._endpoint, self._catalog, self._timeout = endpoint, catalog, timeout
        self._elicitation = elicitation
        self._stale = asyncio.Event()
        self._listing = asyncio.Lock()  # so that an older list never replaces a newer one
        self._calls, self._is_retired = 0, False

    async def run(self, task_status: TaskStatus[None]) -> None:
        """It has started once the tools are listed, and runs until it is retired or cancelled."""
        with anyio.fail_after(self._timeout) as self._scope:
            async with AsyncExitStack() as stack:
                client = self._client = mcp.Client(
                    edited(await self._endpoint.transport(stack), self._catalog.sift),
                    message_handler=self._on_message,
                    elicitation_callback=self._elicitation,
                    cache=None,
                    **_NEWER_OPTIONS,
                )
                await self._catalog.refresh(await stack.enter_async_context(client))
                self._catalog.instructions = client.instructions
                tools = client.server_capabilities.tools
                self._may_change = bool(tools and tools.list_changed)
                self._scope.deadline = math.inf
                task_status.started()
                tasks = await stack.enter_async_context(anyio.create_task_group())
                if self._may_change:
                    tasks.start_soon(self._listen)
                while await self._stale.wait():
                    self._stale.clear()
                    await self._refresh(self._timeout)

    def retire(self) -> None:
        """Close after the last call, which has yet to hear whether it ran."""
        self._is_retired = True
        if not self._calls:
            self._scope.cancel()

    async def call(self, name: str, arguments: Json, report: Report) -> mcp.types.CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report({"progress": progress, "total": total, "message": message})

        self._calls += 1
        try:
            result = await self._client.call_tool(name, arguments, progress_callback=on_progress)
            if not result.is_error:
                await self._validate(name, result)
            if self._may_change:  # the notice of a change can come after the next request has gone
                await self._refresh(2)
            return result
        finally:
            self._calls -= 1
            if self._is_retired:
                self.retire()

    async def _validate(self, name: str, result: mcp.types.CallToolResult) -> None:
        """Apart from the call, since a 404 for the list that it may fetch must not repeat that."""
        try:
            await self._client.session.validate_tool_result(name, result)
        except Exception as error:
            fault = cause(error).partition("\n")[0]  # the rest quotes the whole result
            raise ValueError(f"The tool ran, but its result failed a check: {fault}") from None

    async def _on_message(self, message: object) -> None:
        if isinstance(message, mcp.types.ToolListChangedNotification):
            self._stale.set()

    async def _refresh(self, seconds: float) -> None:
        try:
            with anyio.fail_after(seconds):
                async with self._listing:
                    await self._catalog.refresh(self._client)
        except Exception as error:
            problem = (
                f"The tools of the MCP server {self._endpoint} could not be listed again, so the "
                f"old list stays in use: {cause(error)}."
            )
            log().warning("%r", self._endpoint.error(problem))

    async def _listen(self) -> None:
        """From protocol 2026-07-28 on, changes come only to a client that subscribes."""
        while True:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._stale.set()  # what changed before now is not replayed
                    async for _ in changes:
                        self._stale.set()
            except ListenNotSupportedError:
                return
            except Exception as error:
                log().debug("An MCP subscription was lost: %s", type(error).__name__)
            await anyio.sleep(5)
