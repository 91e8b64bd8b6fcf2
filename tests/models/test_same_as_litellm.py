"""We send what plain `litellm.completion` sends, on every route, but for the differences listed."""

import json

import pytest
from fake_provider import Fail, Reply
from fake_provider.client_side import forecasts
from PIL import Image

from stepframe import Agent, LiteLLMModel, ModelError, Profile
from stepframe._models.litellm import loading
from stepframe._models.providers import registry
from stepframe.schema import Str, structured_outputs_gen

OWN_SERVERS = {"anthropic", "gemini", "cohere", "cohere_chat", "azure", "azure_ai", "bedrock"}
OWN_SERVERS |= {"openai", "vertex_ai", "vertex_ai_beta", "ollama", "ollama_chat"}
MODELS = [
    *(("openai", f"{name}/some-model") for name in sorted(registry.ROUTES.keys() - OWN_SERVERS)),
    *((route, None) for route in ("openai", "responses", "anthropic", "gemini", "cohere", "azure")),
    *((route, None) for route in ("vertex", "vertex-claude", "bedrock", "ollama")),
    ("azure-responses", "azure/responses/gpt-6-luna"),
    ("cohere", "cohere/command-a-03-2025"),
    ("openai", "azure_ai/some-model"),
    ("anthropic", "azure_ai/claude-sonnet-5-5"),
    ("vertex", "vertex_ai_beta/gemini-3.5-flash"),
    ("bedrock", "bedrock/us.amazon.nova-pro-v1:0"),
]
OF_THE_CLIENT = (
    "x-stainless",
    "user-agent",
    "accept",
    "connection",
    "content-length",
    "x-amz-date",
)


def deliberate_differences(route, request):
    """Make them in LiteLLM's request. Three more have tests of their own, and do not arise here:

    a reply's own blocks take the place of its translation, Gemini gets a schema that OpenAPI cannot
    hold as `parametersJsonSchema`, and tools in `extra_body` are added to the agent's.
    """
    body = request.body
    if "responses" in route:
        body.update(store=False, include=["reasoning.encrypted_content"])
        body["tools"][0]["strict"] = False
    if route == "ollama":
        request.headers["content-type"] = "application/json"
        body.update(truncate=False, shift=False)
        body["messages"][3]["tool_name"] = "forecast"


class Spy:
    def __init__(self, name):
        self.name, self.inner = name, LiteLLMModel(name)

    def profile(self, options):
        return Profile.of(self.inner, options)

    def stream(self, request):
        self.request = json.loads(json.dumps({k: v for k, v in request.items() if not callable(v)}))
        return self.inner.stream(request)


def essence(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers = {name: value for name, value in headers.items() if not name.startswith(OF_THE_CLIENT)}
    if "Signature=" in headers.get("authorization", ""):  # the server's own rules check it
        headers["authorization"] = headers["authorization"].partition("/")[0]
    return request.path, headers, request.body


def compare(route, model, server, weather, **options):
    params = server.params(route, model)
    spy = Spy(params.pop("model"))
    call = {"name": "forecast", "arguments": '{"city": "Oslo"}'}
    server.strict = False  # this compares two clients; the rules have tests of their own
    server.respond = lambda request: Fail(400, "Seen.")
    agent = Agent(model=spy, tools=[weather.forecast], drop_params=True, **params | options)
    agent.messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Blåbær?"},
        {"role": "assistant", "tool_calls": [{"id": "abcdefghi", "function": call}]},
        {"role": "tool", "tool_call_id": "abcdefghi", "content": "Sunny."},
    ]
    with pytest.raises(ModelError, match="Seen"):
        agent.run(
            "And here?"
            if route == "cohere" or model == "deepseek/some-model"
            else ["And here?", Image.new("RGB", (4, 4))],
            json_mode=structured_outputs_gen("report", [Str("city")]),
            stop_words=["END"],
            options={"max_tokens": 50, "extra_headers": {"x-team": "blue"}},
        )
    streaming = {"stream": True, "stream_options": {"include_usage": True}, "max_retries": 0}
    with loading.quiet(), pytest.raises(Exception, match="Seen"):
        list(loading.litellm().completion(spy.name, **spy.request, **streaming))
    ours, theirs = server.requests
    deliberate_differences(route, theirs)
    assert essence(ours) == essence(theirs)
    return ours


