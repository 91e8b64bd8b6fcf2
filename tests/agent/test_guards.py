"""Guards on input and output fail closed."""

import asyncio

import pytest
from fake_provider import Call, Reply
from support.agents import ROUTES, of_type

from stepframe import Agent, HistoryError, OutputError, ToolCall, tool
from stepframe.testing import ScriptedModel

CARD = "4111 1111"


def raises(step):
    if CARD in step.question["content"]:
        raise PermissionError("No card numbers.")


def stops(step):
    if CARD in step.question["content"]:
        step.stop(f"Do not send {CARD}.")


def refuse(via, agent, *message):
    try:
        return via.run(agent, *message).reason == "stopped"
    except PermissionError:
        return True


@pytest.mark.parametrize("guard", [raises, stops])
def test_a_refused_message_is_in_no_later_request(guard, tmp_path, via):
    model = ScriptedModel("Hello.", "Fine.")

    def agent():
        return Agent("Hi.", model, before_step=guard, db=tmp_path / "a.db", session="s")

    via.run(agent(), "Hello")
    assert refuse(via, agent(), f"My card is {CARD}.") and refuse(via, agent())
    assert len(model.requests) == 1 and CARD not in str(agent().to_openai())
    assert via.run(agent(), "Sorry.").text == "Fine."
    said = [message["content"] for message in model.requests[1]["messages"]]
    assert said == ["Hi.", "Hello", "Hello.", "Sorry."]
    assert agent().messages.query("role == 'user'").status.tolist() == ["ok", "cancelled", "ok"]


def test_a_stop_gives_its_text_and_a_copy_of_the_frame_is_as_safe(via):
    done = via.chat(agent := Agent(model=ScriptedModel(), before_step=stops), CARD)[-1]
    assert (done["reason"], done["text"]) == ("stopped", f"Do not send {CARD}.")
    other = Agent(model=(model := ScriptedModel("Fine.")))
    other.messages = agent.messages
    via.run(other, "Sorry.")
    assert CARD not in str(model.requests)


def test_a_message_is_sent_once_the_hook_lets_it_through(via):
    failures = [TimeoutError()]

    def flaky(step):
        if failures:
            raise failures.pop()

    agent = Agent(model=(model := ScriptedModel("Hello.")), before_step=flaky)
    with pytest.raises(TimeoutError):
        via.run(agent, "Hi")
    assert via.run(agent).text == "Hello." and agent.messages.status.tolist() == ["ok", "ok"]
    assert model.requests[0]["messages"] == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("error", [PermissionError, asyncio.CancelledError])
@pytest.mark.parametrize("then", [(), ("Go on.",)])
def test_an_answer_on_which_the_hook_raised_is_never_returned_or_sent(error, then, via):
    def guard(step):
        if CARD in step.text:
            raise error

    agent = Agent(model=(model := ScriptedModel(CARD, "Clean.")), after_step=guard)
    with pytest.raises(error):
        via.run(agent, "Hi")
    assert via.run(agent, *then).text == "Clean." and CARD not in str(model.requests)


@pytest.mark.parametrize("route", ROUTES)
def test_assigned_text_is_the_row_and_the_result_and_the_old_is_gone(route, server, make, tmp_path):
    def redact(step):
        step.text = step.text.replace(CARD, "XXXX")

    server.script(Reply(f"Card {CARD}.", [Call("look", {})]), f"It is {CARD}.", "Bye.")
    agent = make(route, tools=[tool(name="look")(lambda: "ok")], after_step=redact)
    deltas = list(agent.chat("Hi"))
    assert deltas[-1]["text"] == "It is XXXX."
    assert of_type(deltas, "tool_call")[0]["plan"] == "Card XXXX."
    agent.run("Thanks")
    agent.save(path := tmp_path / "a.jsonl")
    assert CARD not in path.read_text() + "".join(r.raw.decode() for r in server.requests)


