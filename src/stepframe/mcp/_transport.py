"""Layers under the SDK, so that one network error or one malformed tool does not end a client."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.types import CONNECTION_CLOSED, INVALID_REQUEST

# The reference server, and many modelled on it, send this with a 400 in place of the 404.
UNKNOWN_SESSION = "No valid session ID"
SESSION_ENDED = -1_000_404  # our code for that 404, which not every version of the SDK tells apart


class SteadyClient(httpx2.AsyncClient):
    """Answers a network error with an MCP error, which fails one request and no more."""

    status = ""  # of the last reply, if an error: the SDK's errors omit it
    authorization = ""  # the last that was sent, which `auth` chose and errors must hide

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        self.status = ""
        try:
            response = await super().send(request, **options)
            if response.status_code == 404 and "mcp-session-id" in request.headers:
                await response.aclose()
                return _error_reply(request, 404, SESSION_ENDED, "Session not found")
            if response.status_code == 400 and "mcp-session-id" in request.headers:
                if UNKNOWN_SESSION.encode() in await response.aread():
                    # Its own reply has no id, so the SDK would discard the message.
                    return _error_reply(request, 400, INVALID_REQUEST, UNKNOWN_SESSION)
        except httpx2.RequestError as failure:
            message = str(failure) or type(failure).__name__
            return _error_reply(request, 502, CONNECTION_CLOSED, message)
        self.authorization = response.request.headers.get("authorization", self.authorization)
        self.status = f" (HTTP {response.status_code})" if response.is_error else ""
        return response


def _error_reply(request: httpx2.Request, status: int, code: int, message: str) -> httpx2.Response:
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return httpx2.Response(status, json=body, request=request)


@asynccontextmanager
async def edited(transport: Any, edit: Callable[[Any], None]) -> AsyncIterator[tuple[Any, Any]]:
    """A transport on which `edit` sees each result before the SDK validates it."""
    async with transport as (incoming, outgoing):
        yield _Edited(incoming, edit), outgoing


class _Edited:
    def __init__(self, stream: Any, edit: Callable[[Any], None]) -> None:
        self._stream, self._edit = stream, edit

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for item in self._stream:
            if result := getattr(getattr(item, "message", None), "result", None):
                self._edit(result)
            yield item

    async def __aenter__(self) -> _Edited:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
