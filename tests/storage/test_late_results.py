"""A worker that stalls past its lease, and then finishes its tool."""

import threading

import pytest
from support.stores import db, query  # noqa: F401
from support.workers import nested

from stepframe import HistoryError, ToolCall, tool
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

# ruff: noqa: F811

REFUND = ToolCall("refund", {}, "c1")


def opened(db, *replies, depth=0, refund=lambda: "never", **setup):
    clerk = {"model": ScriptedModel(*replies), "tools": [tool(name="refund")(refund)], **setup}
    return nested(depth, clerk, db=db, session="ticket")


def lapse(db):
    query(db, "UPDATE stepframe_sessions SET held_until = 0, holder = NULL")


def stall(db, via, meanwhile, calls=REFUND, **setup):
    def refund():
        lapse(db)
        meanwhile()
        return {"receipt": (7, "SECRET")}

    with pytest.raises(HistoryError, match="another worker"):
        via.run(opened(db, calls, refund=refund, **setup), "Refund it.")


def late(db):
    return str(query(db, "SELECT late_result FROM stepframe_claims WHERE late_result IS NOT NULL"))


def repeat(request):
    return "|".join(m["content"] for m in request["messages"] if m["role"] == "tool")


def test_the_next_holder_puts_it_in_the_row(db, via):
    successor, revisions = [], []

    def take_over():
        successor.append(opened(db, "Unsure.", repeat))
        successor[0].run()
        revisions.extend(query(db, "SELECT revision FROM stepframe_sessions"))

    stall(db, via, take_over)
    assert query(db, "SELECT revision FROM stepframe_sessions") == revisions
    assert "SECRET" in late(db) and opened(db).messages.status[1] == "interrupted"
    assert via.run(successor[0], "Did it work?").text == '{"receipt":[7,"SECRET"]}'
    row = opened(db).messages.loc[1]
    assert (row.status, row.response, late(db)) == ("ok", {"receipt": (7, "SECRET")}, "[]")


def test_it_reaches_a_sub_agent_that_has_not_finished(db, via):
    def take_over():
        with pytest.raises(SystemExit):
            opened(db, SystemExit(), depth=2, before_step=lambda s: s.notes.update(a=1)).run()

    stall(db, via, take_over, depth=2)
    assert via.run(opened(db, repeat, depth=2)).text == '{"receipt":[7,"SECRET"]}'
    assert late(db) == "[]"


def test_every_result_of_a_parallel_group_is_kept(db, via):
    first_is_late = threading.Event()

    def refund(slow: bool):
        if slow:
            while "quick" not in late(db):
                assert not first_is_late.wait(0.01)
            return "slow"
        lapse(db)
        opened(db, "Unsure.").run()
        return "quick"

    calls = [ToolCall("refund", {"slow": slow}) for slow in (True, False)]
    try:
        with pytest.raises(HistoryError, match="another worker"):
            via.run(opened(db, calls, refund=refund, parallel_tools=True), "Refund both.")
    finally:
        first_is_late.set()
    assert via.run(opened(db, repeat), "Well?").text == "slow|quick"


def test_it_is_kept_as_the_hooks_left_it(db, via):
    def redact(tool, call, result):
        result.output = "redacted"

    stall(db, via, lambda: opened(db, "Unsure.").run(), after_call=redact)
    assert "redacted" in late(db) and "SECRET" not in late(db)


@pytest.mark.parametrize("edit", ["answered", "dropped"])
def test_a_row_that_someone_has_settled_is_left_alone(db, via, edit):
    def settle():
        frame = (agent := opened(db)).messages.copy()
        frame.loc[1, ["status", "response"]] = "ok", "checked by hand"
        agent.messages = frame if edit == "answered" else frame[:1]

    stall(db, via, settle)
    via.run(opened(db, "Fine."), "Well?")
    assert "SECRET" not in late(db) + str(query(db, "SELECT line FROM stepframe_rows"))


@pytest.mark.parametrize("when", ["before", "before, and begun again", "after"])
def test_a_deleted_session_keeps_none(db, via, when):
    def meanwhile():
        if when != "after":
            Sessions(db).delete("ticket")
        if when != "before":
            opened(db, "Hello.").run("Hi.")

    stall(db, via, meanwhile)
    if when == "after":
        assert "SECRET" in late(db)
        Sessions(db).delete("ticket")
    assert late(db) == "[]" and len(query(db, "SELECT * FROM stepframe_claims")) == 1