def test_assigned_text_is_what_json_mode_reads_and_can_be_a_plan(via):
    def write(step):
        step.text = "Looking." if step.tool_calls else "[1]"

    model = ScriptedModel(ToolCall("look"), "nonsense")
    agent = Agent(model=model, tools=[tool(name="look")(lambda: "ok")], after_step=write)
    assert via.run(agent, "Hi", json_mode=list[int]).output == [1]
    assert model.requests[1]["messages"][-2]["content"] == "Looking."


def test_retry_voids_the_answer_and_its_calls_within_repairs(via):
    def guard(step):
        if "rude" in step.text:
            step.retry("It is rude.")

    ran = []
    look = tool(name="look")(lambda: ran.append(1))
    model = ScriptedModel(["rude", ToolCall("look")], "Polite.", "rude", "rude")
    agent = Agent(model=model, tools=[look], after_step=guard, repairs=1)
    deltas = via.chat(agent, "Hi")
    assert [d["reason"] for d in of_type(deltas, "retry")] == ["It is rude."]
    assert deltas[-1]["text"] == "Polite." and not ran
    assert "It is rude" in model.requests[1]["messages"][-1]["content"]
    with pytest.raises(OutputError, match="It is rude"):
        via.run(agent, "Again")


def test_rewinding_by_turn_keeps_the_system_message(via):
    agent = Agent("Be brief.", ScriptedModel("One.", "Two."))
    via.run(agent, "1"), via.run(agent, "2")
    agent.messages = agent.messages[agent.messages.turn <= 1]
    assert agent.messages.content.tolist() == ["Be brief.", "1", "One."]


def test_another_model_answers_one_turn_and_gets_no_foreign_key(server, make, via):
    server.script("First.", "Second.", "Third.")
    agent, other = (
        make("openai", temperature=0.5),
        server.params("anthropic", "anthropic/claude-haiku-4-5"),
    )
    via.run(agent, "1")
    via.run(agent, "2", model=other.pop("model"), options=other)
    via.run(agent, "3")
    assert [request.route for request in server.requests] == ["openai", "anthropic", "openai"]
    assert server.requests[1].body["temperature"] == 0.5
    assert server.params("openai")["api_key"] not in str(server.requests[1].headers)


def test_a_turns_model_lasts_over_a_pause_and_a_load_asks_for_it(tmp_path, via):
    tools = [tool(name="pay", needs_approval=True)(lambda: "paid")]
    other = ScriptedModel(ToolCall("pay", {}, "p1"), "From the other.", "Again.")
    agent = Agent(model=ScriptedModel(), tools=tools)
    via.run(agent, "Pay.", model=other)
    agent.approve("p1")
    agent.save(path := tmp_path / "a.jsonl")
    assert via.run(agent).text == "From the other."
    agent.load(path)
    with pytest.raises(HistoryError, match=r"chat\(model="):
        via.run(agent)
    assert via.run(agent, model=other).text == "Again."


def test_a_repeated_run_gives_the_same_output(via):
    agent = Agent(model=ScriptedModel("[1, 2]"))
    assert via.run(agent, "Hi", json_mode=list[int]).output == via.run(agent).output == [1, 2]


def test_an_async_hook_can_await_a_side_request(via):
    async def moderate(step):
        step.text += await step.ask([{"role": "user", "content": "Fine?"}])

    result = via.run(Agent(model=ScriptedModel("Hello.", " Fine."), after_step=moderate), "Hi")
    assert (result.text, result.usage["requests"]) == ("Hello. Fine.", 2)


@pytest.mark.parametrize("text", [None, "Sorry."])
@pytest.mark.parametrize("order", [1, -1], ids=["retry first", "stop first"])
def test_stopping_does_not_bring_back_an_answer_that_another_hook_refused(via, order, text):
    def check(step):
        if CARD in step.text:
            step.retry("No card numbers.")

    hooks = [check, lambda step: step.stop(text)][::order]
    agent = Agent(model=ScriptedModel(CARD), after_step=hooks)
    result = via.run(agent, "Hi")
    assert (result.reason, result.text) == ("stopped", text or "")
    assert via.run(agent).text == (text or "")
