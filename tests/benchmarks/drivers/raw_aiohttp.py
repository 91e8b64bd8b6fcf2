"""Floor: a hand-written loop on aiohttp and json."""

from functools import cache

import aiohttp
from routes import API_KEY, Route
from workload import MAX_STEPS, OnText, Tool

from drivers._loop import Loop


@cache  # not in connect: a session needs a running loop
def session() -> aiohttp.ClientSession:
    headers = {"Authorization": f"Bearer {API_KEY}"}
    return aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))


def connect(route: Route) -> Route:
    return route


def build(route: Route, tools: list[Tool]) -> Loop:
    return Loop(route, tools)


async def arun(agent: Loop, prompt: str, on_text: OnText) -> None:
    url = f"{agent.route.url}/chat/completions"
    agent.ask(prompt)
    for _ in range(MAX_STEPS):
        async with session().post(url, json=agent.request()) as reply:
            reply.raise_for_status()
            async for line in reply.content:
                agent.add_line(line, on_text)
        if not agent.finish_step():
            return
