import os
import socket

import pytest
from fake_provider import FakeProvider
from hypothesis import settings
from support.agents import HAS_ANALYSIS, Async, Sync, params_for

from stepframe import Agent

# For the tests that import LiteLLM themselves, and for the programs that tests start.
os.environ.update(LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION", HF_HUB_OFFLINE="1")
for name in list(os.environ):
    if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name == "STEPFRAME_MODEL":
        del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
os.environ.update(MPLBACKEND="Agg", NO_PROXY="127.0.0.1,localhost")

collect_ignore = [] if HAS_ANALYSIS else ["analysis"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Refuse, and fail the test on, a look-up of any host but this machine."""
    resolve, refused = socket.getaddrinfo, []

    def guarded(host, *args, **kwargs):
        is_ollamas = 11434 in args[:1]  # the developer's own
        if is_ollamas or host not in (None, "127.0.0.1", b"127.0.0.1", "localhost", "::1"):
            refused.append(host)
            raise socket.gaierror(f"the tests are loopback only: {host!r}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not refused


@pytest.fixture
def server(monkeypatch):
    """A strict provider. It must have refused nothing by the end of the test."""
    with FakeProvider() as provider:
        monkeypatch.setenv("OLLAMA_API_BASE", f"{provider.url}/ollama")  # for LiteLLM's look-ups
        yield provider
        assert not provider.refused


@pytest.fixture
def make(server):
    """`make(route="openai", **setup)` gives an agent that talks to `server`."""

    def build(route="openai", model=None, **setup):
        return Agent(**params_for(server, route, model) | setup)

    return build


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("stepframe._loop.request.FIRST_WAIT", 0.001)


@pytest.fixture(params=[Sync, Async], ids=["sync", "async"])
def via(request):
    """`via.chat(agent, ...)` (a list), `via.iterate`, `via.run` and `via.execute`, both ways."""
    driver = request.param()
    yield driver
    driver.close()
