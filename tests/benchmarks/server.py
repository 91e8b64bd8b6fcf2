"""A stateless scripted model on loopback, speaking every protocol in protocols/.

The reply depends only on the script in the first user message and on the number of tool
results in the request. A request with a missing or wrong piece of history gets a 400.
Prints its port on stdout once it listens.
"""

from __future__ import annotations

import asyncio
import json
import socket
from functools import lru_cache, partial
from types import ModuleType

from aiohttp import web
from history import require, validate
from protocols import anthropic, gemini, openai, responses
from protocols.common import Reply, dumps
from script import N_TOOLS, Script, call_id


@lru_cache(maxsize=2048)  # the server shares the machine, so it should do little
def render(protocol: ModuleType, script: Script, turn: int, tools: str) -> list[bytes]:
    numbers = range(turn * script.calls, (turn + 1) * script.calls) if turn < script.steps else ()
    calls = [(call_id(n), f"tool_{n % N_TOOLS}", dumps(script.arguments(n))) for n in numbers]
    reply = Reply(turn, script.tokens(turn), calls, json.loads(tools))
    return [event.encode() for event in protocol.events(reply)]


async def answer(protocol: ModuleType, request: web.Request) -> web.StreamResponse:
    try:
        body = json.loads(await request.read())
        require(body.get("stream") or request.query.get("alt") == "sse", "not a streaming request")
        history = protocol.read(body)
        script = Script.parse(history.prompt)
        turn = validate(script, history)
    except (ValueError, LookupError, TypeError, ConnectionError) as error:
        problem = {"type": "invalid_request_error", "message": repr(error)}
        return web.json_response({"error": problem}, status=400)
    if script.latency_ms:
        await asyncio.sleep(script.latency_ms / 1000)
    tools = dumps(body["tools"]) if protocol is responses else "[]"
    *most, last = render(protocol, script, turn, tools)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    try:
        await response.prepare(request)
        for event in most:
            await response.write(event)
            if script.gap_ms:
                await asyncio.sleep(script.gap_ms / 1000)
        await response.write_eof(last)
    except ConnectionError:
        pass  # the client hung up, as it may after a timeout
    return response


def main() -> None:
    app = web.Application(client_max_size=64 << 20)
    for protocol in (openai, anthropic, responses, gemini):
        app.router.add_post(protocol.PATH, partial(answer, protocol))
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=1024, access_log=None, print=None, shutdown_timeout=1)


if __name__ == "__main__":
    main()
