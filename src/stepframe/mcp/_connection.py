"""One connection to a server, from opening to closing.

The SDK must be opened and closed by one task, innermost first. So each connection lives on a
thread and event loop of its own, and any thread or loop may use it or close it, in any order.
"""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from typing import Any

import anyio
import mcp

from stepframe._content.values import json_text
from stepframe._types.json import Json
from stepframe.mcp._catalog import Catalog
from stepframe.mcp._elicitation import Elicitation, OnElicit
from stepframe.mcp._endpoint import Endpoint, cause
from stepframe.mcp._results import output_of
from stepframe.mcp._session import Session
from stepframe.mcp._tool import Report
from stepframe.mcp._transport import SESSION_ENDED, UNKNOWN_SESSION

RESET = (
    "[The server's session had ended, so a new one was started. The server's state was reset: "
    "anything that earlier calls left in the session is gone.]"
)


class Connection:
    """After `thread.start()`, `ready` is done when the tools are listed, or holds the failure."""

    def __init__(
        self, endpoint: Endpoint, catalog: Catalog, timeout: float, on_elicit: OnElicit | None
    ) -> None:
        self._catalog, self._endpoint, self._timeout = catalog, endpoint, timeout
        self._elicitation = Elicitation(on_elicit) if on_elicit else None
        self.ready: Future[None] = Future()
        self.ready.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it
        self._stopped: Future[None] = Future()
        self._is_open = self._reset_is_untold = False
        self.thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="stepframe-mcp", daemon=True
        )

    def stop(self) -> None:
        self._is_open = False
        self._stopped.cancel()

    async def call(self, name: str, arguments: Json, report: Report) -> Any:
        if not self._is_open:
            raise self._endpoint.error(
                f"The connection to the MCP server {self._endpoint} is lost. The call has not run."
            )
        callers = self._elicitation.callers if self._elicitation else []
        callers.append(caller := asyncio.get_running_loop())
        try:
            work = self._call(name, arguments, report)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
        finally:
            callers.remove(caller)

    # The rest runs on the connection's own loop.

    async def _serve(self) -> None:
        self._loop, self._renewing = asyncio.get_running_loop(), asyncio.Lock()
        failure: Exception = ConnectionError("it was closed before it was ready")
        try:
            async with anyio.create_task_group() as self._tasks:
                stop = self._tasks.cancel_scope.cancel
                asyncio.wrap_future(self._stopped).add_done_callback(lambda _: stop())
                await self._start_session()
                if problem := self._catalog.misspelling():
                    self.ready.set_exception(ValueError(problem))
                    return stop()
                self._is_open = True
                self.ready.set_result(None)
                await anyio.sleep_forever()
        except Exception as error:
            failure = error
        self._is_open = False
        if not self.ready.done():
            self.ready.set_exception(self._endpoint.cannot_open(failure))

    async def _start_session(self) -> None:
        session = Session(self._endpoint, self._catalog, self._timeout, self._elicitation)
        await self._tasks.start(session.run)
        self._session = session

    async def _renew(self, ended: Session) -> None:
        """Calls that find out together share one new session."""
        async with self._renewing:
            if self._session is ended:
                try:
                    await self._start_session()
                except Exception as error:
                    raise ConnectionError(
                        "The server's session has ended, and a new one could not be started: "
                        f"{cause(error)}. The call has not run."
                    ) from None
                self._reset_is_untold = True
                ended.retire()

    async def _call(self, name: str, arguments: Json, report: Report) -> Any:
        first = self._session
        try:
            result = await self._send(name, arguments, report)
            output, failed = output_of(result), result.is_error
        except Exception as error:
            output, failed = self._explain(error), True
        if self._reset_is_untold or self._session is not first:
            self._reset_is_untold = False
            output = f"{RESET}\n\n{output}" if isinstance(output, str) else [RESET, output]
        if failed:
            text = output if isinstance(output, str) else json_text(output, lambda _: "[omitted]")
            raise self._endpoint.error(text)
        return output

    async def _send(self, name: str, arguments: Json, report: Report) -> mcp.types.CallToolResult:
        session = self._session
        try:
            return await session.call(name, arguments, report)
        except mcp.MCPError as error:
            if error.code != SESSION_ENDED and error.message != UNKNOWN_SESSION:
                raise
            await self._renew(session)
            if error.code != SESSION_ENDED:  # only a 404 says that the call has not run
                raise ConnectionError(
                    "The server refused the call, and it was not sent again."
                ) from None
        return await self._session.call(name, arguments, report)

    def _explain(self, error: Exception) -> str:
        if getattr(error, "code", None) == mcp.types.CONNECTION_CLOSED:
            return (
                f"The MCP server {self._endpoint} gave no result: {cause(error)}. "
                "The call may have run."
            )
        return str(error) if isinstance(error, ConnectionError) else cause(error)
