"""Prompt caching, against a server that simulates Anthropic's rules and prices."""

import pytest
from fake_provider import CLOUDS, Call, Reply
from support.agents import ROUTES

PREFIX = "Rule of the house. " * 850  # about 4,000 tokens


def lookup(key: str):
    """Look a key up."""
    return f"The value of {key} is " + "x" * 200


def steps(count, calls=1):
    asks = [[Call("lookup", {"key": f"{n}.{m}"}) for m in range(calls)] for n in range(count - 1)]
    return [*(Reply("Looking.", calls=step) for step in asks), "Done."]


def markers(request):
    return request.raw.count(b'"cache_control"')


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-6", "anthropic/claude-sonnet-5-5"])
def test_twenty_steps_cost_three_times_less(server, make, via, model):
    costs = {}
    for caching in (False, True):
        server.reset()
        server.script(*steps(20))
        agent = make(
            "anthropic", model, system_message=PREFIX, tools=[lookup], prompt_caching=caching
        )
        costs[caching] = via.run(agent, "Go.").usage["usd"]
        assert all(bool(markers(request)) == caching for request in server.requests)
    assert costs[False] / costs[True] >= 3


def test_the_cache_is_found_past_a_step_of_many_calls(server, make):
    server.script(*steps(3, calls=15))
    agent = make("anthropic", system_message=PREFIX, tools=[lookup])
    usages = []
    agent.after_step = lambda step: usages.append(step.usage)
    agent.run("Go.")
    assert usages[2]["cached_tokens"] == usages[1]["prompt_tokens"]


def test_a_lone_question_pays_for_no_cache_write(server, make):
    server.script("One.", "Two.")
    agent = make("anthropic", system_message=PREFIX)
    agent.run("First.")
    agent.run("Second.")
    assert [bool(markers(request)) for request in server.requests] == [False, True]


@pytest.mark.parametrize("theirs", [1, 3, 4])
def test_the_users_markers_count_towards_the_four(server, make, theirs):
    part = {"type": "text", "text": PREFIX, "cache_control": {"type": "ephemeral"}}
    agent = make("anthropic", tools=[lookup])
    agent.messages = [{"role": "system", "content": [part] * theirs}]
    server.script(*steps(3))
    agent.run("Go.")
    assert markers(server.requests[-1]) == min(theirs + 2, 4)


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_each_request_starts_with_the_one_before(server, make, route):
    server.script(*steps(4), "Again.")
    agent = make(
        route, system_message="Be brief.", tools=[lookup], prompt_caching=False, citations=True
    )
    agent.run("Go.")
    agent.messages.loc[0, "note"] = "reading and annotating the frame changes nothing"
    agent.run("More.")
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        key = next(key for key in ("messages", "input", "contents") if key in earlier.body)
        assert repr({**later.body, key: later.body[key][: len(earlier.body[key])]}) == repr(
            earlier.body
        )
