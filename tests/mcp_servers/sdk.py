"""A server on the official SDK: stdio, or HTTP on a free loopback port, which it prints."""

import io
import os
import random
import socket
import sys
from typing import Annotated

import anyio
import PIL.Image
import uvicorn
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")
TOKEN = "token-0123456789"
meeting, cancelled = [], []


class Weather(BaseModel):
    city: str
    celsius: int


class Trip(Weather):
    celsius: int = 18


@server.tool()
def forecast(city: str, celsius: int = 18) -> Weather:
    """Tomorrow's weather."""
    return Weather(city=city, celsius=celsius)


@server.tool()
def cities() -> list[str]:
    return ["Oslo", "Lima"]


@server.tool()
def fail() -> str:
    raise ToolError("out of stock")


@server.tool(structured_output=False)
def photo(side: int):
    noise = PIL.Image.frombytes("RGB", (side, side), random.Random(0).randbytes(side * side * 3))
    noise.save(buffer := io.BytesIO(), "png")
    return ["A photo.", Image(data=buffer.getvalue(), format="png")]


@server.tool()
async def meet() -> str:
    """Returns only once a second call is running too."""
    meeting.append(None)
    while len(meeting) % 2:
        await anyio.sleep(0.01)
    return "met"


@server.tool()
async def count(to: int, ctx: Context) -> str:
    for at in range(1, to + 1):
        await ctx.report_progress(at, to, f"At {at}")
    return "counted"


def ask_where() -> Elicit[Trip]:
    return Elicit("Where to?", Trip)


@server.tool()
def book(trip: Annotated[Trip, Resolve(ask_where)]) -> str:
    return f"{trip.city}, {trip.celsius}"


@server.tool()
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await anyio.sleep_forever()
    finally:
        cancelled.append(None)


@server.tool()
def cancellations() -> int:
    return len(cancelled)


@server.tool()
async def add_tool(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await ctx.notify_tools_changed()
    return "added"


@server.tool()
def die() -> str:
    os._exit(1)


def guarded(app):
    async def check(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] != "http" or headers.get(b"authorization") == f"Bearer {TOKEN}".encode():
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})

    return check


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(guarded(server.streamable_http_app()), log_level="critical")
    uvicorn.Server(config).run([listener])
else:
    server.run()
