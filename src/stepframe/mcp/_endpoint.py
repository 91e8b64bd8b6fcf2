"""Where a server is, how to reach it, and errors about it that show no secret."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import mcp
from mcp.client.streamable_http import streamable_http_client

from stepframe import StepframeError
from stepframe._models.secrets import redact, secrets_in
from stepframe.mcp._transport import SteadyClient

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
    ) -> None:
        if isinstance(command, str) or bool(command) == bool(url):
            raise TypeError(
                'Give either command=["program", "argument", ...] or url="https://...".'
            )
        if (env or cwd) if url else headers:
            raise TypeError("env and cwd go with command, and headers goes with url.")
        if url and not re.match(r"https?://", url):
            raise ValueError("url must start with http:// or https://.")
        if not all(isinstance(value, str) for value in (env or headers or {}).values()):
            raise TypeError("The values in env and headers must be text. Is a variable unset?")
        self._command, self._env = [os.fspath(part) for part in command or ()], dict(env or {})
        self._url, self._headers = url, dict(headers or {})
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

        self._http = SteadyClient(headers=self._headers, timeout=None)
        return streamable_http_client(
            self._url,
            http_client=await stack.enter_async_context(self._http),
            max_sse_event_size=_MAX_EVENT_BYTES,
        )

    def cannot_open(self, failure: Exception) -> MCPServerError:
        fix = "url and headers" if self._url else "the command and what it wrote to stderr"
        fix = f"{fix}, or raise connect_timeout" if type(failure) is TimeoutError else fix
        status = self._http.status if self._http else ""
        problem = f"Cannot open the MCP server {self}: {cause(failure)}{status}"
        return self.error(f"{problem}. Check {fix}.")

    def error(self, text: str) -> MCPServerError:
        tokens = (value.split()[-1] for value in self._headers.values() if value.strip())
        return MCPServerError(redact(text, [*tokens, *secrets_in(self._env), self._url or ""]))


def cause(error: BaseException) -> str:
    """The error beneath the SDK's groups and wrappers."""
    while inner := getattr(error, "exceptions", None):
        error = inner[0]
    return str(error).rstrip(".") or type(error).__name__
