"""A failed request is tried again, then elsewhere; tools and shown text are never repeated."""

import time
from email.utils import formatdate

import pytest
from fake_provider import CLOUDS, Fail, FakeProvider, Raw, Reply
from fake_provider.client_side import Weather, deltas_before, forecasts
from support.agents import ROUTES, joined, of_type, params_for

from stepframe import (
    Agent,
    AuthError,
    ContextOverflow,
    LimitExceeded,
    ModelError,
    RateLimitError,
    StreamInterrupted,
)
from stepframe._loop import effects
from stepframe.testing import ScriptedModel

DOWN = Fail(503, "Down")
PRICES = {"input": 1000.0, "output": 1000.0}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The waits that the loop asked for. None of them is served."""
    asked, sleep = [], effects.Sleep
    monkeypatch.setattr(effects, "Sleep", lambda seconds: asked.append(seconds) or sleep(0))
    return asked


@pytest.fixture
def spare():
    with FakeProvider() as provider:
        yield provider
        assert not provider.refused


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_passing_failures_are_retried_with_the_same_request(route, server, make, via):
    statuses = [408, 409, 429, 500, 502, 503, 529]
    faults = [Reply("Hi", cut_after=0), Reply("Hi", error_after=0), Raw(""), Reply("")]
    server.script(*(Fail(status, "Later") for status in statuses), *faults, "Hello.")
    assert joined(via.chat(make(route, retries=11), "Hi")) == "Hello."
    assert len(server.requests) == 12
    assert len({request.raw for request in server.requests}) == 1


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
@pytest.mark.parametrize(("setup", "requests"), [({}, 3), ({"retries": 0}, 1)])
def test_retries_happen_in_one_place(setup, requests, route, server, make, via, waits):
    server.respond = lambda request: DOWN
    with pytest.raises(ModelError, match="Down"):
        via.run(make(route, **setup), "Hi")
    assert (len(server.requests), len(waits)) == (requests, requests - 1)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 413, 422])
def test_a_fault_in_the_request_is_neither_retried_nor_hidden(status, server, spare, make, via):
    server.script(Fail(status, "No"))
    _, error = deltas_before(
        ModelError, via.iterate(make(fallback_models=[spare.params("anthropic")]), "Hi")
    )
    assert (error.status, len(server.requests), spare.requests) == (status, 1, [])


@pytest.mark.parametrize("route", ["anthropic", "direct"])
def test_a_server_that_is_not_there_is_retried(route, via, waits):
    with FakeProvider() as gone:
        params = params_for(gone, route)
    with pytest.raises(ModelError, match="127.0.0.1"):
        via.run(Agent(**params), "Hi")
    assert len(waits) == 2


def test_a_pooled_connection_that_the_server_closed_costs_no_retry(server, make, via):
    server.script("One.", "Two.")
    agent = make("direct", retries=0)
    via.run(agent, "Hi")
    server.drop_connections()
    via.idle()
    assert via.run(agent, "Again").text == "Two."


def test_a_model_may_think_unseen_for_ten_minutes():
    model = ScriptedModel("Hello.")
    Agent(model=model).run("Hi")
    assert model.requests[0]["timeout"] == 600


def test_a_stall_is_retried(server, make, via):
    server.script(Reply("Hi", stall_after=1), "Hello.")
    assert via.run(make("direct", timeout=0.3), "Hi").text == "Hello."


def test_the_backoff_grows_to_a_cap(server, make, via, waits):
    server.script(*[DOWN] * 9, "Hello.")
    via.run(make("direct", retries=9), "Hi")
    assert 0 < waits[0] < waits[1] < waits[2] < waits[3]
    assert waits[0] <= 1 and max(waits) <= 10


GEMINI_HINT = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "17s"}
HINTS = {
    "seconds": ("anthropic", Fail(429, "Wait", {"Retry-After": 17}), 17),
    "on a 503": ("direct", Fail(503, "Wait", {"retry-after": 17}), 17),
    "none at all": ("direct", Fail(429, "Wait", {"retry-after": 0}), 0),
    "ms first": ("openai", Fail(429, "Wait", {"retry-after-ms": 1500, "retry-after": 9}), 1.5),
    "in words": ("responses", Fail(429, "Please try again in 11.054s. Visit us."), 11.054),
    "in ms": ("openai", Fail(429, "Please try again in 250ms."), 0.25),
    "Azure's words": ("azure", Fail(429, "Please retry after 7 seconds."), 7),
    "in the body": ("gemini", Fail(429, "", body={"error": {"details": [GEMINI_HINT]}}), 17),
}


@pytest.mark.parametrize("hint", HINTS)
def test_the_servers_hint_is_the_wait(hint, server, make, via, waits):
    route, failure, seconds = HINTS[hint]
    server.script(failure, "Hello.")
    via.run(make(route), "Hi")
    assert waits == [seconds]


def test_a_hint_may_be_a_date(server, make, via, waits):
    server.script(
        Fail(429, "Wait", {"retry-after": formatdate(time.time() + 50, usegmt=True)}), "A"
    )
    via.run(make("direct"), "Hi")
    assert 20 < waits[0] <= 50


@pytest.mark.parametrize("hint", ["soon", "-5", "nan", "inf", "", "1 Jan 99999999999 00:00 GMT"])
def test_a_hint_that_makes_no_sense_is_ignored(hint, server, make, via, waits):
    server.script(Fail(429, "Wait", {"retry-after": hint}), "Hello.")
    assert via.run(make("direct"), "Hi").text == "Hello."
    assert 0 <= waits[0] <= 1


@pytest.mark.parametrize(
    "failure",
    [
        Fail(429, "Tomorrow", {"retry-after": 86400}),
        Fail(429, "", body={"error": {"message": "Pay up", "code": "insufficient_quota"}}),
        Fail(402, "No credit"),
    ],
    ids=["a long hint", "no quota", "no credit"],
)
def test_what_waiting_cannot_fix_goes_to_the_fallback(failure, server, spare, make, via, waits):
    server.script(failure)
    spare.script("Hello.")
    assert via.run(make(fallback_models=[spare.params("gemini")]), "Hi").text == "Hello."
    assert waits == []


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_the_request_is_retried_and_never_the_tools(route, server, make, via):
    weather = Weather()
    server.script(Reply(calls=forecasts("Rome"), cut_after=1), Reply(calls=forecasts("Oslo")))
    server.script(*[DOWN] * 4, "Sunny.")
    agent = make(route, tools=[weather.forecast])
    with pytest.raises(ModelError):
        via.run(agent, "Weather?")
    assert via.run(agent).text == "Sunny."
    assert weather.asked == ["Oslo"]
    assert [text for _, text in server.requests[-1].results] == ["Sunny in Oslo"]


def test_reasoning_that_was_shown_is_taken_back_by_a_retry_delta(server, make, via):
    server.script(Reply("Hi", reasoning="One two three", cut_after=3), DOWN, "Hello.")
    kinds = [delta["type"] for delta in via.chat(make("direct"), "Hi")]
    assert kinds == ["reasoning", "reasoning", "retry", "text", "done"]


def test_a_retry_is_not_a_step(server, make, via):
    server.script(DOWN, DOWN, "Hello.")
    deltas = via.chat(make("direct", max_steps=1), "Hi")
    assert {delta["step"] for delta in deltas} == {1} and not of_type(deltas, "retry")


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
@pytest.mark.parametrize("fault", ["cut_after", "end_after", "error_after"])
def test_chat_does_not_repeat_what_it_has_shown(fault, route, server, spare, make, via):
    server.script(Reply("word " * 20, **{fault: 8}), "Whole.")
    agent = make(route, fallback_models=[spare.params("openai")])
    deltas, _ = deltas_before(StreamInterrupted, via.iterate(agent, "Hi"))
    assert len(server.requests) == 1 and not spare.requests
    row = agent.messages.iloc[-1]
    assert (row.status, row.content) == ("partial", joined(deltas)) and row.content
    assert agent.usage["completion_tokens"] > 0
    assert via.chat(agent)[-1]["text"] == "Whole."


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_run_has_shown_nothing_so_it_retries(route, server, make, via):
    server.script(Reply("word " * 20, cut_after=8), "Whole.")
    agent = make(route, prices=PRICES)
    result = via.run(agent, "Hi")
    assert (result.text, result.usage["requests"]) == ("Whole.", 2)
    assert agent.messages.usd.sum() == pytest.approx(agent.usage["usd"])
    server.script("Bye.")
    via.run(agent, "Thanks.")
    assert [text for _, text in server.requests[-1].texts] == ["Hi", "Whole.", "Thanks."]


def test_text_of_an_earlier_step_does_not_stop_a_retry(server, make, via):
    server.script(Reply("Checking.", forecasts("Oslo")), DOWN, "Sunny.")
    assert joined(via.chat(make(tools=[Weather().forecast]), "Oslo?")) == "Checking.Sunny."


def test_retries_cannot_outrun_max_usd(server, make, via):
    server.respond = lambda request: Reply("word " * 20, cut_after=15)
    with pytest.raises(LimitExceeded):
        via.run(make("direct", retries=5, prices=PRICES, max_usd=0.001), "Hi")
    assert len(server.requests) == 1


def test_fallbacks_are_tried_in_order_and_the_next_step_starts_over(server, spare, make, via):
    weather = Weather()
    server.script(DOWN, DOWN, "Sunny.")
    spare.script(DOWN, DOWN, Reply(calls=forecasts("Oslo"), reasoning="Look."))
    fallbacks = [params_for(spare, "direct")["model"], spare.params("gemini")]
    agent = make("anthropic", retries=1, fallback_models=fallbacks, tools=[weather.forecast])
    assert via.run(agent, "Oslo?").text == "Sunny."
    assert [request.route for request in spare.requests] == ["openai", "openai", "gemini"]
    assert list(agent.messages.model.dropna().unique()) == [
        "gemini/gemini-3.5-flash",
        "anthropic/claude-sonnet-5-5",
    ]
    assert weather.asked == ["Oslo"]


def test_when_every_model_fails_the_turn_can_go_on(server, spare, make, via):
    server.script(DOWN, "Hello.")
    spare.script(Fail(429, "Busy"))
    agent = make(retries=0, fallback_models=[spare.params("mistral")])
    with pytest.raises(RateLimitError, match="Busy"):
        via.run(agent, "Hi")
    assert via.run(agent).text == "Hello."


@pytest.mark.parametrize("given_as", ["name", "dict", "model", "the same provider elsewhere"])
def test_a_fallback_inherits_nothing_private(given_as, server, spare, make, via, monkeypatch):
    own = spare.params("anthropic", "anthropic/claude-haiku-4-5")
    monkeypatch.setenv("ANTHROPIC_API_BASE", own["api_base"])
    monkeypatch.setenv("ANTHROPIC_API_KEY", own["api_key"])
    fallback = {
        "name": own["model"],
        "dict": own,
        "model": params_for(spare, "direct")["model"],
        "the same provider elsewhere": spare.params("openai"),
    }[given_as]
    server.script(DOWN)
    spare.script(Reply("Hello.", usage=(10, 10)))
    private = {"api_key": "the-first-key", "extra_headers": {"x-team": "the-first-header"}}
    agent = make(retries=0, fallback_models=[fallback], prices=PRICES, max_tokens=77, **private)
    assert 0 < via.run(agent, "Hi").usage["usd"] < 0.001
    (request,) = spare.requests
    assert "the-first" not in str(request.headers) + request.raw.decode()
    assert request.body["max_tokens"] == 77


def test_a_fallback_at_the_same_provider_shares_its_key_and_address(server, make, via):
    server.script(DOWN, "Hello.")
    via.run(make(retries=0, fallback_models=["openai/gpt-4o"]), "Hi")
    first, second = server.requests
    assert (second.model, second.headers["authorization"]) == (
        "gpt-4o",
        first.headers["authorization"],
    )


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (502, "<html><h1>Bad Gateway</h1></html>", ModelError),
        (500, b"\xff\xfe\x00", ModelError),
        (500, "", ModelError),
        (500, "null", ModelError),
        (400, {"error": None}, ModelError),
        (400, {"error": {"message": ["a", "list"]}}, ModelError),
        (422, {"detail": [{"loc": ["body"], "msg": "Field required"}]}, ModelError),
        (401, {"error": "Unauthorized"}, AuthError),
        (429, [], RateLimitError),
        (429, {"error": {"message": "Too many tokens per minute"}}, RateLimitError),
        (413, "Request Entity Too Large", ContextOverflow),
    ],
)
def test_any_error_body_gives_the_error_of_its_status(status, body, kind, server, make, via):
    server.script(Fail(status, "", body=body))
    _, error = deltas_before(ModelError, via.iterate(make("direct", retries=0), "Hi"))
    assert (type(error), error.status, type(error.message)) == (kind, status, str)
