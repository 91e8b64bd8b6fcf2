"""Calls are put together rightly, and a reply that is not whole never passes for an answer."""

import json

import pytest
from fake_provider import CLOUDS, Call, Raw, Reply
from fake_provider.client_side import deltas_before, forecasts, until
from fake_provider.raw import DONE, chunk, fragment, stream
from fake_provider.replies import complete
from fake_provider.routes import ROUTES as ENDPOINTS
from support.agents import ROUTES, joined, of_type

from stepframe import ModelError, OutputError

OSLO, LIMA = '{"city": "Oslo"}', '{"city": "Lima"}'
BOTH = ["Oslo", "Lima"]
F = "forecast"
SHAPES = {
    "no index": (
        [
            fragment(F, OSLO[:7], id="a"),
            fragment(None, OSLO[7:]),
            fragment(F, LIMA[:7], id="b"),
            fragment(None, LIMA[7:]),
        ],
        BOTH,
    ),
    "one index for all": (
        [fragment(F, OSLO, index=0, id="a"), fragment(F, LIMA, index=0, id="b")],
        BOTH,
    ),
    "no id": ([fragment(F, OSLO, index=0), fragment(F, LIMA, index=1)], BOTH),
    "blank ids and no index": ([fragment(F, OSLO, id=""), fragment(F, LIMA, id="")], BOTH),
    "one id for all": (
        [fragment(F, OSLO, index=0, id="a"), fragment(F, LIMA, index=1, id="a")],
        BOTH,
    ),
    "one id and one index, with headers apart": (
        [
            fragment(F, "", index=0, id="a"),
            fragment(None, OSLO, index=0),
            fragment(F, "", index=0, id="a"),
            fragment(None, LIMA, index=0),
        ],
        BOTH,
    ),
    "interleaved": (
        [
            fragment(F, OSLO[:7], index=0, id="a"),
            fragment(F, LIMA[:7], index=1, id="b"),
            fragment(None, OSLO[7:], index=0),
            fragment(None, LIMA[7:], index=1),
        ],
        BOTH,
    ),
    "interleaved by id alone": (
        [
            fragment(F, OSLO[:7], id="a"),
            fragment(F, LIMA[:7], id="b"),
            fragment(None, OSLO[7:], id="a"),
            fragment(None, LIMA[7:], id="b"),
        ],
        BOTH,
    ),
    "id and name on every piece": (
        [fragment(F, piece, index=0, id="a") for piece in ("", OSLO[:7], OSLO[7:], "")],
        ["Oslo"],
    ),
    "index from one": ([fragment(F, OSLO, index=1, id="a")], ["Oslo"]),
    "the same call twice": (
        [fragment(F, OSLO, index=0, id="a"), fragment(F, OSLO, index=1, id="b")],
        ["Oslo", "Oslo"],
    ),
    "empty arguments": ([fragment(F, "", index=0, id="a")], ["here"]),
    "null arguments": ([fragment(F, "null", index=0, id="a")], ["here"]),
    "no arguments, one index": (
        [fragment(F, index=0, id="a"), fragment(F, index=0, id="b")],
        ["here", "here"],
    ),
    "arguments as objects": (
        [fragment(F, {"city": city}, index=at, id=city) for at, city in enumerate(BOTH)],
        BOTH,
    ),
    "an empty object": ([fragment(F, {}, index=0, id="a")], ["here"]),
}


