"""The tools of an MCP server, as ordinary tools.

The SDK must be opened and closed by one task, innermost first. So each connection lives on a
thread and event loop of its own, and any thread or loop may use it or close it, in any order.
"""

from __future__ import annotations

import asyncio
import atexit
import base64
import io
import logging
import math
import os
import re
import sys
import threading
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any
from urllib.parse import urlsplit

import jsonschema
import referencing
from PIL import Image
from pydantic import ValidationError
from referencing.jsonschema import DRAFT202012

from stepframe import StepframeError, Tool, tool
from stepframe._logic.failures import secrets_in
from stepframe._logic.images import upright
from stepframe._logic.plain import json_text
from stepframe._logic.validation import problems, refuse_remote_refs, subschemas
from stepframe._values.jsontext import Json, parse

try:
    import anyio
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client
    from mcp.client.subscriptions import ListenNotSupportedError
    from mcp_types.methods import validate_server_result
except ImportError as error:
    raise ImportError(
        'stepframe.mcp needs the MCP SDK. In the checkout, run: pip install ".[mcp]"'
    ) from error

__all__ = ["MCPServer", "MCPServerError"]

log = logging.getLogger("stepframe")
_Choice = bool | Collection[str] | Callable[[str], bool]
_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "enum", "const", "not")
_MAX_EVENT_BYTES = 64_000_000  # the SDK's 1 MB is less than one screenshot


