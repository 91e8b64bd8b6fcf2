"""Every route takes what we send: tools, reasoning, schemas, forced calls and the default model."""

import json

import pytest
from fake_provider import CLOUDS, Call, Fail, Reply
from fake_provider.client_side import forecasts
from PIL import Image
from pydantic import BaseModel, Field
from support.agents import ROUTES, joined, of_type

from stepframe import Agent, AuthError, ContextOverflow, ModelError, OutputError, RateLimitError
from stepframe._models import http
from stepframe.schema import Int, Nullable, Str, structured_outputs_gen

MODELS = [(route, None) for route in (*ROUTES, *CLOUDS, "llamacpp")] + [
    ("anthropic", "anthropic/claude-haiku-4-5"),
    ("gemini", "gemini/gemini-2.5-flash"),
    ("deepseek", "deepseek/deepseek-chat"),
    ("bedrock", "bedrock/us.amazon.nova-pro-v1:0"),
    ("ollama", "ollama/qwen3:4b"),
    ("llamacpp", "hosted_vllm/local"),
]
every_model = pytest.mark.parametrize(("route", "model"), MODELS)


@every_model
def test_a_conversation_with_tools_and_reasoning(route, model, server, make, via, weather):
    server.script(
        Reply("Checking.", forecasts("Oslo", "Lima"), reasoning="Two cities.", usage=(100, 20)),
        Reply(calls=[Call("forecast", {})], reasoning="One more.", usage=(200, 30)),
        Reply("All sunny.", reasoning="Enough.", usage=(300, 40)),
        Reply("Bye.", usage=(400, 5)),
    )
    agent = make(route, model, system_message="Be brief.", tools=[weather.forecast])
    deltas = via.chat(agent, "Weather?")
    assert joined(deltas) == "Checking.All sunny."
    assert joined(deltas, "reasoning") == "Two cities.One more.Enough."
    assert [delta["plan"] for delta in of_type(deltas, "tool_call")] == ["Checking.", "", ""]
    assert (deltas[-1]["reason"], deltas[-1]["text"]) == ("stop", "All sunny.")

    assert via.run(agent, "Thanks.").text == "Bye."
    last = server.requests[-1]
    assert (last.system, last.tools) == ("Be brief.", ["forecast"])
    assert [text for _, text in last.texts] == ["Weather?", "Checking.", "All sunny.", "Thanks."]
    assert [text for _, text in last.results] == [f"Sunny in {city}" for city in weather.asked]
    assert weather.asked == ["Oslo", "Lima", "here"]
    usage = agent.usage
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["requests"]) == (1000, 95, 4)
    assert not usage["estimated"]


@pytest.mark.parametrize(
    ("route", "key"),
    [
        ("anthropic", "signature"),
        ("gemini", "thoughtSignature"),
        ("responses", "encrypted_content"),
        ("deepseek", "reasoning_content"),
    ],
)
def test_reasoning_goes_back_after_the_frame_was_filtered(route, key, server, make, via, weather):
    server.script(*(Reply(calls=forecasts(c), reasoning=f"Try {c}.") for c in "AB"), "Done.")
    agent = make(route, tools=[weather.forecast])
    via.chat(agent, "Weather?", execute_tools=False)
    for _ in range(2):
        via.execute(agent)
        frame = agent.messages
        agent.messages = frame[frame.content != ""].reset_index(drop=True)
        via.chat(agent, execute_tools=False)
    sent = json.dumps(server.requests[-1].body)
    assert sent.count(f'"{key}": "') == 2
    assert "skip_thought" not in sent and "c2tpcF90aG91Z2h0" not in sent  # Gemini's placeholder
    assert route == "gemini" or ("Try A." in sent and "Try B." in sent)


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_a_refusal_is_told_from_an_answer(route, server, make, via):
    if route in ("cohere", "ollama"):
        pytest.skip("its stream has no way to mark a refusal")
    server.script(*[Reply(refusal="I will not.")] * 2, "Fine.")
    agent = make(route)
    deltas = via.chat(agent, "Do it.")
    assert (joined(deltas), deltas[-1]["reason"]) == ("I will not.", "refusal")
    with pytest.raises(OutputError) as raised:
        via.run(agent, "Please.")
    assert raised.value.text == "I will not."
    assert via.run(agent, "Something else.").text == "Fine."


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_missing_usage_is_estimated_and_says_so(route, server, make, via):
    server.script(Reply("Some words in a row.", usage=None))
    usage = via.run(make(route), "Hello there").usage
    assert usage["estimated"] and usage["prompt_tokens"] > 0 and usage["completion_tokens"] > 0


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_errors_are_the_same_for_every_provider(route, server, make, via):
    agent = make(route, retries=0)
    for status, message, kind in [
        (401, "Who are you?", AuthError),
        (403, "Not for you", AuthError),
        (429, "Slow down", RateLimitError),
        (400, "This exceeds the context window", ContextOverflow),
        (404, "No such model", ModelError),
        (500, "We fell over", ModelError),
    ]:
        server.script(Fail(status, message))
        with pytest.raises(ModelError, match=str(status)) as raised:
            via.run(agent, "Hi")
        error = raised.value
        assert (type(error), error.status, error.message) == (kind, status, message)


