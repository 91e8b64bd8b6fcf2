"""No key gets out, nothing is printed, no other host is asked, and no input is too big."""

import json
import logging
import pickle
import traceback
import tracemalloc
from itertools import chain, repeat

import pytest
from fake_provider import CLOUDS, Call, Fail, FakeProvider, Raw, Reply
from fake_provider.client_side import Weather, deltas_before, finish_program, start_program
from fake_provider.raw import DONE, chunk, fragment, stream
from support.agents import ROUTES, joined, of_type, params_for

from stepframe import Agent, ModelError, OpenAICompatible, OutputError, StepframeError, Tool
from stepframe._models import reply
from stepframe._models import sse as events
from stepframe._types.errors import UnknownPrice

KEY = "Zq81-private-0123456789"  # not shaped like any provider's key
WRAPPED = ("openai", "lm_studio/local")
EVERY_WAY = [*((route, None) for route in ROUTES), WRAPPED]
ECHOES = [
    Fail(401, f"The key {KEY} is wrong"),
    Fail(500, "", body=f"<html>Authorization: Bearer {KEY}</html>"),
    stream({"type": "error", "error": {"message": f"The key {KEY} is wrong"}}),
    Raw(f"The key {KEY} is wrong", content_type="text/plain"),
]


def with_key(server, route, model=None, key=KEY, **setup):
    params = server.params("openai" if route == "direct" else route, model) | {"api_key": key}
    if route == "direct":
        params = {"model": OpenAICompatible("gpt-4o-mini", params["api_base"], key)}
    return Agent(**params, retries=0, **setup)


def everything_in(error):
    """What a report of this error could show, also one that ignores `from None`."""
    shown = []
    while error:
        shown += [repr(error), repr(vars(error)), *traceback.format_exception(error)]
        error = error.__cause__ or error.__context__
    return "".join(shown)


@pytest.fixture
def elsewhere():
    """Another host, which must be left alone."""
    with FakeProvider() as other:
        yield other
        assert not other.requests


