"""LiteLLM's own stream, which serves other providers and the users of its callbacks and cache."""

import os
import threading
from itertools import islice

import pytest
from fake_provider import Fail, Raw, Reply
from fake_provider.client_side import deltas_before, forecasts, until
from fake_provider.raw import DONE, chunk, stream
from support.agents import joined

from stepframe import (
    AuthError,
    ContextOverflow,
    ModelError,
    RateLimitError,
    StreamInterrupted,
)
from stepframe._models import http
from stepframe._models.litellm import loading

OTHER = "lm_studio/local"  # a provider whose stream we do not read
ROUTES = ("openai", "responses", "anthropic", "gemini", "deepseek")
every_route = pytest.mark.parametrize("route", ROUTES)
CALLBACK_LISTS = (
    *("callbacks", "input_callback", "success_callback", "failure_callback"),
    *("_async_input_callback", "_async_success_callback", "_async_failure_callback"),
)


@pytest.fixture
def litellm(monkeypatch):
    """LiteLLM copies callbacks from list to list, so each test gets lists of its own."""
    module = loading.litellm()
    for name in CALLBACK_LISTS:
        monkeypatch.setattr(module, name, [])
    monkeypatch.setattr(module, "cache", None)
    return module


@pytest.fixture
def log(litellm, monkeypatch):
    """Sets a callback, as a user would, and fails if our own HTTP is used in spite of it."""
    from litellm.integrations.custom_logger import CustomLogger

    class Log(CustomLogger):
        answers, failures = [], []

        def log_success_event(self, kwargs, response_obj, start_time, end_time):
            self.answers.append(response_obj)

        def log_failure_event(self, kwargs, response_obj, start_time, end_time):
            self.failures.append(kwargs["exception"])

        async def async_log_success_event(self, *args, **kwargs):
            self.log_success_event(*args, **kwargs)

        async def async_log_failure_event(self, kwargs, response_obj, start_time, end_time):
            self.log_failure_event(kwargs, response_obj, start_time, end_time)

    litellm.callbacks.append(Log())
    for name in ("stream", "astream"):
        monkeypatch.setattr(http, name, lambda post: pytest.fail("LiteLLM was passed by"))
    return litellm.callbacks[0]


@pytest.mark.parametrize(
    ("route", "model"), [*((route, None) for route in (*ROUTES, "mistral")), ("openai", OTHER)]
)
def test_a_conversation_with_tools_and_reasoning(route, model, log, server, make, via, weather):
    server.script(
        Reply("Checking.", forecasts("Oslo", "Lima"), reasoning="Two cities.", usage=(100, 20)),
        Reply("All sunny.", reasoning="Enough.", usage=(300, 40)),
        Reply("Bye.", usage=(400, 5)),
    )
    agent = make(route, model, tools=[weather.forecast])
    deltas = via.chat(agent, "Weather?")
    assert joined(deltas) == "Checking.All sunny."
    assert joined(deltas, "reasoning") == "Two cities.Enough."
    assert via.run(agent, "Thanks.").text == "Bye."
    assert weather.asked == ["Oslo", "Lima"]
    usage = agent.usage
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (800, 65)
    assert not usage["estimated"]
    owed = {"anthropic": b'"signature"', "gemini": b"thoughtSignature", "deepseek": b"Two cities."}
    owed["responses"] = b'"encrypted_content":'
    sent = server.requests[1].raw
    assert owed.get(route, b"Checking.") in sent and b"c2tpcF90aG91Z2h0" not in sent
    until(lambda: len({answer.id for answer in log.answers}) == 3, via.idle)


