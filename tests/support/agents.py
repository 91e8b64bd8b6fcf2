"""Driving an agent on any route, sync or async."""

import asyncio
import sys
from functools import partial
from pathlib import Path

from stepframe import OpenAICompatible

HAS_ANALYSIS = sys.version_info >= (3, 11)  # as DuckDB 2 needs
ROOT = Path(__file__).parents[2]
ROUTES = ("openai", "responses", "anthropic", "gemini", "cohere", "mistral", "deepseek", "direct")


def params_for(server, route, model=None):
    if route == "direct":
        params = server.params("openai")
        return {"model": OpenAICompatible("gpt-4o-mini", params["api_base"], params["api_key"])}
    return server.params(route, model=model) if model else server.params(route)


class Sync:
    name = "sync"

    def iterate(self, agent, *args, **kwargs):
        return agent.chat(*args, **kwargs)

    def chat(self, agent, *args, **kwargs):
        return list(self.iterate(agent, *args, **kwargs))

    def run(self, agent, *args, **kwargs):
        return agent.run(*args, **kwargs)

    def execute(self, agent, **hooks):
        return agent.execute_tool_calls(**hooks)

    def idle(self):
        pass

    def close(self):
        pass


class Async(Sync):
    """The async API behind the sync one's face, so that one test covers both."""

    name = "async"

    def __init__(self):
        self.loop = asyncio.new_event_loop()

    def iterate(self, agent, *args, **kwargs):
        return iter(partial(self._next, agent.achat(*args, **kwargs)), None)

    def _next(self, deltas):
        async def step():
            return await anext(deltas, None)

        return self.loop.run_until_complete(step())

    def run(self, agent, *args, **kwargs):
        return self.loop.run_until_complete(agent.arun(*args, **kwargs))

    def execute(self, agent, **hooks):
        return self.loop.run_until_complete(agent.aexecute_tool_calls(**hooks))

    def idle(self):
        self.loop.run_until_complete(asyncio.sleep(0.005))

    def close(self):
        self.idle()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()


def of_type(deltas, kind):
    return [delta for delta in deltas if delta["type"] == kind]


def joined(deltas, kind="text"):
    return "".join(delta["delta"] for delta in of_type(deltas, kind))