@pytest.mark.parametrize(("route", "model"), EVERY_WAY)
def test_a_key_that_the_provider_echoes_is_hidden(route, model, server, via, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    agent = with_key(server, route, model, db=tmp_path / "sessions.db", session="a")
    for echo in ECHOES:
        server.script(echo)
        _, error = deltas_before(ModelError, via.iterate(agent, "Hi", options={"user": "ada"}))
        assert KEY not in everything_in(error)
        assert KEY.encode() not in pickle.dumps(error)
    assert KEY in str(server.requests[0].headers) + server.requests[0].path
    agent.save(tmp_path / "saved")
    assert KEY not in repr(agent) + agent.messages.to_json() + caplog.text
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("padding", [0, 255, 265, 275, 285, 1985])
def test_a_key_is_hidden_before_the_message_is_shortened(padding, server, via):
    said = "x" * padding + KEY + "x" * 5000
    agent = with_key(server, "direct")
    for echo in (Fail(401, said), Raw(said), stream({"choices": said})):
        server.script(echo)
        _, error = deltas_before(ModelError, via.iterate(agent, "Hi"))
        assert KEY[:8] not in everything_in(error)


@pytest.mark.parametrize(
    ("route", "model", "variable"),
    [
        ("openai", None, "OPENAI_API_KEY"),
        ("anthropic", None, "ANTHROPIC_API_KEY"),
        ("gemini", None, "GEMINI_API_KEY"),
        ("cohere", None, "COHERE_API_KEY"),
        (*WRAPPED, "LM_STUDIO_API_KEY"),
    ],
)
def test_a_key_from_the_environment_is_hidden(route, model, variable, server, via, monkeypatch):
    monkeypatch.setenv(variable, KEY)
    agent = with_key(server, route, model, None)
    for echo in ECHOES:
        server.script(echo)
        _, error = deltas_before(ModelError, via.iterate(agent, "Hi"))
        assert KEY not in everything_in(error)
    assert KEY in str(server.requests[0].headers) + server.requests[0].path


@pytest.mark.parametrize(("route", "model"), EVERY_WAY)
def test_a_key_that_cannot_be_sent_is_not_shown(route, model, server, via):
    agent = with_key(server, route, model, key=f"{KEY}\n{KEY}")
    _, error = deltas_before(ModelError, via.iterate(agent, "Hi"))
    assert KEY not in everything_in(error)


def test_a_paused_turns_key_is_not_saved(server, make, via, tmp_path):
    server.script(Reply(calls=[Call("forecast", {})]))
    agent = make(tools=[Weather().forecast], db=tmp_path / "sessions.db", session="a")
    options = {"api_key": KEY, "extra_headers": {"x-secret": KEY}}
    assert via.run(agent, "Hi", options=options, execute_tools=False).reason == "paused"
    agent.save(tmp_path / "saved")
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (
            f"401 for url: https://example.com/w?q=Oslo&appid={KEY}",
            "example.com/w?q=[hidden]&appid=",
        ),
        (f"Max retries exceeded with url: /w?appid={KEY} (Caused by DNS)", "(Caused by DNS)"),
        (f"Cannot reach 'postgres://ada:p@{KEY}@db/shop'", "@db/shop'"),
        (f"Bad headers {{'Authorization': 'Bearer {KEY}'}}", "'Authorization': 'Bearer "),
        (f"Authorization: Basic {KEY}", "Basic"),
        (f"401 for url 'https://example.com/w?q=O'Hare&appid={KEY}'", "&appid=[hidden]'"),
        (f"Cannot get /w?q=New York&appid={KEY}", "&appid=[hidden]"),
        (f"Sent to https://example.com/back#access_token={KEY}", "#access_token=[hidden]"),
        (f"Refused Bearer 12|{KEY} twice", "Bearer [hidden] twice"),
        (f"Refused Bearer AAAAAAAAAA%2B{KEY} twice", "Bearer [hidden] twice"),
        (f"401 for url: https://example.com/w?{KEY} again", "example.com/w?[hidden] again"),
        (f"Cannot get /w?q=Oslo&{KEY}==", "/w?q=[hidden]&[hidden]"),
        (f"Cannot reach postgres://ada:{KEY}/x@db/shop", "postgres://[hidden]@db/shop"),
        (f"Cannot reach redis://:a@b/{KEY}@db/0", "redis://[hidden]@db/0"),
        ("No http://db:8000/users/@ada, or colou?r", "http://db:8000/users/@ada, or colou?r"),
        ("Is x=1? The bearer of bad news & co.", "Is x=1? The bearer of bad news & co."),
    ],
)
def test_a_key_in_a_tools_exception_is_hidden(said, kept, server, make, via, tmp_path):
    def fetch():
        raise RuntimeError(said)

    server.script(Reply(calls=[Call("fetch", {})]), "Sorry.")
    agent = make("direct", tools=[fetch], db=tmp_path / "sessions.db", session="a")
    deltas = via.chat(agent, "Go.")
    assert kept in server.requests[1].results[0][1]
    assert KEY not in repr(deltas) + server.requests[1].raw.decode()
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_misplaced_key_is_not_shown():
    for arguments in ({"fallback_models": [{"api_key": KEY}]}, {"options": [("api_key", KEY)]}):
        with pytest.raises((TypeError, ValueError)) as raised:
            Agent(**arguments)
        assert KEY not in str(raised.value)


def test_a_whole_program_prints_nothing_and_asks_no_other_host(server, tmp_path):
    source = """
        import asyncio, json, os, sys

        def watch(event, arguments):
            if event in ("socket.getaddrinfo", "socket.connect"):
                host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
                if host not in ("127.0.0.1", b"127.0.0.1"):
                    print("asked for", host)
                    raise OSError("loopback only")

        sys.addaudithook(watch)
        from stepframe import Agent, ModelError

        def failing():
            raise RuntimeError("This goes to the log alone.")

        for params in json.loads(sys.argv[1]):
            agent = Agent(tools=[failing], retries=0, **params)
            for run in (agent.run, lambda message: asyncio.run(agent.arun(message))):
                assert run("Call it.").text == "Done."
                try:
                    run("Fail.")
                except ModelError:
                    pass
        assert "FROM_DOTENV" not in os.environ
    """
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    models = [params_for(server, *way) for way in EVERY_WAY if way[0] != "direct"]
    for _ in models * 2:
        server.script(Reply(calls=[Call("failing", {})], reasoning="Hmm."))
        server.script(Reply("Done.", usage=None), Fail(400, "No"))
    assert finish_program(start_program(source, json.dumps(models), cwd=tmp_path)) == ""
    assert len(server.requests) == 6 * len(models)


