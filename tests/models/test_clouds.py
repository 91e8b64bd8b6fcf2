"""What is particular to Azure, Bedrock, Vertex AI, Ollama and Claude behind a relay."""

import pytest
from fake_provider import CLOUDS, Fail, Raw, Reply
from fake_provider.client_side import forecasts
from fake_provider.protocols.bedrock import CONTENT_TYPE, frame

from stepframe import Agent, ContextOverflow, ModelError, OpenAICompatible, RateLimitError
from stepframe._models.litellm import wrapper

ARN = "arn:aws:bedrock:us-east-1:123456789012:"
CLAUDE = "us.anthropic.claude-sonnet-5-5"


@pytest.mark.parametrize("route", CLOUDS)
def test_we_read_the_stream_ourselves(route, server, make, via, weather, monkeypatch):
    monkeypatch.delattr(wrapper, "_Reader")
    server.script(Reply(calls=forecasts("Oslo")), "Sunny.")
    usage = via.run(make(route, tools=[weather.forecast]), "Oslo?").usage
    assert route == "ollama" or usage["usd"] > 0


def test_claude_on_bedrock_may_write_as_much_as_it_can(server, make):
    server.script("One.", "Two.")
    make("bedrock").run("Hi")
    make("bedrock", max_tokens=77).run("Hi")
    limits = [request.body["inferenceConfig"]["maxTokens"] for request in server.requests]
    assert limits == [128_000, 77]


@pytest.mark.parametrize("route", ["bedrock", "ollama"])
def test_tools_can_be_forbidden_after_they_were_used(route, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo"), reasoning="Look."), "Sunny.", "No more.")
    agent = make(route, tools=[weather.forecast])
    via.run(agent, "Oslo?")
    assert via.run(agent, "Lima?", tool_choice="none").text == "No more."
    assert "forecast" not in server.requests[-1].tools


def exception(kind, message):
    return Raw(frame(kind, {"message": message}, "exception"), content_type=CONTENT_TYPE)


def test_bedrocks_exceptions(server, make, via, no_backoff):
    server.script(exception("modelStreamErrorException", "Oops"), Fail(424, "Oops"), "Hello.")
    assert via.run(make("bedrock"), "Hi").text == "Hello."
    for kind, message, expected in [
        (
            "throttlingException",
            "Too many tokens, please wait before trying again.",
            RateLimitError,
        ),
        ("validationException", "Input is too long for requested model.", ContextOverflow),
    ]:
        server.script(exception(kind, message))
        with pytest.raises(expected):
            via.run(make("bedrock", retries=0), "Hi")


def test_a_damaged_bedrock_frame_is_a_failure(server, make):
    whole = frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Do not pay"}})
    server.script(Raw(whole.replace(b"not", b"now"), content_type=CONTENT_TYPE))
    with pytest.raises(ModelError, match="event stream"):
        make("bedrock", retries=0).run("Pay?")


def test_bedrock_with_an_api_key(server, weather):
    server.script(Reply("A", forecasts("Oslo", "Lima"), "Hmm.", interleaved=True), "Sunny.")
    params = {k: v for k, v in server.params("bedrock").items() if "access_key" not in k}
    Agent(tools=[weather.forecast], api_key="a-bedrock-key", **params).run("Weather?")
    assert server.requests[1].headers["authorization"] == "Bearer a-bedrock-key"


@pytest.mark.parametrize(
    ("route", "model", "options"),
    [
        ("bedrock", None, {}),
        ("vertex-claude", None, {}),
        ("bedrock", f"bedrock/converse/{ARN}inference-profile/{CLAUDE}", {}),
        ("bedrock", f"bedrock/{ARN}application-inference-profile/a1b2", {"base_model": CLAUDE}),
        ("openai", "openrouter/anthropic/claude-haiku-4.5", {}),
        ("openai", "litellm_proxy/claude-haiku-4-5", {}),
        ("openai", "litellm_proxy/smart", {"base_model": "claude-haiku-4-5"}),
        ("direct", "anthropic/claude-haiku-4.5", {}),
    ],
)
def test_claude_is_cached_wherever_it_is(route, model, options, server, make, weather):
    if route == "direct":
        agent = Agent("Be brief.", OpenAICompatible(model, server.url + "/v1"))
    else:
        agent = make(route, model, system_message="Be brief.", **options)
    server.script(Reply(calls=forecasts("Oslo")), "Sunny.")
    agent.run("Oslo?", tools=[weather.forecast])
    last = server.requests[1].raw
    assert last.count(b'"cache_control"') + last.count(b'"cachePoint"') == 3


def test_ollama_is_told_not_to_cut_a_long_history(server, make, via):
    server.script(Fail(400, "the input length exceeds the context length"), "Fine.")
    with pytest.raises(ContextOverflow, match="num_ctx"):
        via.run(make("ollama"), "word " * 5000)
    assert (server.requests[0].body["truncate"], server.requests[0].body["shift"]) == (False, False)
    via.run(make("ollama", num_ctx=32768), "word " * 5000)
    assert server.requests[1].body["options"]["num_ctx"] == 32768


def test_ollama_is_told_which_tool_a_result_is_from(server, make, weather):
    server.script(Reply(calls=forecasts("Oslo")), "Sunny.")
    make("ollama", tools=[weather.forecast]).run("Oslo?")
    assert server.requests[1].body["messages"][-1]["tool_name"] == "forecast"
