"""The ASGI app: one POST is one run, which streams until it ends or its client leaves."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ag_ui.core import BaseEvent, RunAgentInput
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepframe._agent import Agent
from stepframe._schemas.pydantic_types import explain
from stepframe._types.logs import log
from stepframe._types.results import ToolCall
from stepframe.ag_ui._input import read_input
from stepframe.ag_ui._run import FAILED, run

MAX_REQUEST_BYTES = 20_000_000
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the events back
]

MakeAgent = Callable[[Request, str], Agent | Awaitable[Agent]]
MayApprove = Callable[[Request, ToolCall, dict[str, Any]], bool | Awaitable[bool]]


def endpoint(
    make_agent: MakeAgent,
    *,
    may_approve: MayApprove | None = None,
    client_tools: Collection[str] = (),
) -> ASGIApp:
    """An ASGI app that speaks AG-UI. Run it as it is, or add it to Starlette or FastAPI.

    Args:
        make_agent: Gets Starlette's request and the thread's id, and gives the stored agent for
            that user and thread. It may be async, and may raise `HTTPException`.
        may_approve: Gets the request, the call, and the arguments that would run. A client's
            approval counts only if it returns True. It may be async. By default none counts.
        client_tools: The names of the tools that a client may add, and then runs by itself.
    """
    if not callable(make_agent) or not (may_approve is None or callable(may_approve)):
        raise TypeError("make_agent and may_approve must be functions.")
    if isinstance(client_tools, str) or not all(isinstance(name, str) for name in client_tools):
        raise TypeError('client_tools must be a list of names, such as ["open_map"].')
    return _Endpoint(make_agent, may_approve, frozenset(client_tools))


@dataclass(eq=False)
class _Endpoint:
    make_agent: MakeAgent
    may_approve: MayApprove | None
    client_tools: frozenset[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            events = await self._start(Request(scope, receive))
        except ClientDisconnect:
            return
        except HTTPException as error:
            refusal = PlainTextResponse(str(error.detail), error.status_code, error.headers)
        except Exception:
            log().exception("An AG-UI run could not start")
            refusal = PlainTextResponse(FAILED, 500)
        else:
            return await _stream(events, receive, send)
        await refusal(scope, receive, send)

    async def _start(self, incoming: Request) -> AsyncGenerator[BaseEvent, None]:
        body = await _read_body(incoming)
        try:
            given = RunAgentInput.model_validate_json(body)
        except ValidationError as error:
            raise HTTPException(400, f"This is not an AG-UI request. {explain(error)}") from None

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        request = Request(incoming.scope, replay)
        agent = await _call(self.make_agent, request, given.thread_id)
        if not isinstance(agent, Agent):
            raise TypeError(f"make_agent must return an Agent, not a {type(agent).__name__}.")
        try:
            taken = await asyncio.to_thread(read_input, agent, given, self.client_tools)
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        may_approve = self.may_approve and partial(_call, self.may_approve, request)
        return run(agent, given, taken, may_approve)


async def _read_body(request: Request) -> bytes:
    if request.method != "POST":
        raise HTTPException(405, "An AG-UI run is a POST.", {"allow": "POST"})
    # A page on another site can post any other type without asking the server first.
    if (
        request.headers.get("content-type", "").partition(";")[0].strip().lower()
        != "application/json"
    ):
        raise HTTPException(415, "The request must be application/json.")
    too_large = HTTPException(413, f"The request is over {MAX_REQUEST_BYTES // 10**6} MB.")
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_REQUEST_BYTES:
            raise too_large
    return bytes(body)


async def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A plain function goes to a thread, since building a stored agent reads the database."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    returned = await asyncio.to_thread(function, *arguments)
    return await returned if inspect.isawaitable(returned) else returned


async def _stream(events: AsyncGenerator[BaseEvent, None], receive: Receive, send: Send) -> None:
    """Starlette's own response cancels at every `await`, which would cut a turn's clean-up."""

    async def write() -> None:
        with suppress(OSError):  # the client has gone
            async with aclosing(events):
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                async for event in events:
                    # The SDK's encoder raises on half of a surrogate pair, which a tool may give.
                    body = f"data: {json.dumps(event.model_dump(by_alias=True))}\n\n".encode()
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body"})

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.create_task(write()), asyncio.create_task(watch())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not tasks[0].cancelled():
        tasks[0].result()