@every_model
def test_images_from_the_user_and_from_tools(route, model, server, make, via):
    def photo():
        return Image.new("RGB", (8, 8), "red")

    server.mistral_refuses_user_after_tool = True
    server.script(Reply(calls=[Call("photo", {}), Call("photo", {})]), "Red.")
    agent, message = make(route, model, tools=[photo]), ["Like this?", Image.new("RGB", (8, 8))]
    if is_blind := route == "cohere" or model == "deepseek/deepseek-chat":
        with pytest.raises(ValueError, match="cannot see images"):
            via.run(agent, message)
        message = "Take two photos."
    via.run(agent, message)
    assert [len(request.images) for request in server.requests] == ([0, 0] if is_blind else [1, 3])


@every_model
def test_results_that_a_provider_could_mistake(route, model, server, make, via):
    outputs = ["", " ", None, {"$ref": "#/a"}, '{"a": [{"$ref": "b"}]}', [1, 2], '{"a": NaN}']

    def lookup(at: int):
        return outputs[at]

    server.script(Reply("\n", [Call("lookup", {"at": at}) for at in range(len(outputs))]), "Ok.")
    assert via.run(make(route, model, tools=[lookup]), "Go.").text == "Ok."
    assert len(server.requests[-1].results) == len(outputs)


class Place(BaseModel):
    city: str = Field(min_length=2)
    celsius: int = Field(ge=-90, le=60)
    nearby: list["Place"] = []


REPORT = structured_outputs_gen("report", [Str("city"), Nullable(Int("celsius", minimum=-90))])
ANSWER = '{"city": "Oslo", "celsius": 18}'


