"""Floor: a hand-written loop on urllib3 and json."""

import urllib3
from routes import API_KEY, Route
from workload import MAX_STEPS, OnText, Tool

from drivers._loop import Loop

pool = urllib3.PoolManager(maxsize=256, headers={"Authorization": f"Bearer {API_KEY}"})


def connect(route: Route) -> Route:
    return route


def build(route: Route, tools: list[Tool]) -> Loop:
    return Loop(route, tools)


def run(agent: Loop, prompt: str, on_text: OnText) -> None:
    url = f"{agent.route.url}/chat/completions"
    agent.ask(prompt)
    for _ in range(MAX_STEPS):
        reply = pool.request("POST", url, json=agent.request(), preload_content=False)
        if reply.status != 200:
            raise RuntimeError(reply.data)
        rest = b""
        while data := reply.read1(65536):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                agent.add_line(line, on_text)
        reply.release_conn()
        if not agent.finish_step():
            return
