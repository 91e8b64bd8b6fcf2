"""Usage, the cost in the frame, and the two limits."""

import json

import pytest
from fake_provider import Call, Fail, Raw, Reply
from support.agents import ROUTES

from stepframe import (
    Agent,
    LimitExceeded,
    OpenAICompatible,
    OutputError,
    StepframeError,
    StreamInterrupted,
    ToolCall,
)
from stepframe.testing import ScriptedModel

KEYS = {
    *("prompt_tokens", "completion_tokens", "usd", "cached_tokens"),
    *("reasoning_tokens", "requests", "estimated"),
}
COSTS = ["prompt_tokens", "completion_tokens", "usd"]
PRICES = {"input": 1000, "output": 0}  # so a prompt of 1,000 tokens costs a dollar
PING = Reply(calls=[Call("ping", {})], usage=(1000, 1))
ANSWER = Reply("Done.", usage=(1000, 1))


def ping():
    return "pong"


def frame_adds_up(agent):
    sums = agent.messages[COSTS].sum().to_dict()
    return sums == pytest.approx({key: agent.usage[key] for key in COSTS})


def test_a_new_agent_has_used_nothing():
    assert Agent(model=ScriptedModel()).usage == dict.fromkeys(KEYS, 0)


def test_every_usage_has_the_same_keys_and_its_own_scope(server, make, via):
    steps = []
    server.script(*(Reply("Hm.", [Call("ping", {})] * n, usage=(100, 10)) for n in (3, 0, 0)))
    prices = {"input": 1000, "output": 10_000}
    agent = make("direct", tools=[ping], prices=prices, after_step=lambda s: steps.append(s.usage))
    done, result = via.chat(agent, "One")[-1], via.run(agent, "Two")
    usages = [*steps, done["usage"], result.usage, agent.usage]
    assert all(usage.keys() == KEYS for usage in usages)
    assert [usage["requests"] for usage in usages] == [1, 1, 1, 2, 1, 3]
    assert [usage["usd"] for usage in usages] == pytest.approx([0.2, 0.2, 0.2, 0.4, 0.2, 0.6])
    assert agent.messages.usd.count() == 3 and frame_adds_up(agent)


@pytest.mark.parametrize("route", ROUTES)
def test_the_providers_counts_at_litellms_prices(route, server, make, via):
    counts = {"prompt": 10_000, "completion": 900, "cached": 6000, "reasoning": 500}
    server.script(Reply("Hi.", usage=counts))
    via.run(agent := make(route), "Hi")
    usage = agent.usage
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (10_000, 900)
    assert not usage["estimated"] and frame_adds_up(agent)
    if route in ("openai", "responses", "anthropic", "gemini", "direct"):
        import litellm

        model = server.params("openai" if route == "direct" else route)["model"]
        theirs = litellm.Usage(10_000, 900, prompt_tokens_details={"cached_tokens": 6000})
        expected = litellm.cost_per_token(model.replace("responses/", ""), usage_object=theirs)
        assert usage["usd"] == pytest.approx(sum(expected)) and usage["cached_tokens"] == 6000
        assert usage["reasoning_tokens"] == 500 or route == "anthropic"  # Claude reports none


