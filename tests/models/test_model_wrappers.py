"""All that the loop asks of a model is in the `Model` protocol, so a wrapper loses nothing."""

from types import SimpleNamespace

import pytest
from fake_provider import Reply
from fake_provider.client_side import Weather, forecasts
from fake_provider.raw import stream

from stepframe import Agent, LiteLLMModel, ModelError, OpenAICompatible, Profile
from stepframe.testing import ScriptedModel

KEY = "Zq81-private-0123456789"


class Wrapper:
    __slots__ = ("inner", "name")

    def __init__(self, inner):
        self.inner, self.name = inner, inner.name

    def stream(self, request):
        return self.inner.stream(request)

    def astream(self, request):
        return self.inner.astream(request)

    def profile(self, options):
        return Profile.of(self.inner, options)


def test_a_wrapper_keeps_prices_cache_markers_and_reasoning(server, via):
    params, costs = server.params("anthropic"), []
    for model in (params["model"], Wrapper(LiteLLMModel(params["model"]))):
        server.script(Reply(calls=forecasts("Oslo"), reasoning="Look.", usage=(100, 20)))
        server.script(Reply("Sunny.", usage=(200, 5)))
        agent = Agent(tools=[Weather().forecast], **params | {"model": model})
        costs.append(via.run(agent, "Oslo?").usage["usd"])
        assert b'"cache_control"' in server.requests[-1].raw
        assert server.requests[-1].body["messages"][1]["content"][0]["thinking"] == "Look."
    assert costs[0] == costs[1] > 0


@pytest.mark.parametrize("model", ["openai/gpt-4o-mini", "lm_studio/local", None])
def test_a_wrapped_model_hides_its_own_key_inside_a_stream(model, server, via, monkeypatch):
    base = server.url + "/v1"
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("LM_STUDIO_API_KEY", KEY)
    inner = LiteLLMModel(model) if model else OpenAICompatible("local", base, KEY)
    agent = Agent(model=Wrapper(inner), api_base=base, retries=0)
    error = {"error": {"message": f"The key {KEY} is wrong"}}
    for event in (error, {"choices": [error]}, {"choices": [{"delta": KEY}]}):
        server.script(stream(event))
        with pytest.raises(ModelError) as raised:
            via.run(agent, "Hi")
        assert KEY not in str(raised.value) + raised.value.message


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_a_model_with_one_of_the_two_methods_serves_both_drivers(method, via):
    model = SimpleNamespace(name="half", **{method: getattr(ScriptedModel("Hello."), method)})
    assert via.run(Agent(model=model), "Hi").text == "Hello."
