"""ScriptedModel, as someone testing their own agent uses it."""

import json

import pytest
from support.agents import joined, of_type

from stepframe import Agent, AuthError, RateLimitError, StreamInterrupted, ToolCall
from stepframe.testing import ScriptedModel


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_text_and_calls_stream_through_the_real_loop(via):
    calls = [ToolCall("add", {"a": 2, "b": 3}, "mine"), ToolCall("add", {"a": "two", "b": 3})]
    model = ScriptedModel(["Adding up.", *calls], "It is\n  five 🎉 ")
    deltas = via.chat(agent := Agent(model=model, tools=[add]), "2 + 3?")
    first, second = of_type(deltas, "tool_response")
    assert (first["id"], first["response"], second["status"]) == ("mine", "5", "error")
    assert of_type(deltas, "tool_call")[0]["plan"] == "Adding up."
    assert joined(deltas) == "Adding up.It is\n  five 🎉 " and len(of_type(deltas, "text")) > 2
    assert agent.usage["requests"] == 2 and agent.usage["prompt_tokens"] > 0


def test_requests_are_recorded_as_they_were_sent(via):
    model = ScriptedModel(ToolCall("add", {"a": 2, "b": 3}), "Five.")
    agent = Agent("Be brief.", model, tools=[add], temperature=0.5)
    via.run(agent, "2 + 3?", tool_choice="required", stop_words=["END"])
    agent.messages.loc[0, "content"] = "Changed."
    first, second = json.loads(json.dumps(model.requests))
    assert [message["content"] for message in first["messages"]] == ["Be brief.", "2 + 3?"]
    assert [message["role"] for message in second["messages"][2:]] == ["assistant", "tool"]
    assert first["tools"][0]["function"]["description"] == "Add two numbers."
    assert (first["temperature"], first["stop"], first["tool_choice"]) == (0.5, ["END"], "required")


def test_one_call_can_be_scripted_many_times_and_is_not_changed(via):
    def double(tool, call):
        call.arguments["a"] *= 2

    call = ToolCall("add", {"a": 2, "b": 3})
    agent = Agent(model=ScriptedModel([call, call], call, "Ok."), tools=[add], before_call=double)
    responses = of_type(via.chat(agent, "Go"), "tool_response")
    assert [delta["response"] for delta in responses] == ["7"] * 3
    assert len({delta["id"] for delta in responses}) == 3
    assert call == ToolCall("add", {"a": 2, "b": 3})


@pytest.mark.parametrize("error", [AuthError("No key"), KeyError("mine")])
def test_an_exception_is_raised_and_the_script_goes_on(error, via):
    agent = Agent(model=ScriptedModel(error, "Back."))
    with pytest.raises(type(error)):
        via.run(agent, "Hi")
    assert via.run(agent).text == "Back."


def test_a_scripted_rate_limit_is_retried_and_then_falls_back(via, no_backoff):
    first, spare = ScriptedModel(*[RateLimitError("Slow down")] * 2), ScriptedModel("Spare.")
    assert via.run(Agent(model=first, retries=1, fallback_models=[spare]), "Hi").text == "Spare."
    assert (len(first.requests), len(spare.requests)) == (2, 1)


def test_an_error_after_text_breaks_the_stream(via):
    agent = Agent(model=ScriptedModel(["Half an", RateLimitError("Slow down")]))
    with pytest.raises(StreamInterrupted):
        via.chat(agent, "Hi")
    assert agent.messages[["content", "status"]].iloc[-1].tolist() == ["Half an", "partial"]


def test_a_script_that_runs_out_fails_the_test_at_once(via):
    model = ScriptedModel("Only one.")
    via.run(agent := Agent(model=model), "One")
    with pytest.raises(AssertionError, match="repl"):
        via.run(agent, "Two")
    assert len(model.requests) == 2


@pytest.mark.parametrize("reply", [7, None, {"a": 1}, [["nested"]], ValueError])
def test_a_reply_of_another_type_is_refused(reply):
    with pytest.raises(TypeError, match="text, a ToolCall or an exception"):
        ScriptedModel(reply)


def calls(*ids, name="add", arguments="{}"):
    function = {"name": name, "arguments": arguments}
    made = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(call_id, content="5"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


USER = {"role": "user", "content": "Hi"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
REFUSED = {
    "no messages": [],
    "an unknown role": [{"role": "robot", "content": "Hi"}, USER],
    "blank text": [{"role": "user", "content": " "}],
    "an answer last": [USER, {"role": "assistant", "content": "Hello"}],
    "a call with no result": [USER, calls("a", "b"), result("a")],
    "a result with no call": [USER, result("a")],
    "a late result": [USER, calls("a"), USER, result("a")],
    "two results": [USER, calls("a"), result("a"), result("a")],
    "an id used twice": [USER, calls("a"), result("a"), calls("a"), result("a")],
    "broken arguments": [USER, calls("a", arguments="{"), result("a")],
    "a bad name": [USER, calls("a", name="two words"), result("a")],
    "an image in a result": [USER, calls("a"), result("a", [IMAGE])],
}


@pytest.mark.parametrize("messages", REFUSED.values(), ids=REFUSED)
def test_a_history_that_a_provider_would_refuse_fails(messages):
    model = ScriptedModel("Fine.", "Fine.")
    assert list(model.stream({"messages": [USER, calls("a", "b"), result("a"), result("b")]}))
    with pytest.raises(AssertionError, match="refuse"):
        list(model.stream({"messages": messages}))


def test_a_reply_may_be_a_function_of_the_request(via):
    model = ScriptedModel(lambda request: request["messages"][-1]["content"].upper())
    assert via.run(Agent(model=model), "echo").text == "ECHO"
