"""Approvals: in one agent, through a saved file, and through a store."""

import pytest
from support.agents import of_type
from support.stores import db, empty_store  # noqa: F401

from stepframe import Agent, CancelToolCall, HistoryError, PauseToolCall, Tool, ToolCall, tool
from stepframe.schema import Int, tool_def_gen
from stepframe.testing import ScriptedModel

REFUND = ToolCall("refund", {"usd": 40}, "r1")
NOTE = ToolCall("note", {"text": "paid"}, "n1")


class Desk:
    """`open` gives an agent. `later` gives the one that a later request would have."""

    def __init__(self, path=None, **store):
        self.path, self.store, self.ran = path, store, []

    def open(self, *replies, needs_approval=True, **setup):
        @tool(needs_approval=needs_approval)
        def refund(usd: int):
            """Refund."""
            self.ran.append(usd)
            return f"Refunded {usd}."

        def note(text: str):
            """Take a note."""
            self.ran.append(text)

        self.model = ScriptedModel(*replies)
        self.setup = {"model": self.model, "tools": [refund, note], **self.store, **setup}
        self.agent = Agent(**self.setup)
        return self.agent

    def later(self):
        if self.path:
            self.agent.save(self.path)
        if self.path or self.store:
            self.agent = Agent(**self.setup)
        if self.path:
            self.agent.load(self.path)
        return self.agent

    @property
    def told(self):
        messages = self.model.requests[-1]["messages"]
        return [message["content"] for message in messages if message["role"] == "tool"]


@pytest.fixture(params=["agent", "file", "sqlite", "postgres"])
def desk(request, tmp_path):
    if request.param in ("agent", "file"):
        yield Desk(tmp_path / "chat.jsonl" if request.param == "file" else None)
        return
    with empty_store(request.param) as place:
        yield Desk(db=place, session="ticket")


def ask(tool, call):
    raise PauseToolCall("Ask a manager.")


def test_a_call_waits_with_those_after_it_and_runs_once_approved(desk, via):
    agent = desk.open([ToolCall("note", {"text": "asked"}), REFUND, NOTE], "Done.")
    deltas = via.chat(agent, "Refund me.")
    assert deltas[-1]["reason"] == "paused" and len(of_type(deltas, "tool_response")) == 1
    assert desk.later().pending == [REFUND, NOTE]
    assert list(desk.agent.messages.status[1:]) == ["ok", "needs_approval", "pending"]

    desk.later().approve(REFUND)
    desk.later().approve("r1")  # a request that was sent twice
    assert desk.ran == ["asked"]
    assert via.run(desk.later()).text == "Done."
    assert via.run(desk.later()).text == "Done."
    for decide in (desk.later().approve, desk.agent.reject):
        with pytest.raises(HistoryError, match="No open call has the id 'r1'"):
            decide("r1")
    assert desk.ran == ["asked", 40, "paid"] and len(desk.model.requests) == 2


def test_a_rejection_tells_the_model_why(desk, via):
    via.run(desk.open([REFUND, NOTE], "Sorry."), "Refund me.")
    desk.later().reject("r1", "Over the limit.")
    with pytest.raises(HistoryError, match="No open call"):
        desk.later().approve("r1")
    assert via.run(desk.later()).text == "Sorry."
    assert desk.ran == ["paid"] and desk.told[0] == "Rejected: Over the limit."
    assert desk.later().messages.status[1] == "cancelled"


def test_nothing_moves_while_a_decision_is_open(desk, via):
    via.run(desk.open(REFUND), "Refund me.")
    assert [(d["type"], d["reason"]) for d in via.chat(desk.later())] == [("done", "paused")]
    assert via.execute(desk.later()) == []
    with pytest.raises(HistoryError, match="approve.*reject"):
        via.run(desk.later(), "Hurry up.")
    assert desk.later().pending == [REFUND] and len(desk.agent.messages) == 2
    assert desk.ran == [] and len(desk.model.requests) == 1


def test_a_hook_pauses_and_its_repeated_pause_is_ignored(desk, via):
    agent = desk.open(REFUND, "Done.", needs_approval=False, before_call=ask)
    assert via.run(agent, "Refund me.").reason == "paused"
    assert desk.later().messages.response[1] == "Ask a manager."
    desk.later().approve("r1")
    assert via.run(desk.later()).reason == "stop" and desk.ran == [40]


@pytest.mark.parametrize("on_resume", [False, True])
def test_a_later_hook_can_cancel_past_a_pause(desk, via, on_resume):
    frozen = [] if on_resume else [True]

    def check(tool, call):
        if frozen:
            raise CancelToolCall("The account is frozen.")

    via.run(desk.open(REFUND, "Sorry.", before_call=[ask, check]), "Refund me.")
    if on_resume:
        desk.later().approve("r1")
        frozen.append(True)
        via.run(desk.later())
    assert desk.ran == [] and desk.told == ["Cancelled: The account is frozen."]