OTHERS = [("openai", f"{name}/some-model") for name in ("azure_ai", "databricks", "litellm_proxy")]


@pytest.mark.parametrize(("route", "model"), [*EVERY_WAY, *OTHERS, *((r, None) for r in CLOUDS)])
def test_a_redirect_is_not_followed(route, model, either_stream, server, elsewhere, make, via):
    server.respond = lambda request: Fail(307, "Moved", {"location": elsewhere.url + request.path})
    with pytest.raises(ModelError):
        via.run(make(route, model, retries=0, **({} if route == "direct" else either_stream)), "Hi")
    assert server.requests


@pytest.mark.parametrize(("route", "model"), [("anthropic", None), WRAPPED])
def test_no_variable_in_a_traceback_holds_a_key(route, model, server, via, monkeypatch):
    monkeypatch.setenv("STRIPE_SECRET_KEY", KEY[::-1])
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("LM_STUDIO_API_KEY", KEY)
    server.script(Fail(400, "No"))
    with pytest.raises(ModelError) as raised:
        via.run(with_key(server, route, model, None), "Hi")
    frames = [frame for frame, _ in traceback.walk_tb(raised.tb)][1:]
    shown = repr([frame.f_locals for frame in frames])
    assert KEY not in shown and KEY[::-1] not in shown
    assert raised.value.__context__ is None


@pytest.mark.parametrize("given_to", ["agent", "turn", "turn's model"])
@pytest.mark.parametrize("fault", ["request", "hook", "side request", "price"])
def test_no_variable_prints_a_key_that_was_passed(fault, given_to, server, via):
    server.script(Fail(400, "No"))
    setup = {
        "hook": {"before_step": lambda step: 1 / 0},
        "side request": {"before_step": lambda step: step.ask(step.messages)},
        "price": {"max_usd": 1},
    }.get(fault, {})
    params, turn = server.params("openai", "openai/unpriced") | {"api_key": KEY}, {}
    if given_to == "turn":
        turn = {"options": {"api_key": params.pop("api_key")}}
    elif given_to == "turn's model":
        turn, params = {"model": params}, server.params("openai")
    with pytest.raises((ModelError, UnknownPrice, ZeroDivisionError)) as raised:
        via.run(Agent(**params, **setup), "Hi", **turn)
    frames = [frame for frame, _ in traceback.walk_tb(raised.tb)]
    ours = [frame for frame in frames if frame.f_globals["__name__"].startswith("stepframe")]
    assert ours and not [frame for frame in ours if KEY in repr(frame.f_locals)]


@pytest.mark.parametrize("route", ["openai", "anthropic", "gemini"])
def test_a_remote_ref_is_never_fetched(route, server, elsewhere, make, via):
    schema = {"type": "object", "properties": {"city": {"$ref": f"{elsewhere.url}/city.json"}}}
    ran = []

    class Remote(Tool):
        def tool_def(self):
            return {"type": "function", "function": {"name": "remote", "parameters": schema}}

        def main(self, city):
            ran.append(city)

    output = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}
    server.strict = False
    server.script(Reply(calls=[Call("remote", {"city": "Oslo"})]))
    server.respond = lambda request: '{"city": "Oslo"}'
    with pytest.raises(StepframeError):
        via.run(make(route, tools=[Remote()]), "Go.", json_mode=output)
    assert ran == []


def refusal_and_peak(agent, via):
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="over") as raised:
            via.run(agent, "Hi")
        return raised.value, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


