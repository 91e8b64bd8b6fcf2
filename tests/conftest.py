import asyncio
import os
import socket
from functools import partial

import pytest
from fake_provider import FakeProvider
from hypothesis import settings

from stepframe import Agent, OpenAICompatible

# For the tests that import LiteLLM themselves, and for the programs that tests start.
os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION", HF_HUB_OFFLINE="1")
for name in list(os.environ):
    if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name == "STEPFRAME_MODEL":
        del os.environ[name]
os.environ.update(MPLBACKEND="Agg", NO_PROXY="127.0.0.1,localhost")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROUTES = ("openai", "responses", "anthropic", "gemini", "cohere", "mistral", "deepseek", "direct")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Refuse, and fail the test on, a look-up of any host but this machine."""
    resolve, refused = socket.getaddrinfo, []

    def guarded(host, *args, **kwargs):
        if host not in (None, "127.0.0.1", b"127.0.0.1", "localhost", "::1"):
            refused.append(host)
            raise socket.gaierror(f"the tests are loopback only: {host!r}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not refused


@pytest.fixture
def server():
    """A strict provider. It must have refused nothing by the end of the test."""
    with FakeProvider() as provider:
        yield provider
        assert not provider.refused


def params_for(server, route, model=None):
    if route == "direct":
        params = server.params("openai")
        return {"model": OpenAICompatible("gpt-4o-mini", params["api_base"], params["api_key"])}
    return server.params(route, model=model) if model else server.params(route)


@pytest.fixture
def make(server):
    """`make(route="openai", **setup)` gives an agent that talks to `server`."""

    def build(route="openai", model=None, **setup):
        return Agent(**params_for(server, route, model) | setup)

    return build


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("stepframe._loop.ask.FIRST_WAIT", 0.001)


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


@pytest.fixture(params=[Sync, Async], ids=["sync", "async"])
def via(request):
    """`via.chat(agent, ...)` (a list), `via.iterate`, `via.run` and `via.execute`, both ways."""
    driver = request.param()
    yield driver
    driver.close()


def of_type(deltas, kind):
    return [delta for delta in deltas if delta["type"] == kind]


def joined(deltas, kind="text"):
    return "".join(delta["delta"] for delta in of_type(deltas, kind))