def test_another_provider_needs_no_callback(litellm, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo")), "Sunny.")
    assert via.run(make("openai", OTHER, tools=[weather.forecast]), "Oslo?").text == "Sunny."
    assert weather.asked == ["Oslo"]


def test_a_function_as_a_callback_sees_the_answer(litellm, server, make):
    seen = []
    litellm.success_callback.append(lambda call, response, start, end: seen.append(response))
    server.script("Hello there.")
    assert make().run("Hi").text == "Hello there."
    until(lambda: any("Hello there." in str(response) for response in seen))


def test_a_callback_does_not_cost_cohere_its_plan(litellm, server, make, via, weather):
    litellm.success_callback.append(lambda *arguments: None)
    server.script(Reply("Checking.", forecasts("Oslo")), "Sunny.")
    assert joined(via.chat(make("cohere", tools=[weather.forecast]), "Oslo?")) == "Checking.Sunny."


def test_a_callback_sees_a_failure(log, server, make, via):
    server.script(Fail(400, "Not today"))
    with pytest.raises(ModelError):
        via.run(make(), "Hi")
    until(lambda: log.failures, via.idle)
    assert "Not today" in str(log.failures[0])


@pytest.mark.parametrize("route", ["openai", "anthropic"])
def test_a_cache_answers_the_second_time(route, litellm, server, make, via, weather):
    litellm.cache = litellm.Cache()
    server.script(Reply("Checking.", forecasts("Oslo", "Lima")), "All sunny.")
    for _ in range(2):
        deltas = via.chat(make(route, tools=[weather.forecast]), "Weather?")
        assert (joined(deltas), deltas[-1]["reason"]) == ("Checking.All sunny.", "stop")
        until(lambda: len(litellm.cache.cache.cache_dict) >= 2, via.idle)
    assert weather.asked == ["Oslo", "Lima"] * 2
    assert len(server.requests) == 2


@pytest.mark.parametrize("route", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "reply", [Reply("Do not pay", end_after=3), Reply("")], ids=["cut", "empty"]
)
def test_a_cache_does_not_make_a_failure_last(reply, route, litellm, server, make, via):
    litellm.cache = litellm.Cache()
    server.script(reply, "Do not pay twice.")
    agent = make(route, retries=0)
    with pytest.raises(ModelError):
        via.run(agent, "Pay?")
    for _ in range(20):  # LiteLLM writes its cache in the background
        via.idle()
        threading.Event().wait(0.005)
    assert via.run(make(route, retries=0), "Pay?").text == "Do not pay twice."


# How many events of a reply with two calls come before the one that says it is whole.
BEFORE_FINISH = {"responses": 12, "anthropic": 11, "gemini": 2}


@every_route
@pytest.mark.parametrize("fault", ["cut_after", "end_after", "error_after"])
def test_a_broken_reply_runs_no_call(fault, route, log, server, make, via, weather):
    agent, last = make(route, tools=[weather.forecast], retries=0), BEFORE_FINISH.get(route, 7)
    for count in (0, last // 2, last):
        server.script(Reply(calls=forecasts("Oslo", "Lima"), **{fault: count}))
        deltas, _ = deltas_before(ModelError, via.iterate(agent, f"Weather {count}?"))
        assert (deltas, agent.pending, weather.asked) == ([], [], [])
    assert len(server.requests) == 3


@every_route
def test_cut_text_is_kept_as_partial(route, log, server, make, via):
    server.script(Reply("word " * 20, end_after=8))
    agent = make(route)
    deltas, _ = deltas_before(StreamInterrupted, via.iterate(agent, "Hi"))
    row = agent.messages.iloc[-1]
    assert (row.status, row.content) == ("partial", joined(deltas))


@every_route
def test_what_is_no_answer_is_a_failure(route, log, server, make, via):
    agent = make(route, retries=0)
    page = Raw("<html>\n<p>Sign in</p>\n</html>", content_type="text/html")
    for reply in (Raw(""), stream(DONE), page, Reply("")):
        server.script(reply)
        deltas_before(ModelError, via.iterate(agent, "Hi"))


@every_route
def test_a_reply_cut_by_length_runs_no_call(route, log, server, make, via, weather):
    server.script(Reply("Let me", forecasts("Oslo"), finish="length"))
    assert via.chat(make(route, tools=[weather.forecast]), "Weather?")[-1]["reason"] == "length"
    assert weather.asked == []


@pytest.mark.parametrize("route", ["openai", "responses", "anthropic", "gemini"])
def test_a_refusal_is_told_from_an_answer(route, log, server, make, via):
    server.script(Reply(refusal="I will not."))
    deltas = via.chat(make(route, retries=0), "Do it.")
    assert (joined(deltas), deltas[-1]["reason"]) == ("I will not.", "refusal")


@every_route
def test_missing_usage_is_estimated_and_says_so(route, log, server, make, via):
    server.script(Reply("Some words in a row.", usage=None))
    usage = via.run(make(route), "Hello there").usage
    assert usage["estimated"] and usage["completion_tokens"] > 0


@every_route
def test_errors_are_the_same_and_litellm_retries_none(route, log, server, make, via):
    agent = make(route, retries=0)
    errors = [
        (401, "Who are you?", AuthError),
        (429, "Slow down", RateLimitError),
        (400, "This model's maximum context length is 8192 tokens", ContextOverflow),
        (500, "We fell over", ModelError),
    ]
    for status, message, kind in errors:
        server.script(Fail(status, message))
        _, error = deltas_before(ModelError, via.iterate(agent, "Hi"))
        assert (type(error), error.status, error.message) == (kind, status, message)
    assert len(server.requests) == len(errors)


@every_route
def test_a_wait_hint_is_read(route, log, server, make, via):
    server.script(Fail(429, "Come back tomorrow", {"retry-after": 86400}))
    with pytest.raises(RateLimitError):
        via.run(make(route), "Hi")
    assert len(server.requests) == 1


@every_route
def test_pings_are_not_progress(route, log, server, make, via):
    server.script(Reply("Hello", stall_after=1))
    rescue = threading.Timer(5, server.drop_connections)  # so that a failure is not a hang
    rescue.start()
    try:
        with pytest.raises(ModelError, match="timeout"):
            via.run(make(route, retries=0, timeout=0.2), "Hi")
        assert rescue.is_alive()
    finally:
        rescue.cancel()
    until(lambda: not server.open_streams, via.idle, seconds=3)


@every_route
def test_a_turn_that_is_left_closes_its_connection(route, log, server, make, via):
    server.script(Reply("word " * 20, stall_after=12), "Fine.")
    agent = make(route)
    deltas = via.iterate(agent, "Hi")
    assert joined(islice(deltas, 1)) == "word"
    assert via.run(agent, "Never mind.").text == "Fine."
    until(lambda: not server.open_streams, via.idle, seconds=3)


def test_equal_chunks_are_valid_output(log, server, make, via):
    server.script(Reply(chunks=["hello "] * 110))
    assert via.run(make(), "Repeat.").text == "hello " * 110


def test_an_error_as_the_finish_reason_is_a_failure(log, server, make, via):
    server.script(stream(chunk(content="Do"), chunk("error"), DONE))
    server.script(Reply("Do", finish="MALFORMED_FUNCTION_CALL"))
    for route in ("openai", "gemini"):
        with pytest.raises(ModelError):
            via.run(make(route, retries=0), "Hi")


def plain_settings(module):
    kinds = (bool, int, float, str, type(None))
    return {name: value for name, value in vars(module).items() if isinstance(value, kinds)}


@pytest.mark.parametrize("model", [None, OTHER], ids=["ours", "wrapper"])
def test_settings_are_left_as_they_were(model, litellm, server, make, via, monkeypatch):
    monkeypatch.setattr(litellm, "suppress_debug_info", False)
    monkeypatch.delenv("LITELLM_OFFLINE_MODE")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "true")
    settings, environment = plain_settings(litellm), dict(os.environ)
    server.script("One two.", Fail(400, "No"))
    agent = make("openai", model, drop_params=True)
    for _ in via.iterate(agent, "Hi"):  # the user's own code runs between deltas
        assert plain_settings(litellm).items() >= settings.items()
    with pytest.raises(ModelError):
        via.run(agent, "Again")
    assert plain_settings(litellm).items() >= settings.items()
    assert dict(os.environ) == environment
    assert not any(getattr(litellm, name) for name in CALLBACK_LISTS)