@every_model
@pytest.mark.parametrize("schema", [REPORT, Place, True], ids=["generated", "recursive", "any"])
def test_structured_output_with_tools(schema, route, model, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo")), "It is warm.", ANSWER)
    deltas = via.chat(make(route, model, tools=[weather.forecast]), "Oslo?", json_mode=schema)
    assert weather.asked == ["Oslo"]
    assert len(of_type(deltas, "retry")) == 1
    assert deltas[-1]["output"].items() >= json.loads(ANSWER).items()
    assert all(request.tools == ["forecast"] for request in server.requests[:2])
    assert (b"celsius" if schema is not True else b"json") in server.requests[0].raw.lower()


@every_model
@pytest.mark.parametrize("schema", [REPORT, Place], ids=["generated", "recursive"])
def test_structured_output_alone(schema, route, model, server, make, via):
    server.script(ANSWER)
    output = via.run(make(route, model), "Oslo?", json_mode=schema).output
    assert output == (Place(city="Oslo", celsius=18) if schema is Place else json.loads(ANSWER))
    assert b"celsius" in server.requests[0].raw and not server.requests[0].tools


def forces(request):
    config = request.body.get("toolConfig") or {}
    choice = config.get("toolChoice") or config.get("functionCallingConfig") or "auto"
    choice = request.body.get("tool_choice") or choice
    return "auto" not in json.dumps(choice).lower()


@every_model
@pytest.mark.parametrize("choice", ["required", "forecast"])
def test_a_forced_tool_holds_for_one_step(choice, route, model, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo"), reasoning="Must."), "Sunny.")
    via.run(make(route, model, tools=[weather.forecast]), "Oslo?", tool_choice=choice)
    first, second = server.requests
    if (
        route in ("deepseek", "ollama") or "claude-sonnet-5-5" in first.model
    ):  # it can only be asked
        assert forces(first) or "Call" in first.texts[-1][1]
    else:
        assert forces(first)
    assert not forces(second) and weather.asked == ["Oslo"]


@pytest.mark.parametrize(
    "thinking",
    [{"reasoning_effort": "low"}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}],
)
def test_claude_is_not_forced_while_it_thinks(thinking, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo"), reasoning="Must."), ANSWER)
    agent = make("anthropic", "anthropic/claude-haiku-4-5", tools=[weather.forecast], **thinking)
    assert via.run(agent, "Oslo?", tool_choice="forecast", json_mode=REPORT).output["celsius"] == 18
    assert all(request.body["thinking"]["type"] == "enabled" for request in server.requests)


@every_model
def test_tool_choice_none_runs_nothing(route, model, server, make, via, weather):
    server.script(Reply(calls=forecasts("Oslo")), "Sorry.")
    via.run(make(route, model, tools=[weather.forecast]), "Oslo?", tool_choice="none")
    assert weather.asked == []
    assert forces(server.requests[0]) or not server.requests[0].tools


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_the_default_model_behind_a_base_url(variable, server, via, weather, monkeypatch):
    monkeypatch.setenv(variable, server.url + "/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "key-from-the-environment")
    server.script(Reply(calls=forecasts("Oslo"), reasoning="Look."), "Sunny.", "Bye.")
    agent = Agent(tools=[weather.forecast])
    assert via.run(agent, "Oslo?").usage["usd"] > 0
    assert via.run(agent, "Thanks.", tools=[]).text == "Bye."
    for request in server.requests[:2]:
        assert (request.path, request.model) == ("/v1/responses", "gpt-6-luna")
        assert request.headers["authorization"] == "Bearer key-from-the-environment"


class Unsent(Exception):
    pass


@pytest.fixture
def unsent(monkeypatch):
    """Stops each request at our transport's door, so that its address can be read."""

    def stop(post):
        raise Unsent(post)

    monkeypatch.setattr(http, "stream", stop)
    monkeypatch.setattr(http, "astream", stop)


def test_the_default_model_with_no_base_url(unsent, via, weather, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-from-the-environment")
    with pytest.raises(Unsent) as raised:
        via.run(Agent(tools=[weather.forecast]), "Oslo?")
    post = raised.value.args[0]
    assert post.url == "https://api.openai.com/v1/responses"
    assert post.headers["authorization"] == "Bearer key-from-the-environment"
    body = json.loads(post.body)
    assert (body["model"], body["stream"]) == ("gpt-6-luna", True)
    assert [tool["name"] for tool in body["tools"]] == ["forecast"]


@pytest.mark.parametrize("model", [None, "anthropic/claude-haiku-4-5", "gemini/gemini-3.5-flash"])
def test_a_missing_key_is_named_before_anything_is_sent(model, unsent, via):
    with pytest.raises(AuthError, match="api_key"):
        via.run(Agent(model=model), "Hi")


def test_a_refused_parameter_names_drop_params(server, make, via):
    with pytest.raises(ModelError, match="drop_params=True"):
        via.run(make("anthropic", presence_penalty=0.5), "Hi")
    assert not server.requests
    server.script("Hello.")
    assert via.run(make("anthropic", presence_penalty=0.5, drop_params=True), "Hi").text == "Hello."


@pytest.mark.parametrize("route", ["anthropic", "responses"])
def test_a_model_that_takes_no_temperature(route, server, make, via):
    with pytest.raises(ModelError, match="drop_params=True"):
        via.run(make(route, temperature=0.2), "Hi")
    server.script("Hello.")
    via.run(make(route, temperature=0.2, drop_params=True), "Hi")
    assert "temperature" not in server.requests[-1].body


def test_a_parameter_that_only_the_server_refuses_names_drop_params(server, make, via):
    server.script(Fail(400, "Unsupported parameter: 'seed' is not supported with this model."))
    with pytest.raises(ModelError, match="drop_params=True"):
        via.run(make(seed=1), "Hi")