LIMIT = 200_000
PIECE = "x" * 5000
FLOODS = {
    "one line": (b"data: ", PIECE.encode()),
    "one event of many lines": (b"data: [\n", f'data: "{PIECE}",\n'.encode()),
    "text": (b"", stream(chunk(content=PIECE)).body),
    "reasoning": (b"", stream(chunk(reasoning_content=PIECE)).body),
    "a refusal": (b"", stream(chunk(refusal=PIECE)).body),
    "arguments": (stream(fragment("f", id="a")).body, stream(fragment(None, PIECE)).body),
    "calls": (b"", stream(*(fragment("f", "{}", id=name) for name in "ab")).body * 50),
    "signatures": (b"", stream(chunk(reasoning_details=[{"type": "e", "data": PIECE}])).body),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_an_endless_reply_is_refused_in_bounded_memory(flood, server, make, via, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", LIMIT)
    monkeypatch.setattr(reply, "MAX_REPLY_CHARS", LIMIT)
    head, piece = FLOODS[flood]
    server.script("Warm.", Raw(chain([head], repeat(piece, 100 * LIMIT // len(piece)))))
    agent = make("direct")
    via.run(agent, "Hi")
    error, peak = refusal_and_peak(agent, via)
    assert peak < 40 * LIMIT and len(str(error)) < 5000
    assert len(server.requests) == 2  # it would only flood again


def test_the_limits_are_well_above_real_use(server, make, via):
    server.script(Reply(chunks=["x" * 4_000_000]))
    assert len(via.run(make("direct"), "Hi").text) == 4_000_000


def test_an_endless_error_body_is_cut(server, make, via):
    server.script(Raw(repeat(PIECE.encode()), status=500))
    _, error = deltas_before(ModelError, via.iterate(make("direct", retries=0), "Hi"))
    assert error.status == 500 and len(str(error)) < 5000


def nested(depth):
    return '{"city": ' + "[" * depth + "]" * depth + "}"


@pytest.mark.parametrize("depth", [100, 900, 100_000])
def test_deep_json_is_refused_and_the_conversation_goes_on(depth, server, make, via):
    weather = Weather()
    agent = make("direct", tools=[weather.forecast], retries=0, repairs=0)
    server.script(Reply(calls=[Call("forecast", nested(depth))]), "Sorry.", nested(depth))
    assert of_type(via.chat(agent, "Go."), "tool_response")[0]["status"] == "error"
    with pytest.raises(OutputError):
        for delta in via.iterate(agent, "In JSON.", json_mode=True):
            delta.get("partial")

    as_object = stream(fragment("forecast", "HERE", id="a"), chunk("tool_calls"), DONE).body
    server.script(Raw(as_object.replace(b'"HERE"', nested(depth).encode())))
    server.respond = lambda request: "Fine."
    try:
        via.run(agent, "As an object.")
    except ModelError as error:
        assert "nested" in str(error)
    assert via.run(agent, "Well?").text == "Fine."
    assert weather.asked == []


@pytest.mark.parametrize(("route", "model"), EVERY_WAY)
def test_odd_characters_do_not_break_a_request(route, model, server, make, via, tmp_path):
    odd = "a\ud83d b\x00\x1b\x7f\u2028 \udc00c"

    def lookup(text: str):
        return {odd: odd} if text == "dict" else odd

    lookup.__doc__ = odd
    calls = [Call("lookup", {"text": text}) for text in ("dict", odd)]
    server.script(Reply(odd, calls), "Fine.", "Bye.")
    agent = make(route, model, system_message=odd, tools=[lookup], retries=0)
    assert via.run(agent, odd).text == "Fine."
    agent.save(tmp_path / "saved")
    agent.load(tmp_path / "saved")
    assert via.run(agent, "Thanks.").text == "Bye."
    assert "b\x00\x1b\x7f\u2028" in server.requests[-1].texts[0][1]


@pytest.mark.parametrize("route", ["anthropic", "direct"])
def test_an_emoji_split_between_two_events_is_whole(route, server, make, via):
    server.script(Reply(chunks=["Hi \ud83d", "\ude42"]))
    deltas = via.chat(make(route), "Smile.")
    assert deltas[-1]["text"] == "Hi 🙂"
    assert joined(deltas).encode() == "Hi 🙂".encode()  # or `print` would raise