@pytest.mark.parametrize(("route", "finish"), [("openai", "tool_calls"), ("direct", "stop")])
@pytest.mark.parametrize("shape", SHAPES)
def test_calls_are_assembled(shape, route, finish, server, make, via, weather):
    fragments, cities = SHAPES[shape]
    server.script(stream(*fragments, chunk(finish), DONE), "Done.")
    deltas = via.chat(make(route, tools=[weather.forecast]), "Weather?")
    assert weather.asked == cities
    ids = [delta["id"] for delta in of_type(deltas, "tool_call")]
    assert all(ids) and len(set(ids)) == len(cities)
    assert [text for _, text in server.requests[1].results] == [f"Sunny in {c}" for c in cities]


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_an_id_reused_in_a_later_step_is_a_new_call(route, server, make, via, weather):
    server.script(*(Reply(calls=[Call(F, {"city": c}, id="call00000")]) for c in BOTH), "Done.")
    via.run(make(route, tools=[weather.forecast]), "Weather?")
    assert weather.asked == BOTH
    assert [text for _, text in server.requests[-1].results] == ["Sunny in Oslo", "Sunny in Lima"]


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "gemini"] + ["llamacpp"])
@pytest.mark.parametrize("arguments", [OSLO[:-1], OSLO[:-3], OSLO + LIMA, "[1]"])
def test_broken_arguments_are_not_guessed_at(arguments, route, server, make, via, weather):
    server.script(Reply(calls=[Call(F, arguments)]), "Sorry.")
    deltas = via.chat(make(route, tools=[weather.forecast]), "Weather?")
    assert [delta["status"] for delta in of_type(deltas, "tool_response")] == ["error"]
    assert (weather.asked, deltas[-1]["text"]) == ([], "Sorry.")


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_a_reply_cut_by_length_runs_no_call(route, server, make, via, weather):
    server.script(Reply("Let me", forecasts(*BOTH), finish="length"), "Fine.")
    agent = make(route, tools=[weather.forecast])
    assert via.chat(agent, "Weather?")[-1]["reason"] == "length"
    assert not agent.pending
    via.chat(agent)
    assert via.run(agent, "Never mind.").text == "Fine."
    assert weather.asked == []


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_length_spent_on_reasoning_is_not_retried(route, server, make, via):
    server.script(*[Reply(reasoning="Hmm", finish="length")] * 2, "Fine.")
    agent = make(route)
    assert via.chat(agent, "Think.")[-1]["reason"] == "length"
    with pytest.raises(OutputError):
        via.run(agent, "Again.")
    assert via.run(agent, "Shorter.").text == "Fine."


# How many events of a reply with two calls come before the one that says it is whole.
BEFORE_FINISH = {"responses": 12, "anthropic": 11, "gemini": 2, "cohere": 9, "mistral": 1}
BEFORE_FINISH |= {
    "azure-responses": 12,
    "vertex": 2,
    "vertex-claude": 11,
    "bedrock": 11,
    "ollama": 2,
}


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
@pytest.mark.parametrize("fault", ["cut_after", "end_after", "error_after"])
def test_a_reply_broken_at_any_event_runs_no_call(fault, route, server, make, via, weather):
    agent = make(route, tools=[weather.forecast], retries=0)
    for count in range(BEFORE_FINISH.get(route, 7) + 1):
        server.script(Reply(calls=forecasts(*BOTH), **{fault: count}))
        deltas, _ = deltas_before(ModelError, via.iterate(agent, None if count else "Weather?"))
        assert (deltas, agent.pending) == ([], [])
    server.script("Fine.")
    assert via.run(agent).text == "Fine."
    assert (weather.asked, server.requests[-1].calls) == ([], [])


NOT_ANSWERS = {
    "an empty body": Raw(""),
    "only DONE": stream(DONE),
    "only comments": stream(b": hello\n\n"),
    "an empty object": Raw("{}", content_type="application/json"),
    "a login page": Raw("<html>\n<p>Sign in</p>\n</html>", content_type="text/html"),
    "an error with status 200": Raw(
        json.dumps({"error": {"message": "No luck"}}, indent=2), content_type="application/json"
    ),
    "an empty reply": Reply(""),
    "a blank reply": Reply(" \n"),
    "only reasoning": Reply(reasoning="Hmm"),
}


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_what_is_no_answer_is_a_failure(route, server, make, via):
    agent = make(route, retries=0)
    for name, reply in NOT_ANSWERS.items():
        server.script(reply)
        deltas, _ = deltas_before(ModelError, via.iterate(agent, name))
        assert not of_type(deltas, "done")
    server.script("Fine.")
    assert via.run(agent).text == "Fine."


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_an_error_event_gives_the_providers_message(route, server, make, via):
    server.script(Reply("One two three", error_after=1))
    with pytest.raises(ModelError) as raised:
        via.run(make(route, retries=0), "Count.")
    assert raised.value.message == "The server is overloaded"


