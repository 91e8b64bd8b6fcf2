"""Where a server is, how to reach it, and errors about it that show no secret."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from stepframe import StepframeError
from stepframe._models.secrets import redact, secrets_in
from stepframe.mcp._transport import SteadyClient

Auth = httpx2.Auth | tuple[str, str] | Callable[[httpx2.Request], httpx2.Request]

_MAX_EVENT_BYTES = 64_000_000  # the SDK's 1 MB is less than one screenshot


class MCPServerError(StepframeError):
    """An MCP server could not be opened, or one of its tools failed."""


class Endpoint:
    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None,
        url: str | None,
        env: Mapping[str, str] | None,
        cwd: str | os.PathLike[str] | None,
        headers: Mapping[str, str] | None,
        auth: Auth | None,
    ) -> None:
        if isinstance(command, str) or bool(command) == bool(url):
            raise TypeError(
                'Give either command=["program", "argument", ...] or url="https://...".'
            )
        if (env or cwd) if url else (headers or auth is not None):
            raise TypeError(
                "Use env and cwd only with command, and headers and auth only with url."
            )
        if not (isinstance(auth, httpx2.Auth | tuple | None) or callable(auth)):
            raise TypeError(  # the HTTP client's own error would quote a token
                "auth must be an httpx2.Auth, such as BrowserAuth(...) or BearerAuth(token) from "
                "mcp.client.oauth, or a (username, password) pair."
            )
        if url and not re.match(r"https?://", url):
            raise ValueError("url must start with http:// or https://.")
        if not all(isinstance(value, str) for value in (env or headers or {}).values()):
            raise TypeError("The values in env and headers must be text. Is a variable unset?")
        self._command, self._env = [os.fspath(part) for part in command or ()], dict(env or {})
        self._url, self._headers, self._auth = url, dict(headers or {}), auth
        self._cwd = os.fspath(cwd) if cwd else None
        self._http: SteadyClient | None = None

    def __str__(self) -> str:
        """Without arguments or the rest of a URL, which can hold a key."""
        return urlsplit(self._url).netloc.rpartition("@")[2] if self._url else self._command[0]

    async def transport(self, stack: AsyncExitStack) -> Any:
        if not self._url:
            program, *args = self._command
            process = mcp.StdioServerParameters(
                command=program, args=args, env=self._env, cwd=self._cwd
            )
            return mcp.stdio_client(process, sys.__stderr__)  # type: ignore[arg-type]

        self._http = SteadyClient(headers=self._headers, auth=self._auth, timeout=None)
        return streamable_http_client(
            self._url,
            http_client=await stack.enter_async_context(self._http),
            max_sse_event_size=_MAX_EVENT_BYTES,
        )

    def cannot_open(self, failure: Exception) -> MCPServerError:
        fix = "url, headers and auth" if self._url else "the command and what it wrote to stderr"
        if type(_innermost(failure)) is TimeoutError:
            fix += ", or raise connect_timeout"
        status = self._http.status if self._http else ""
        problem = f"The MCP server {self} could not be opened: {cause(failure)}{status}"
        return self.error(f"{problem}. Check {fix}.")

    def error(self, text: str) -> MCPServerError:
        sent = [*self._headers.values(), self._http.authorization if self._http else ""]
        tokens = (value.split()[-1] for value in sent if value.strip())
        return MCPServerError(redact(text, [*tokens, *secrets_in(self._env), self._url or ""]))


def cause(error: BaseException) -> str:
    error = _innermost(error)
    unsaid = "it did not answer in time" if type(error) is TimeoutError else type(error).__name__
    return str(error).rstrip(".") or unsaid


def _innermost(error: BaseException) -> BaseException:
    """The error beneath the SDK's groups and wrappers."""
    while inner := getattr(error, "exceptions", None):
        error = inner[0]
    return error
