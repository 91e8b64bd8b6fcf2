"""What the stream of deltas promises."""

import json
import tracemalloc

import pandas as pd
import pytest
from fake_provider import Call, Reply
from support.agents import ROUTES, joined, of_type

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel

both = pytest.mark.parametrize("route", ["openai", "direct"])


def weather(city: str):
    yield "asking"
    return {"city": city}


def test_each_type_has_its_keys_and_is_json(server, make, via):
    server.script(
        Reply("Looking.", [Call("weather", {"city": "Oslo"})], reasoning="Hmm"),
        'It is <src id="1">Oslo</src>.',
        "not JSON",
        "{}",
    )
    agent = make("deepseek", tools=[weather], citations=True)
    deltas = via.chat(agent, "Hi") + via.chat(agent, "Again", json_mode=True)
    keys = {
        "text": {"delta", "content"},
        "reasoning": {"delta"},
        "tool_call": {"id", "name", "arguments", "plan", "resumed"},
        "tool_progress": {"id", "name", "progress"},
        "tool_response": {"id", "name", "arguments", "response", "status"},
        "retry": {"reason"},
        "citation": {"start", "end", "text", "sources", "by"},
        "done": {"reason", "text", "output", "usage", "pending"},
    }
    assert {delta["type"] for delta in deltas} == keys.keys()
    for delta in deltas:
        wanted = keys[delta["type"]] | {"type", "step"}
        assert isinstance(delta, dict)
        assert all(key in delta and delta.get(key, ...) == delta[key] for key in wanted)
        assert json.loads(json.dumps(delta)).keys() | {"content"} == wanted | {"content"}


@pytest.mark.parametrize("route", ROUTES)
def test_the_order_of_a_turn(server, make, via, route):
    calls = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Lima"})]
    server.script(Reply("Two cities.", calls), "Both fine.")
    deltas = via.chat(make(route, tools=[weather]), "Hi")
    one_call = ["tool_call", "tool_progress", "tool_response"]
    assert [d["type"] for d in deltas] == ["text"] * 2 + one_call * 2 + ["text"] * 2 + ["done"]
    assert [d["step"] - deltas[0]["step"] for d in deltas] == [0] * 8 + [1] * 3
    contents = [d["content"] for d in of_type(deltas, "text")]
    assert contents == ["Two", "Two cities.", "Both", "Both fine."]
    first, second = of_type(deltas, "tool_call")
    assert (first["plan"], second["plan"]) == ("Two cities.", "")
    assert json.loads(first["arguments"]) == {"city": "Oslo"}
    assert [d["id"] for d in deltas[2:8]] == [first["id"]] * 3 + [second["id"]] * 3
    assert first["id"] != second["id"]


@both
def test_a_response_is_the_text_that_the_model_sees(server, make, via, route):
    server.script(Reply(calls=[Call("weather", {"city": "Tromsø"}, "call_1")]), "Cold.")
    deltas = via.chat(make(route, tools=[weather]), "Hi")
    (call,), (response,) = of_type(deltas, "tool_call"), of_type(deltas, "tool_response")
    assert server.requests[-1].results == [(response["id"], response["response"])]
    assert (call["id"], call["plan"], response["status"]) == ("call_1", "", "ok")
    assert json.loads(response["arguments"]) == json.loads(call["arguments"]) == {"city": "Tromsø"}


@both
def test_text_is_not_merged_or_held_back(server, make, via, route):
    chunks = ["A", " ", "<", "b", "😀", "\n", "`"]
    server.script(Reply(chunks=chunks), Reply("First and more", stall_after=2))
    agent = make(route, timeout=10)
    assert [d["delta"] for d in of_type(via.chat(agent, "Hi"), "text")] == chunks
    assert next(via.iterate(agent, "Again"))["delta"] == "First"


@pytest.mark.parametrize("route", ["anthropic", "gemini", "deepseek", "responses", "direct"])
def test_reasoning_is_apart_from_the_answer(server, make, via, route):
    server.script(Reply("Four.", reasoning="Two and two."))
    deltas = via.chat(make(route), "Sum?")
    assert (joined(deltas, "reasoning"), joined(deltas)) == ("Two and two.", "Four.")
    assert deltas[-1]["text"] == "Four."


@both
def test_a_refusal_streams_as_text(server, make, via, route):
    server.script(Reply(refusal="I cannot do that."))
    deltas = via.chat(make(route), "Hi")
    assert joined(deltas) == deltas[-1]["text"] == "I cannot do that."
    assert deltas[-1]["reason"] == "refusal"


@both
@pytest.mark.parametrize("text", ["", "Half an"])
@pytest.mark.parametrize("calls", [[], [Call("weather", {"city": "Oslo"})], [Call("weather", "{")]])
def test_a_cut_reply_ends_the_turn_and_its_calls_never_run(server, make, via, route, text, calls):
    server.script(Reply(text, calls, finish="length"))
    server.respond = lambda request: "Later."
    agent = make(route, tools=[weather])
    deltas = via.chat(agent, "Hi")
    assert (deltas[-1]["reason"], deltas[-1]["text"], len(server.requests)) == ("length", text, 1)
    assert agent.pending == []
    deltas += via.chat(agent) + via.chat(agent, "Next")
    assert not of_type(deltas, "tool_progress")


def test_only_json_mode_has_partial(via):
    (text, _) = via.chat(Agent(model=ScriptedModel("{}")), "Hi")
    assert "partial" not in text and text.get("partial", "absent") == "absent"
    with pytest.raises(KeyError):
        text["partial"]


def test_deltas_suit_match_and_format(via):
    text = via.chat(Agent(model=ScriptedModel("One two")), "Hi")[1]
    assert "{content}|{delta}".format_map(text) == "One two| two"
    match text:
        case {"type": "text", "content": content}:
            assert content == "One two"
        case _:
            pytest.fail("no match")


def test_progress_of_any_type_is_still_json(via):
    def work():
        yield {"at": pd.Timestamp("2024-05-23"), "left": {1}}
        yield pd.DataFrame({"a": [1]})

    deltas = via.chat(Agent(model=ScriptedModel(ToolCall("work"), "Done"), tools=[work]), "Go")
    assert "2024-05-23" in json.dumps(deltas)


@pytest.mark.parametrize("json_mode", [False, True])
def test_keeping_every_delta_takes_linear_memory(json_mode):
    answer = json.dumps({"text": "wordy_word " * 3000})
    agent = Agent(model=ScriptedModel("{}", answer))
    agent.run("Warm up", json_mode=True)
    tracemalloc.start()
    try:
        deltas = list(agent.chat("Hi", json_mode=json_mode))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 5_000_000  # a copy of the text in each delta would be 50 MB
    assert deltas[-2]["content"] == answer and deltas[0]["content"] == '{"text":'