class MCPServerError(StepframeError):
    """An MCP server could not be opened, or one of its tools failed."""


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
        only: _Choice = True,
        needs_approval: _Choice = False,
        parallel: _Choice = False,
        timeout: float | None = 120,
        connect_timeout: float = 60,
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
        self._choices = {"only": only, "needs_approval": needs_approval, "parallel": parallel}
        for name, given in self._choices.items():
            if not (isinstance(given, bool | list | tuple | set | frozenset) or callable(given)):
                raise TypeError(f"{name} is a bool, a list of tool names, or a function of a name.")
        tool(timeout=timeout)  # checks it
        self._command, self._env = [os.fspath(part) for part in command or ()], dict(env or {})
        self._url, self._headers = url, dict(headers or {})
        self._cwd = os.fspath(cwd) if cwd else None
        self._prefix, self._timeout, self._connect_timeout = prefix, timeout, connect_timeout
        # Arguments, and the rest of a URL, can hold a key.
        self._label = urlsplit(url).netloc.rpartition("@")[2] if url else self._command[0]
        self._thread: threading.Thread | None = None
        self._client: mcp.Client | None = None
        self.skipped: dict[str, str] = {}
        """The tools that are not offered since their schema is faulty, each with the fault."""

    def open(self) -> MCPServer:
        """Connect, where `with` does not fit, as across a notebook's cells. Pair with `close`."""
        ready = self._start()
        try:
            ready.result()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Disconnect, and wait until a server that `command` started has ended."""
        if thread := self._thread:
            self._client = None
            self._stop.cancel()
            thread.join()
            self._thread = None
            atexit.unregister(self.close)

    def __enter__(self) -> MCPServer:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> MCPServer:
        ready = self._start()
        try:
            await asyncio.wrap_future(ready)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stop.cancel()  # at once, since the wait below can be cancelled
        await asyncio.shield(asyncio.to_thread(self.close))

    def current_tools(self) -> list[Tool]:
        """The tools that the server last listed. An agent asks before every request."""
        if self._thread is None:
            raise ValueError(f"The MCP server {self._label} is not open. Use it inside `with`.")
        return list(self._tools)

    def _start(self) -> Future[None]:
        if self._thread:
            raise ValueError(f"The MCP server {self._label} is already open. Agents can share it.")
        ready: Future[None] = Future()
        ready.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it
        self._stop: Future[None] = Future()
        self._tools: list[Tool] = []
        self._listed: Json = {}
        self._malformed: dict[str, str] = {}
        self._status = ""
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(ready)], name="stepframe-mcp", daemon=True
        )
        self._thread.start()
        atexit.register(self.close)
        return ready

    # The rest runs on the connection's own loop, but for `_request`.

    async def _serve(self, ready: Future[None]) -> None:
        self._loop, self._listing = asyncio.get_running_loop(), asyncio.Lock()
        failure: Exception = ConnectionError("it was closed first")
        try:
            with anyio.fail_after(self._connect_timeout) as scope:
                asyncio.wrap_future(self._stop).add_done_callback(lambda _: scope.cancel())
                await self._connect(scope, ready)
        except Exception as error:
            failure = error
        self._client = None
        if not ready.done():
            fix = "url and headers" if self._url else "the command and what it wrote to stderr"
            fix = f"{fix}, or raise connect_timeout" if type(failure) is TimeoutError else fix
            problem = f"Cannot open the MCP server {self._label}: {_cause(failure)}{self._status}"
            ready.set_exception(self._error(f"{problem}. Check {fix}."))

    async def _connect(self, scope: anyio.CancelScope, ready: Future[None]) -> None:
        stale = asyncio.Event()

        async def on_message(message: object) -> None:
            if isinstance(message, mcp.types.ToolListChangedNotification):
                stale.set()

        async def on_response(response: httpx2.Response) -> None:  # the SDK's errors omit it
            self._status = f" (HTTP {response.status_code})" if response.is_error else ""

        async with AsyncExitStack() as stack:
            if self._url:
                http = httpx2.AsyncClient(headers=self._headers, timeout=None)
                http.event_hooks["response"].append(on_response)
                transport = streamable_http_client(
                    self._url,
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=_MAX_EVENT_BYTES,
                    keep_open_on_network_error=True,
                )
            else:
                program, *args = self._command
                process = mcp.StdioServerParameters(
                    command=program, args=args, env=self._env, cwd=self._cwd
                )
                transport = mcp.stdio_client(process, sys.__stderr__)  # type: ignore[arg-type]
            client = mcp.Client(transport, message_handler=on_message, middleware=[self._sift])
            await self._list(await stack.enter_async_context(client))
            for option, given in self._choices.items():
                named = set(given) if isinstance(given, Collection) else set()
                if unknown := named - {*self._listed, *self.skipped}:
                    problem = f"{option} names {sorted(unknown)}, but the server's tools are"
                    return ready.set_exception(ValueError(f"{problem} {list(self._listed)}."))
            self._client, scope.deadline = client, math.inf
            ready.set_result(None)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            if _may_change(client):
                tasks.start_soon(_listen, client, stale)
            while await stale.wait():
                stale.clear()
                await self._relist(client, self._connect_timeout)

    async def _sift(self, message: Any, send: Any) -> Any:
        """The SDK would refuse a whole page of tools for one that is malformed."""
        page = await send(message)
        if message.method != "tools/list":
            return page
        sound, version = [], message.context.protocol_version
        for item in page["tools"]:
            try:
                validate_server_result(message.method, version, {**page, "tools": [item]})
                sound.append(item)
            except ValidationError as error:
                fault = error.errors()[0]
                if fault["loc"][0] != "tools":
                    raise
                place = ".".join(map(str, fault["loc"][2:]))
                self._malformed[str(item.get("name"))] = f"{place}: {fault['msg']}"
        return {**page, "tools": sound}

    async def _list(self, client: mcp.Client) -> None:
        async with self._listing:  # so that an older list never replaces a newer one
            self._malformed = {}
            pages = [await client.list_tools()]
            while cursor := pages[-1].next_cursor:
                if any(page.next_cursor == cursor for page in pages[:-1]):
                    raise ValueError("its list of tools goes round in a circle")
                pages.append(await client.list_tools(cursor=cursor))
            listed = {item.name: item for page in pages for item in page.tools}
            if listed == self._listed and self._malformed.keys() <= self.skipped.keys():
                return
            tools: list[Tool] = []
            skipped = dict(self._malformed)
            for name, item in listed.items():
                chosen = {option: _holds(given, name) for option, given in self._choices.items()}
                if chosen.pop("only"):
                    try:
                        alias = _alias(self._prefix, name, listed)
                        tools.append(_Remote(self, item, alias, timeout=self._timeout, **chosen))
                    except Exception as error:
                        skipped[name] = _cause(error)
            for name in skipped.keys() - self.skipped.keys():
                log.warning("The MCP tool %r is left out: %r", name, skipped[name])
            self._listed, self._tools, self.skipped = listed, tools, skipped

    async def _relist(self, client: mcp.Client, seconds: float) -> None:
        try:
            with anyio.fail_after(seconds):
                await self._list(client)
        except Exception as error:
            log.warning("%r", self._error(f"{self._label} keeps its old tools: {_cause(error)}"))

    async def _call(self, client: mcp.Client, name: str, arguments: Json) -> Any:
        try:
            result = await client.call_tool(name, arguments)
        except mcp.ConnectionClosedError:
            raise self._error(
                f"The connection to the MCP server {self._label} is lost. The call may have run."
            ) from None
        except Exception as error:
            raise self._error(_cause(error)) from None
        if _may_change(client):  # the notice of a change can come after the next request has gone
            await self._relist(client, 2)
        output = _output(result)
        if result.is_error:
            text = output if isinstance(output, str) else json_text(output, lambda _: "[image]")
            raise self._error(text)
        return output

    async def _request(self, name: str, arguments: Json) -> Any:
        if (client := self._client) is None:
            raise self._error(f"The MCP server {self._label} is closed. The call has not run.")
        work = self._call(client, name, arguments)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def _error(self, text: str) -> MCPServerError:
        tokens = (value.split()[-1] for value in self._headers.values() if value.strip())
        for secret in (*tokens, *secrets_in(self._env), self._url or ""):
            text = text.replace(secret, "[hidden]") if len(secret) >= 8 else text
        return MCPServerError(text)


class _Remote(Tool):
    """One tool of a server. `definition` is the SDK's, with the server's name and annotations."""

    def __init__(self, server: MCPServer, definition: Any, alias: str, **options: Any) -> None:
        async def main(**arguments: Any) -> Any:
            if problem := problems(arguments, definition.input_schema):  # the root's rules too
                raise ValueError(f"invalid arguments for {alias}: {problem}")
            return await server._request(definition.name, arguments)

        self.parent, self.definition, self.main = server, definition, tool(**options)(main)
        described = {"name": alias, "description": definition.description}
        self._function = {**described, "parameters": _parameters(definition.input_schema)}

    def tool_def(self) -> Json:
        return {"type": "function", "function": self._function}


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
            log.debug("An MCP subscription was lost: %s", type(error).__name__)
        await anyio.sleep(5)


def _may_change(client: mcp.Client) -> bool:
    return bool((tools := client.server_capabilities.tools) and tools.list_changed)


def _holds(choice: _Choice, name: str) -> bool:
    if isinstance(choice, bool):
        return choice
    return bool(choice(name)) if callable(choice) else name in choice


def _alias(prefix: str, name: str, names: Collection[str]) -> str:
    """A name that every provider takes. One that had to change gives way in a clash."""

    def safe(name: str) -> str:
        return re.sub(r"[^\w-]|^(?=[\d-]|$)", "_", prefix + name, flags=re.ASCII)

    alias = safe(name)
    clashes = alias != prefix + name and sum(safe(other) == alias for other in names) > 1
    return f"{alias[:55]}_{zlib.crc32(name.encode()):08x}" if clashes or len(alias) > 64 else alias


def _parameters(schema: Json) -> Json:
    """The schema as providers take it. Raises for one that would break a request or a check."""
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    draft.check_schema(schema)
    refuse_remote_refs(schema, "It")
    sent = {key: value for key, value in schema.items() if key not in _REFUSED_AT_ROOT}
    sent = {"required": [], **sent, "properties": dict(schema.get("properties", {}))}
    for branch in (branch for key in _REFUSED_AT_ROOT[:3] for branch in schema.get(key, ())):
        if "$ref" in branch:
            branch = _resolver(schema).lookup(branch["$ref"]).contents
        for name, field in branch.get("properties", {}).items():
            known = sent["properties"].setdefault(name, field)
            if known != field and name not in schema.get("properties", ()):
                sent["properties"][name] = {"anyOf": [known, field]}
    for whole in (schema, sent):
        for node, _ in subschemas(whole):
            _resolver(whole).lookup(node.get("$ref", "#"))
    return sent


def _resolver(schema: Json) -> Any:
    return referencing.Registry().resolver_with_root(DRAFT202012.create_resource(schema))


def _output(result: mcp.types.CallToolResult) -> Any:
    """The structured content, and each block that does not merely repeat it."""
    parts = [_block(block) for block in result.content]
    if (data := result.structured_content) is not None:
        # Python servers wrap a value that is no object, and give a list one block an item.
        inner = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
        same = [data, inner, *(inner if isinstance(inner, list) else ())]
        parts = [data, *(part for part in parts if not _repeats(part, same))]
    if len(parts) == 1:
        return parts[0]
    return "\n\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _repeats(part: Any, values: list[Any]) -> bool:
    with suppress(ValueError):
        return isinstance(part, str) and (part in values or parse(part) in values)
    return False


def _block(block: Any) -> Any:
    if block.type == "text":
        return block.text
    fields = getattr(block, "resource", block).model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude={"meta", "annotations"}
    )
    if encoded := fields.pop("data", None) or fields.pop("blob", None):
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            # Only these, since Pillow reads some other formats by running a program.
            source = io.BytesIO(base64.b64decode(encoded))
            return upright(Image.open(source, formats=["PNG", "JPEG", "GIF", "WEBP"]))
        fields["note"] = "This content cannot be shown."
    return fields


def _cause(error: BaseException) -> str:
    """The error beneath the SDK's groups and wrappers."""
    while inner := getattr(error, "exceptions", None):
        error = inner[0]
    if isinstance(error, mcp.ConnectionClosedError):
        error = error.__cause__ or error
    text = error.message if isinstance(error, jsonschema.SchemaError) else str(error)
    return text.rstrip(".") or type(error).__name__
