"""One connection to a server, from opening to closing.

The SDK must be opened and closed by one task, innermost first. So each connection lives on a
thread and event loop of its own, and any thread or loop may use it or close it, in any order.
"""

from __future__ import annotations

import asyncio
import math
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any

import anyio
import mcp
from mcp.client.subscriptions import ListenNotSupportedError

from stepframe._content.values import json_text
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe.mcp._catalog import Catalog
from stepframe.mcp._endpoint import Endpoint, cause
from stepframe.mcp._results import output_of
from stepframe.mcp._transport import edited


class Connection:
    """Starts at once. `ready` is done when the tools are listed, or holds the failure."""

    def __init__(self, endpoint: Endpoint, catalog: Catalog, timeout: float) -> None:
        self.catalog, self._endpoint, self._timeout = catalog, endpoint, timeout
        self.ready: Future[None] = Future()
        self.ready.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it
        self._stopped: Future[None] = Future()
        self._client: mcp.Client | None = None
        self.thread = threading.Thread(
            target=asyncio.run, args=[self._serve()], name="stepframe-mcp", daemon=True
        )
        self.thread.start()

    def stop(self) -> None:
        self._client = None
        self._stopped.cancel()

    async def call(self, name: str, arguments: Json) -> Any:
        if (client := self._client) is None:
            raise self._endpoint.error(
                f"The connection to the MCP server {self._endpoint} is lost. The call has not run."
            )
        work = self._call(client, name, arguments)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    # The rest runs on the connection's own loop.

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        failure: Exception = ConnectionError("it was closed first")
        try:
            with anyio.fail_after(self._timeout) as scope:
                asyncio.wrap_future(self._stopped).add_done_callback(lambda _: scope.cancel())
                await self._stay_connected(scope)
        except Exception as error:
            failure = error
        self._client = None
        if not self.ready.done():
            self.ready.set_exception(self._endpoint.cannot_open(failure))

    async def _stay_connected(self, scope: anyio.CancelScope) -> None:
        stale = asyncio.Event()

        async def on_message(message: object) -> None:
            if isinstance(message, mcp.types.ToolListChangedNotification):
                stale.set()

        async with AsyncExitStack() as stack:
            transport = edited(await self._endpoint.transport(stack), self.catalog.sift)
            client = mcp.Client(transport, message_handler=on_message, cache=None)
            await self.catalog.refresh(await stack.enter_async_context(client))
            if problem := self.catalog.misspelling():
                return self.ready.set_exception(ValueError(problem))
            self._client, scope.deadline = client, math.inf
            self.ready.set_result(None)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            if _may_change(client):
                tasks.start_soon(_listen, client, stale)
            while await stale.wait():
                stale.clear()
                await self._refresh(client, self._timeout)

    async def _refresh(self, client: mcp.Client, seconds: float) -> None:
        try:
            with anyio.fail_after(seconds):
                await self.catalog.refresh(client)
        except Exception as error:
            problem = f"{self._endpoint} keeps its old tools: {cause(error)}"
            log().warning("%r", self._endpoint.error(problem))

    async def _call(self, client: mcp.Client, name: str, arguments: Json) -> Any:
        try:
            result = await client.call_tool(name, arguments)
        except Exception as error:
            problem = cause(error)
            if getattr(error, "code", None) == mcp.types.CONNECTION_CLOSED:
                problem = f"No result from {self._endpoint}: {problem}. The call may have run."
            raise self._endpoint.error(problem) from None
        if _may_change(client):  # the notice of a change can come after the next request has gone
            await self._refresh(client, 2)
        output = output_of(result)
        if result.is_error:
            text = output if isinstance(output, str) else json_text(output, lambda _: "[image]")
            raise self._endpoint.error(text)
        return output


async def _listen(client: mcp.Client, stale: asyncio.Event) -> None:
    """From protocol 2026-07-28 on, changes come only to a client that subscribes."""
    while True:
        try:
            async with client.listen(tools_list_changed=True) as changes:
                stale.set()  # what changed before now is not replayed
                async for _ in changes:
                    stale.set()
        except ListenNotSupportedError:
            return
        except Exception as error:
            log().debug("An MCP subscription was lost: %s", type(error).__name__)
        await anyio.sleep(5)


def _may_change(client: mcp.Client) -> bool:
    return bool((tools := client.server_capabilities.tools) and tools.list_changed)