def test_the_charge_that_a_provider_reports_counts(server, make, via):
    chunk = {
        "choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 5, "completion_tokens": 1, "cost": 0.25},
    }
    server.script(Raw(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"))
    assert via.run(make("direct"), "Hi").usage["usd"] == 0.25


def test_edits_change_neither_the_usage_nor_the_limit(server, make, via):
    server.script(ANSWER)
    via.run(agent := make("direct", prices=PRICES, max_usd=0.5), "Hi")
    before = dict(agent.usage)
    agent.messages.loc[1, "usd"] = 0
    agent.messages = []
    assert agent.usage == before
    with pytest.raises(LimitExceeded):
        via.run(agent, "Again")


def test_an_estimate_is_flagged_for_the_agents_life_but_not_for_later_turns(server, make, via):
    server.script(Reply("word " * 100, usage=None), ANSWER)
    first = via.run(agent := make("direct"), "word " * 200).usage
    assert first["estimated"] and first["usd"] > 0
    assert 150 < first["prompt_tokens"] < 400 and 75 < first["completion_tokens"] < 200
    assert not via.run(agent, "Again").usage["estimated"] and agent.usage["estimated"]


def test_requests_that_gave_no_answer_are_paid_for(server, make, via, no_backoff):
    cut = Reply(calls=[Call("ping", {})], finish="length", usage=(1000, 1))
    server.script(Fail(429, "Slow down"), cut, Reply("one two three four", cut_after=3))
    via.chat(agent := make("direct", tools=[ping], prices=PRICES), "Hi")
    assert agent.usage["usd"] == pytest.approx(1)
    with pytest.raises(StreamInterrupted):
        via.chat(agent, "Again")
    assert agent.usage["usd"] > 1 and agent.usage["estimated"] and frame_adds_up(agent)


def test_an_answer_that_was_left_halfway_is_paid_for(server, make, via):
    server.script(Reply("one two three"), ANSWER)
    next(via.iterate(agent := make("direct", prices=PRICES), "Hi"))
    via.run(agent, "Never mind")
    assert agent.usage["requests"] == 2 and agent.usage["usd"] > 1 and frame_adds_up(agent)


def test_repairs_are_paid_for(server, make, via):
    server.script(ANSWER, ANSWER)
    with pytest.raises(OutputError):
        via.run(agent := make("direct", prices=PRICES, repairs=1), "Hi", json_mode=True)
    assert agent.usage["usd"] == pytest.approx(2) and frame_adds_up(agent)


def test_a_fallback_is_paid_at_its_own_price(server, make, via):
    server.script(Fail(503, "Down"), ANSWER)
    spare = server.params("anthropic") | {"prices": {"input": 3000, "output": 0}}
    via.run(agent := make("direct", prices=PRICES, retries=0, fallback_models=[spare]), "Hi")
    assert agent.usage["usd"] == pytest.approx(3)
    assert "claude" in agent.messages.model.iloc[-1]


# Prices


@pytest.mark.parametrize("name", ["openai/gpt-9", "openai/local", None])
def test_an_unknown_price_is_none_and_cannot_be_capped(name, server, via):
    params = server.params("openai")
    direct = {"model": OpenAICompatible("local", params["api_base"])}
    params = params | {"model": name} if name else direct
    agent = Agent(**params)
    server.script(ANSWER)
    assert via.run(agent, "Hi").usage["usd"] is agent.usage["usd"] is None
    assert agent.messages.usd.isna().all() and agent.usage["prompt_tokens"] == 1000

    with pytest.raises((ValueError, StepframeError), match="prices="):
        via.run(Agent(**params, max_usd=1), "Hi")
    agent.max_usd = 1
    with pytest.raises((ValueError, StepframeError), match="price"):
        via.run(agent, "Again")
    assert len(server.requests) == 1


def test_a_free_model_costs_zero_and_can_be_capped(via):
    agent = Agent(model=ScriptedModel("Hi."), prices={"input": 0, "output": 0}, max_usd=1)
    assert via.run(agent, "Hi").usage["usd"] == 0


@pytest.mark.parametrize(
    "prices",
    [{"input": 1}, {"input": 1, "ouput": 1}, {"input": -1, "output": 1}, (1, 2)]
    + [{"input": wrong, "output": 1} for wrong in ("1", float("nan"))],
)
def test_bad_prices_are_refused_at_once(prices):
    with pytest.raises((TypeError, ValueError), match="prices"):
        Agent(model=ScriptedModel(), prices=prices)


# Limits


def test_max_usd_stops_before_a_request_and_can_be_raised(server, make, via):
    server.script(ANSWER, PING, PING, ANSWER)
    agent = make("direct", tools=[ping], prices=PRICES, max_usd=2.5)
    via.run(agent, "One")
    for message in ("Two", None):
        with pytest.raises(LimitExceeded, match="max_usd"):
            via.run(agent, message)
        assert len(server.requests) == 3
    agent.max_usd = 10
    assert via.run(agent).text == "Done."
    assert [text for _, text in server.requests[3].results] == ["pong", "pong"]
    assert agent.usage["usd"] == pytest.approx(4) and frame_adds_up(agent)


def test_an_answer_that_passes_max_usd_is_still_given(server, make, via):
    server.script(ANSWER)
    assert via.run(make("direct", prices=PRICES, max_usd=0.01), "Hi").text == "Done."


def test_what_was_spent_before_a_load_counts(tmp_path, server, make, via):
    server.script(ANSWER)
    via.run(first := make("direct", prices=PRICES), "Hi")
    first.save(tmp_path / "chat")
    (second := make("direct", prices=PRICES, max_usd=0.5)).load(tmp_path / "chat")
    assert second.usage == first.usage
    with pytest.raises(LimitExceeded):
        via.run(second, "Again")


@pytest.mark.parametrize("wrong", [-1, "5", float("nan")])
def test_max_usd_cannot_be_set_to_nonsense(wrong):
    agent = Agent(model=ScriptedModel(), prices=PRICES, max_usd=1)
    with pytest.raises((TypeError, ValueError), match="max_usd"):
        agent.max_usd = wrong
    assert agent.max_usd == 1


def test_max_steps_counts_steps_and_not_calls_or_retries(server, make, via, no_backoff):
    server.script(Fail(500, "Oops"), Reply(calls=[Call("ping", {})] * 3), ANSWER)
    assert via.run(make("direct", tools=[ping], max_steps=2), "Hi").text == "Done."


def test_max_steps_bounds_repairs_and_calls_of_unknown_tools(via):
    model = ScriptedModel(ToolCall("nothing"), "not JSON", "{}")
    with pytest.raises(LimitExceeded, match="max_steps"):
        via.run(agent := Agent(model=model, max_steps=2), "Hi", json_mode=True)
    assert via.run(agent).output == {}