@pytest.mark.parametrize("route", ["openai", "direct"])
@pytest.mark.parametrize("ending", [chunk("stop"), DONE, b"data: [DONE]"])
def test_a_finish_reason_or_done_is_enough(ending, route, server, make, via):
    server.script(stream(chunk(content="Hi"), ending))
    assert via.run(make(route), "Hello").text == "Hi"


@pytest.mark.parametrize(
    "damage",
    [b'data: {"choices": [{"delta": {"con\n\n', b"data: oops\n\n", b'data: {"choices": 7}\n\n'],
)
def test_a_damaged_event_is_not_skipped(damage, server, make, via):
    server.script(stream(chunk(content="Do"), damage, chunk(content=" pay"), chunk("stop"), DONE))
    with pytest.raises(ModelError):
        via.run(make("direct", retries=0), "Should I pay?")


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_pings_are_not_progress(route, server, make, via):
    server.script(Reply("Hello", stall_after=1))
    with pytest.raises(ModelError, match="timeout"):
        via.run(make(route, retries=0, timeout=0.08), "Hi")
    until(lambda: not server.open_streams, via.idle)


def test_silence_before_the_headers_or_between_events_is_a_stall(server, make, via):
    for reply in (Reply("Hello", delay=30), Reply("Hello", gap=30)):
        server.script(reply)
        with pytest.raises(ModelError, match="timeout"):
            via.run(make("direct", retries=0, timeout=0.08), "Hi")
        until(lambda: not server.open_streams, via.idle)


def test_empty_chunks_are_not_progress(server, make, via):
    server.script(Raw(iter(lambda: stream(chunk(role="assistant", content="")).body, None)))
    with pytest.raises(ModelError, match="timeout"):
        via.run(make("direct", retries=0, timeout=0.05), "Hi")


def test_a_steady_reply_may_outlast_the_timeout(server, make, via):
    server.script(Reply("word " * 25, gap=0.02))
    assert via.run(make("direct", retries=0, timeout=0.4), "Hi").text == "word " * 25


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_framing_and_packet_boundaries_do_not_matter(size, newline, server, make, via):
    text = "Blåbær \u2028 \x85 🙂"
    events = [chunk(content=text), b": ping\n\n", b"id: 4\nretry: 10\nevent: message\n"]
    events += [b'data: {"choices":\ndata: [{"delta": {"content": "!"}}]}\n\n']
    events += [b"data:" + json.dumps(chunk("stop")).encode() + b"\n\n", DONE]
    body = b"\xef\xbb\xbf" + stream(*events).body.replace(b"\n", newline.encode())
    server.script(Raw([body[at : at + size] for at in range(0, len(body), size)]))
    assert via.run(make("direct", retries=0), "Hi").text == text + "!"


@pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])
def test_equal_chunks_are_valid_output(route, server, make, via):
    server.script(Reply(chunks=["hello "] * 150))
    assert joined(via.chat(make(route), "Repeat.")) == "hello " * 150


UNKNOWN = [
    b"x-trace: 7\n\n",
    b"nocolon\n\n",
    b"event: keepalive\ndata: still here\n\n",
    b'event: telemetry\ndata: {"error": "of the meter, and not of the reply"}\n\n',
    b'event: new\ndata: {"type": "new"}\n\n',
]


@pytest.mark.parametrize("route", ["direct", "anthropic", "responses", "gemini", "cohere"])
def test_unknown_fields_and_events_are_ignored(route, server, make, via):
    def respond(request):
        reply = complete(Reply("One two."), request, server.memory)
        events = ENDPOINTS[request.route].protocol.events(reply, request, server.memory)
        return Raw(b"".join(b"".join([*UNKNOWN, b"x-span: 1\n", event]) for event in events))

    server.respond = respond
    assert via.run(make(route, retries=0), "Count.").text == "One two."