def test_an_approval_covers_what_the_hooks_gave_and_nothing_else(desk, via):
    fees = [5]

    def add_fee(tool, call):
        call.arguments["usd"] += fees[-1]

    via.run(desk.open(REFUND, "Done.", before_call=add_fee), "Refund me.")
    (shown,) = desk.later().pending
    assert shown.arguments == {"usd": 45}
    desk.later().approve(shown)

    fees.append(9)
    assert via.run(desk.later()).reason == "paused"
    assert desk.later().pending[0].arguments == {"usd": 49}
    with pytest.raises(HistoryError, match="not those that you approved"):
        desk.later().approve(shown)
    desk.later().approve("r1")
    via.run(desk.later())
    assert desk.ran == [49] and desk.later().messages.arguments[1] == {"usd": 49}


@pytest.mark.parametrize("approve_first", [False, True])
def test_editing_the_arguments_needs_a_new_approval(desk, via, approve_first):
    via.run(desk.open(REFUND), "Refund me.")
    agent = desk.later()
    if approve_first:
        agent.approve("r1")
    agent.messages.at[1, "arguments"] = {"usd": 4000}
    if not approve_first:
        with pytest.raises(HistoryError, match="not those that you approved"):
            agent.approve(REFUND)
    assert via.run(agent).reason == "paused"
    assert desk.ran == [] and desk.later().pending[0].arguments == {"usd": 4000}


def test_no_edit_approves_a_call_or_runs_it_again(desk, via):
    agent = desk.open(REFUND, "Done.", "Done.")
    via.run(agent, "Refund me.")
    agent.messages.loc[1, "status"] = "pending"
    assert via.run(agent).reason == "paused"
    agent.approve("r1")
    older = agent.messages.copy()
    via.run(desk.later())
    desk.later().messages = older
    via.run(desk.later())
    assert desk.ran == [40] and desk.told == ["Refunded 40."]


def test_each_call_needs_its_own_approval_even_in_parallel_or_with_a_reused_id(desk, via):
    other = ToolCall("refund", {"usd": 7}, "r2")
    via.run(desk.open([REFUND, other], REFUND, parallel_tools=True), "Refund me.")
    desk.later().approve("r1")
    assert via.run(desk.later()).reason == "paused" and desk.ran == [40]
    desk.later().approve("r2")
    assert via.run(desk.later()).reason == "paused" and desk.ran == [40, 7]
    with pytest.raises(HistoryError, match="No open call"):
        desk.later().approve("r1")


def test_a_new_message_cancels_an_approved_call(desk, via):
    via.run(desk.open(REFUND, "Fine."), "Refund me.")
    desk.later().approve("r1")
    via.run(desk.later(), "Never mind.")
    assert desk.ran == [] and desk.told[0].startswith("Cancelled")


def test_a_tool_class_asks_for_approval_but_not_of_invalid_arguments(via):
    class Refund(Tool, needs_approval=True):
        def tool_def(self):
            return tool_def_gen("refund", "Refund.", [Int("usd", maximum=50)])

        def main(self, usd):
            return usd

    agent = Agent(model=ScriptedModel(ToolCall("refund", {"usd": 99}), REFUND), tools=[Refund()])
    assert via.run(agent, "Refund me.").reason == "paused"
    assert list(agent.messages.status[1:]) == ["error", "needs_approval"]
    with pytest.raises(TypeError, match="agent.pending"):
        agent.approve(agent.pending)


def test_loading_an_older_file_does_not_run_a_call_again(via, tmp_path):
    desk = Desk()
    agent = desk.open(REFUND, "Done.", "Unsure.")
    via.run(agent, "Refund me.")
    agent.approve("r1")
    agent.save(tmp_path / "approved")
    via.run(agent)
    agent.load(tmp_path / "approved")
    via.run(agent)
    assert desk.ran == [40] and "may have run" in desk.told[0]


@pytest.mark.parametrize("session", ["ticket", "copy"])
def test_a_store_remembers_the_call_whoever_loads_the_file(db, via, tmp_path, session):  # noqa: F811
    desk = Desk(db=db, session="ticket")
    agent = desk.open(REFUND, "Done.")
    via.run(agent, "Refund me.")
    agent.approve("r1")
    agent.save(tmp_path / "approved")
    via.run(agent)
    agent = desk.open("Unsure.", session=session)
    agent.load(tmp_path / "approved")
    via.run(agent)
    assert desk.ran == [40] and "may have run" in desk.told[0]