@pytest.mark.parametrize(("route", "model"), MODELS)
def test_the_request_is_litellms(route, model, either_stream, server, weather, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-that-is-for-openai-alone")
    compare(route, model, server, weather, extra_body={"our_flag": 1}, **either_stream)


def test_every_route_is_compared(server):
    names = {server.params(route, model)["model"].partition("/")[0] for route, model in MODELS}
    assert registry.ROUTES.keys() - names == {"ollama"}  # which we send as ollama_chat


@pytest.mark.parametrize(
    ("options", "environment"),
    [
        ({"api_version": "2024-10-21"}, {}),
        ({"api_version": "v1"}, {}),
        ({"api_key": None}, {"AZURE_API_KEY": "from-the-environment"}),
        ({"api_key": None}, {"AZURE_OPENAI_AD_TOKEN": "a-token-from-entra"}),
        ({"api_key": None, "azure_ad_token": "a-token-from-entra"}, {}),
        ({}, {"AZURE_API_VERSION": "2025-01-01-preview"}),
    ],
)
def test_azures_ways_to_sign_in(options, environment, either_stream, server, weather, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    compare("azure", None, server, weather, **options, **either_stream)


def test_the_openai_sdks_variables(either_stream, server, make, weather, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-One: 1\nX-Two: a:b")
    compare("openai", None, server, weather, **either_stream)
    server.script("Hello.")
    make("responses", **either_stream).run("Hi")  # on which LiteLLM itself would leave them out
    for request in (server.requests[0], server.requests[-1]):
        sent = [request.headers[name] for name in ("openai-organization", "x-one", "x-two")]
        assert sent == ["org-1", "1", "a:b"]


@pytest.mark.parametrize("route", ["openai", "responses", "anthropic", "cohere", "bedrock"])
def test_a_mock_response_sends_nothing(route, server, make, via):
    assert via.run(make(route, mock_response="Mocked words."), "Hi").text == "Mocked words."
    assert not server.requests


def test_a_mock_tool_call_runs(server, make, weather):
    call = {"name": "forecast", "arguments": '{"city": "Oslo"}'}
    mock = {"mock_tool_calls": [{"id": "a", "type": "function", "function": call}]}
    agent = make(tools=[weather.forecast], **mock)
    agent.run("Oslo?", execute_tools=False)
    assert [call.arguments for call in agent.pending] == [{"city": "Oslo"}]


@pytest.mark.parametrize(("route", "model"), [("openai", "openai/priced-here"), ("direct", None)])
def test_prices_given_as_litellms_options(route, model, server, make):
    server.script(Reply("Hello.", usage=(10, 5)))
    agent = make(route, model, input_cost_per_token=1, output_cost_per_token=2, max_usd=100)
    assert agent.run("Hi").usage["usd"] == 20
    assert b"cost" not in server.requests[0].raw


@pytest.mark.parametrize("row", [{}, {"litellm_provider": "openai", "mode": "chat"}])
def test_a_registered_model_has_its_price(row, server, make):
    name = f"registered-{len(row)}"
    rates = {"input_cost_per_token": 1, "output_cost_per_token": 2}
    loading.litellm().register_model({name: rates | row})
    server.script(Reply("Hello.", usage=(10, 5)))
    assert make("openai", f"openai/{name}").run("Hi").usage["usd"] == 20


@pytest.mark.parametrize(
    ("route", "extra"),
    [
        ("responses", {"type": "web_search"}),
        ("anthropic", {"type": "web_search_20250305", "name": "web_search"}),
        ("gemini", {"googleSearch": {}}),
        ("openai", {"type": "function", "function": {"name": "theirs"}}),
        ("direct", {"type": "function", "function": {"name": "theirs"}}),
    ],
)
def test_tools_in_extra_body_join_the_agents(route, extra, either_stream, server, make, weather):
    server.script(Reply(calls=forecasts("Oslo")), "Sunny.")
    options = {} if route == "direct" else either_stream
    make(route, tools=[weather.forecast], extra_body={"tools": [extra]}, **options).run("Oslo?")
    for request in server.requests:
        assert (request.tools[0], request.body["tools"][1:]) == ("forecast", [extra])
