"""People answer more than yes or no, and every call gets one response."""

import json
from typing import Annotated

import pydantic
import pytest
from support.agents import ROOT, of_type

from stepframe import Agent, HistoryError, PauseToolCall, Tool, ToolCall, ToolContext, tool
from stepframe.schema import Str, tool_def_gen
from stepframe.testing import ScriptedModel

REFUND, ASK = ToolCall("refund", {"usd": 500}, "r1"), ToolCall("ask_user", {"question": "?"}, "q1")


@tool(external=True)
def ask_user(question: str):
    raise AssertionError("an external tool never runs")


@pytest.fixture
def desk(tmp_path):
    """`desk(*replies)` starts a stored session, and `desk()` opens it again."""

    @tool(needs_approval=True)
    def refund(usd: Annotated[int, pydantic.Field(gt=0)]):
        build.paid.append(usd)
        return "paid"

    def build(*replies, **setup):
        build.model = ScriptedModel(*replies) if replies else build.model
        place = {"db": tmp_path / "desk.db", "session": "ticket"}
        return Agent(model=build.model, tools=[refund, ask_user], **place, **setup)

    build.paid = []
    return build


def pairs(deltas):
    kinds = ("tool_call", "tool_response")
    return [(d["id"], d.get("status", d.get("resumed"))) for d in deltas if d["type"] in kinds]


def test_other_arguments_are_approved_in_one_move(desk, via):
    deltas = via.chat(desk(REFUND, "Done."), "Refund me.")
    desk().approve(REFUND, arguments={"usd": 50})
    deltas += via.chat(desk())
    assert desk.paid == [50]
    assert pairs(deltas) == [("r1", False), ("r1", True), ("r1", "ok")]
    assert of_type(deltas, "tool_response")[0]["arguments"] == '{"usd":50}'
    assert "500" not in str(desk.model.requests[-1]["messages"])


@pytest.mark.parametrize("arguments", [{"usd": -1}, {"usd": "lots"}, {}, {"usd": 5, "to": "me"}])
def test_invalid_arguments_change_nothing(desk, arguments):
    desk(REFUND).run("Refund me.")
    with pytest.raises(ValueError, match="invalid for refund"):
        desk().approve("r1", arguments)
    assert desk().pending == [REFUND] and desk().run().reason == "paused"


def test_pending_shows_an_edited_row_and_its_approval_runs_that(desk, via):
    via.run(agent := desk(REFUND, "Done."), "Refund me.")
    agent.messages.at[1, "arguments"] = {"usd": 50}
    assert agent.pending[0].arguments == {"usd": 50}
    agent.approve(agent.pending[0])
    assert via.run(desk()).text == "Done." and desk.paid == [50]


def test_what_a_hook_made_of_the_arguments_is_in_the_row_and_is_not_made_twice(desk, via):
    def in_cents(tool, call):
        call.arguments["usd"] *= 100
        raise PauseToolCall("It is large.")

    done = via.chat(desk(REFUND, "Done.", before_call=in_cents), "Refund me.")[-1]
    assert [(c["arguments"], c["why"]) for c in done["pending"]] == [
        ('{"usd":50000}', "It is large.")
    ]
    assert desk().messages.arguments[1] == desk().pending[0].arguments == {"usd": 50_000}
    desk().approve("r1")
    assert via.run(desk(before_call=in_cents)).text == "Done." and desk.paid == [50_000]


def test_an_external_call_waits_for_its_result(desk, via):
    def shout(tool, call, result):
        result.output = result.output.upper()

    deltas = via.chat(desk(ASK, "Done."), "Plan a trip.")
    assert desk().messages.status[1] == "needs_response" and desk().run().reason == "paused"
    with pytest.raises(HistoryError, match="respond"):
        desk().approve("q1")
    with pytest.raises(HistoryError, match="respond"):
        desk().chat("Hello?")
    desk().respond("q1", "oslo")
    with pytest.raises(HistoryError, match="No open call"):
        desk().respond("q1", "lima")
    deltas += via.chat(desk(after_call=shout))
    assert pairs(deltas) == [("q1", False), ("q1", "ok")]
    assert desk.model.requests[-1]["messages"][-1]["content"] == "OSLO"


def test_after_call_sees_an_answer_also_before_a_new_message(desk, via):
    def hide(tool, call, result):
        result.output = "hidden"

    via.run(desk(REFUND, "Done."), "Refund me.")
    desk().respond("r1", "card 4111")
    via.run(desk(after_call=hide), "And now?")
    assert "4111" not in str(desk.model.requests) and desk.paid == []


def test_a_rejected_call_gets_its_response_once_even_if_it_was_never_announced(desk, via):
    second = ToolCall("refund", {"usd": 1}, "r2")
    deltas = via.chat(desk([REFUND, second], "Done.", "Bye."), "Refund me.")
    for call in desk().pending:
        desk().reject(call)
    deltas += via.chat(desk()) + via.chat(desk()) + via.chat(desk(), "Thanks.")
    assert pairs(deltas) == [("r1", False), ("r1", "cancelled"), ("r2", False), ("r2", "cancelled")]


def test_an_external_class_needs_no_main(via):
    class Locate(Tool, external=True):
        def tool_def(self):
            return tool_def_gen("locate", "Ask the browser.", [Str("why")])

    agent = Agent(model=ScriptedModel(ToolCall("locate", {"why": "x"})), tools=[Locate()])
    assert via.run(agent, "Where am I?").reason == "paused"


def test_a_pause_saved_in_version_1_shows_the_same_arguments_and_runs_once():
    paid = []

    def in_cents(tool, call):
        call.arguments["usd"] *= 100

    refund = tool(name="refund", needs_approval=True)(lambda usd=0: paid.append(usd))
    agent = Agent(model=ScriptedModel("Done."), tools=[refund], before_call=in_cents)
    agent.load(ROOT / "tests" / "data" / "version-1-paused.jsonl")
    assert agent.pending[0].arguments == {"usd": 50_000}
    assert agent.messages.tool_usd.tolist() == [1.5, 2.5, 3.5] and agent.messages.turn[0] == 0
    agent.approve("r1")
    assert agent.run().text == "Done." and paid == [50_000]
    assert agent.messages.tool_usd.tolist()[:3] == [1.5, 2.5, 3.5]


def test_a_tool_context_is_hidden_and_filled_in(tmp_path, via):
    def whoami(context: ToolContext, name: str):
        return [name, context.call_id, context.session, context.usage["requests"]]

    class Mine(Tool):
        def tool_def(self):
            return tool_def_gen("mine")

        def main(self, ctx: "ToolContext"):
            return dict(ctx.tables)

    calls = [ToolCall("whoami", {"name": "Ada"}, "c1"), ToolCall("mine")]
    model = ScriptedModel([*calls, ToolCall("whoami", {"name": "x", "context": "y"})], "Done.")
    agent = Agent(model=model, tools=[whoami, Mine()], db=tmp_path / "a.db", session="s")
    via.run(agent, "Go")
    assert "context" not in json.dumps(model.requests[0]["tools"])
    assert agent.messages.response[1:3].tolist() == [["Ada", "c1", "s", 1], {}]
    assert agent.messages.status[3] == "error"
