"""Floor: a hand-written loop on LiteLLM's own stream wrapper."""

import litellm
from routes import Route
from workload import MAX_STEPS, OnText, Tool

from drivers._loop import Loop

litellm.telemetry = False


def connect(route: Route) -> Route:
    return route


def build(route: Route, tools: list[Tool]) -> Loop:
    return Loop(route, tools)


def run(agent: Loop, prompt: str, on_text: OnText) -> None:
    agent.ask(prompt)
    for _ in range(MAX_STEPS):
        for chunk in litellm.completion(**agent.request() | agent.route.litellm):
            agent.add_chunk(chunk, on_text)
        if not agent.finish_step():
            return


async def arun(agent: Loop, prompt: str, on_text: OnText) -> None:
    agent.ask(prompt)
    for _ in range(MAX_STEPS):
        stream = await litellm.acompletion(**agent.request() | agent.route.litellm)
        async for chunk in stream:
            agent.add_chunk(chunk, on_text)
        if not agent.finish_step():
            return
