"""Ctrl-C or a cancellation, at any moment, leaves an agent and a store that can carry on.

STEPFRAME_INTERRUPTS=1000 sets the number of random stops in each case.
"""

import asyncio
import os
import signal
import threading
from contextlib import ExitStack

import pytest
from fake_provider.client_side import until
from support.interruptions import interrupt_often
from support.stores import db, empty_store, query  # noqa: F401
from support.workers import nested, receive, worker

from stepframe import Agent, ToolCall, tool
from stepframe._storage.database import database_at
from stepframe._storage.store import Store
from stepframe.testing import ScriptedModel

# ruff: noqa: F811

TIMES = int(os.environ.get("STEPFRAME_INTERRUPTS", 20))


@pytest.mark.parametrize("how", ["ctrl-c", "cancel"])
@pytest.mark.parametrize("kind", ["no store", "sqlite", "postgres"])
def test_stopping_at_random_moments(kind, how):
    with ExitStack() as stack:
        place = None if kind == "no store" else stack.enter_context(empty_store(kind))
        pipe = stack.enter_context(worker(interrupt_often, place, how, TIMES, 1))
        while (outcome := receive(pipe)) is None:
            pass
    counts, failures = outcome
    print(kind, how, dict(counts))
    assert not failures, "\n\n".join(failures)
    # A signal can still land between the last check and the tool's first line.
    assert counts["never started"] <= (0 if how == "cancel" else 1 + TIMES // 50)


@pytest.mark.parametrize("resumer", ["this agent", "another"])
@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("how", ["ctrl-c", "ctrl-c among threads", "cancel"])
def test_a_call_whose_claim_was_cut_stays_runnable(db, how, depth, committed, resumer, monkeypatch):
    ran, write, stop = [], Store.write, []
    refund = tool(name="refund", needs_approval=True)(lambda: ran.append("refund") or "receipt")

    def build(*replies):
        clerk = {"model": ScriptedModel(*replies), "tools": [refund]}
        timeout = 60 if how == "ctrl-c among threads" else None
        return nested(depth, clerk, timeout, db=db, session="ticket")

    def cut(store, changed, length, state, claims, unstarted):
        if not (claims and stop):
            return write(store, changed, length, state, claims, unstarted)
        taken = committed and write(store, changed, length, state, claims, unstarted)
        stop.pop()()
        until(lambda: "refund" in [call.name for call in agent.pending])  # it is withdrawn
        return taken if committed else write(store, changed, length, state, claims, unstarted)

    async def cancelled():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        stop.append(lambda: loop.call_soon_threadsafe(task.cancel))
        await agent.arun()

    agent = build(ToolCall("refund", {}), "Refunded.")
    agent.run("Refund it.")
    agent.approve(*agent.pending)
    monkeypatch.setattr(Store, "write", cut)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(asyncio.CancelledError if how == "cancel" else KeyboardInterrupt):
            if how == "cancel":
                asyncio.run(cancelled())
            stop.append(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
            agent.run()
    finally:
        signal.signal(signal.SIGINT, before)
    until(lambda: query(db, "SELECT holder FROM stepframe_sessions") == [(None,)])
    agent = agent if resumer == "this agent" else build("Refunded.")
    assert not ran and [call.name for call in agent.pending] == ["refund"]
    assert agent.run().text == "Refunded." and ran == ["refund"]


def test_a_cancellation_reaches_a_sub_agent_before_its_caller_takes_stock(db):
    async def quick():
        task.cancel()
        return "receipt"

    async def main():
        nonlocal task
        task = asyncio.current_task()
        await nested(2, clerk, db=db, session="ticket").arun("Go.")

    task, clerk = None, {"model": ScriptedModel(ToolCall("quick", {})), "tools": [quick]}
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    until(lambda: query(db, "SELECT holder FROM stepframe_sessions") == [(None,)])
    clerk["model"] = ScriptedModel(lambda request: request["messages"][-1]["content"])
    assert nested(2, clerk, db=db, session="ticket").run().text == "receipt"


def test_a_sub_agents_answer_survives_a_stop_in_the_callers_hook(db, via):
    def stop(tool, call, result):
        raise SystemExit

    helper = Agent(model=ScriptedModel("Paid for.")).as_tool("helper", "Helps.")
    model = ScriptedModel(ToolCall("helper", {"message": "Go."}), "Done.")
    setup = {"model": model, "tools": [helper], "db": db, "session": "ticket"}
    with pytest.raises(SystemExit):
        via.run(Agent(after_call=stop, **setup), "Go.")
    via.run(agent := Agent(**setup))
    assert agent.messages.response[1] == "Paid for." and agent.usage["requests"] == 3


def test_a_drivers_error_does_not_hide_the_ctrl_c_that_caused_it(tmp_path):
    def work(sql):
        try:
            raise KeyboardInterrupt
        finally:
            sql("NOT A STATEMENT")

    with pytest.raises(KeyboardInterrupt):
        database_at(tmp_path / "chats.db").run(work)
