"""A row that has run a tool carries on from its own conversation."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
from support.agents import ROOT
from support.batches import DOLLAR_A_TOKEN, Clerk, Mailer, batch, names
from support.stores import db, only_sqlite  # noqa: F401

from stepframe import Agent, HistoryError, ModelError, ToolCall, run_batch, tool
from stepframe._storage.store import Store
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("short_lease")


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("stepframe._storage.store.LEASE", 2.0)


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


@pytest.fixture(params=["here", "pool"])
def run(request, db):  # noqa: F811
    with ThreadPoolExecutor(2) as pool:
        executor = pool if request.param == "pool" else None
        yield partial(run_batch, checkpoint=db, executor=executor, progress=False)


def refuse(text):
    raise ModelError("no", status=400)


def conversations(run):
    return [name for name in Sessions(run.keywords["checkpoint"]).names() if "_row/" in name]


@pytest.mark.parametrize("fail", [refuse, lambda text: "length", lambda text: "content_filter"])
def test_a_failed_row_sends_nothing_again_and_its_spend_counts_once(run, outbox, fail):
    broken, mended, inputs = Mailer(outbox, fail), Mailer(outbox), ["a", "b", "a"]
    for _ in range(2):
        results = run(broken.agent, inputs)
        assert (results.status == "error").all() and len(conversations(run)) == 3
        stored = Sessions(run.keywords["checkpoint"]).frame().usd.sum()
        assert results.usd.sum() == stored == broken.billed
    with pytest.warns(UserWarning, match="3 of 3 rows"):
        assert run(mended.agent, inputs, max_usd=3).usd.sum() == broken.billed
    for _ in range(2):
        results = run(mended.agent, inputs[::-1])
        assert [text[0] for text in results.text] == inputs and results.text.nunique() == 3
        stored = Sessions(run.keywords["checkpoint"]).frame().usd.sum()
        assert results.usd.sum() == stored == broken.billed + 3
    assert mended.sent() == sorted(inputs) and mended.billed == 3 and not conversations(run)


def test_of_equal_rows_the_one_that_failed_carries_on(run, outbox):
    finishes = iter([None, "length", None])
    first = run(Mailer(outbox, lambda text: next(finishes)).agent, ["a"] * 3, concurrency=1)
    mailer = Mailer(outbox)
    assert sorted(run(mailer.agent, ["a"] * 3).text) == sorted(first.text)
    assert mailer.sent() == ["a"] * 3 and mailer.billed == 1


@pytest.mark.parametrize("on_change, sent", [("keep", 1), ("redo", 2)])
def test_on_change_decides_for_an_unfinished_row_too(run, outbox, on_change, sent):
    run(Mailer(outbox, refuse).agent, ["a"])
    changed = partial(Mailer(outbox).agent, seed=1)
    with pytest.raises(HistoryError, match="options"):
        run(changed, ["a"])
    assert run(changed, ["a"], on_change=on_change).usd.tolist() == [2]
    assert len(Mailer(outbox).sent()) == sent and not conversations(run)


def test_a_tool_inside_a_sub_agent_is_not_repeated(run, outbox):
    def overloaded(text):
        raise ModelError("busy", status=503, retryable=True)

    def boss(mailer, *replies):
        helper = mailer.agent(retries=0).as_tool("ask", "Ask.")
        free = {"input": 0, "output": 0}
        return Agent(model=ScriptedModel(*replies), tools=[helper], prices=free)

    ask = ToolCall("ask", {"message": "a"})
    assert run(partial(boss, Mailer(outbox, overloaded), ask), ["go"]).status[0] == "error"
    results = run(partial(boss, Mailer(outbox), "done"), ["go"])
    assert (results.text[0], results.usd[0], Mailer(outbox).sent()) == ("done", 2, ["a"])


def test_what_a_plain_tools_agent_spent_is_kept_too(run):
    def look():
        return Clerk(usd=lambda text: 10).agent().run("hi").text

    run(partial(Clerk(refuse, steps=2).agent, tools=[look]), ["a"])
    assert run(partial(Clerk(steps=2).agent, tools=[look]), ["a"]).usd.tolist() == [12]


def test_a_row_that_paused_after_a_tool_stays_paused_until_its_session_is_deleted(run, outbox):
    mailer = Mailer(outbox)

    @tool(needs_approval=True)
    def pay():
        pass

    def make_agent():
        model = ScriptedModel(ToolCall("send", {"to": "a"}), ToolCall("pay", {}))
        return Agent(model=model, tools=[mailer.send, pay], prices=DOLLAR_A_TOKEN)

    first, again = run(make_agent, ["go"]), run(make_agent, ["go"])
    assert first.equals(again) and again.status[0] == "paused" and mailer.sent() == ["a"]
    Sessions(run.keywords["checkpoint"]).delete(*conversations(run))
    run(make_agent, ["go"])
    assert mailer.sent() == ["a", "a"]


def test_an_agents_own_session_gets_the_whole_conversation(run, outbox, tmp_path):
    own, sessions = tmp_path / "own.db", iter(names(99))
    for mailer in (Mailer(outbox, refuse), Mailer(outbox)):
        run(lambda mailer=mailer: mailer.agent(db=own, session=next(sessions)), ["a"])
    roles = Sessions(own).frame().groupby("session").role.agg(list).tolist()
    assert roles == [["user", "tool"], ["user", "tool", "assistant"]] and mailer.sent() == ["a"]


@only_sqlite
def test_a_row_that_ran_no_tool_is_written_once(via, db, monkeypatch):  # noqa: F811
    written, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda *given: written.append(1) or write(*given))
    batch(via, Clerk().agent, names(5), checkpoint=db, concurrency=1)
    assert len(written) == 5


def test_a_conversation_that_outlived_its_answer_is_dropped(run, outbox, monkeypatch):
    mailer = Mailer(outbox)
    with monkeypatch.context() as patch:
        patch.setattr("stepframe.batch._checkpoint.Checkpoint.drop", lambda *given: None)
        run(mailer.agent, ["a"])
    assert len(conversations(run)) == 1
    results = run(mailer.agent, ["a", "a"])
    assert results.text.nunique() == 2 and results.usd.sum() == 4 and not conversations(run)


@only_sqlite
def test_a_row_that_another_batch_holds_fails_alone(run, outbox):
    run(Mailer(outbox, refuse).agent, ["a"])
    other = Store(run.keywords["checkpoint"], *conversations(run))
    other.read()
    other.hold()
    results = run(Mailer(outbox).agent, ["a", "b"])
    other.release()
    assert "Another batch" in results.error[0] and results.usd.tolist() == [1, 2]
    assert Mailer(outbox).sent() == ["a", "b"]


PROGRAM = """
import os, sys
from stepframe import run_batch
from stepframe._storage import store
from support.batches import Mailer, names

def die(text):
    if text == "row 5":
        os.kill(os.getpid(), 9)

class Dying(Mailer):
    def send(self, to: str):
        receipt = super().send(to)
        die(to)
        return receipt

store.LEASE = 2.0
mailer = Dying(sys.argv[2]) if sys.argv[3] == "in a tool" else Mailer(sys.argv[2], die)
run_batch(mailer.agent, names(12), checkpoint=sys.argv[1], concurrency=4, progress=False)
"""


@pytest.mark.parametrize("when", ["in a tool", "after a tool"])
def test_after_kill_9_no_tool_runs_twice(run, outbox, when):
    command = [sys.executable, "-c", PROGRAM, run.keywords["checkpoint"], outbox, when]
    assert subprocess.run(command, cwd=ROOT / "tests").returncode == -signal.SIGKILL
    results, sent = run(Mailer(outbox).agent, names(12)), Mailer(outbox).sent()
    assert (results.status == "ok").all() and (results.usd == 2).all() and not conversations(run)
    assert results.text[5].startswith("row 5 ") == (when == "after a tool")
    assert len(sent) == len(set(sent))
    # A call that was claimed and had not quite begun is reported as one that may have run.
    assert all(
        results.text[at].startswith(name) <= (name in sent) for at, name in enumerate(names(12))
    )


def test_a_slice_that_an_executor_runs_again_repeats_no_tool(db, outbox):  # noqa: F811
    class Twice(ThreadPoolExecutor):
        """As Dask does, when a worker dies with a finished slice."""

        def submit(self, function, *arguments):
            return super().submit(lambda: function(*arguments) and function(*arguments))

    mailer = Mailer(outbox)
    with Twice(2) as pool:
        results = run_batch(mailer.agent, ["a"] * 4, checkpoint=db, executor=pool, progress=False)
    assert mailer.sent() == ["a"] * 4 and results.text.nunique() == 4 and results.usd.sum() == 8


@only_sqlite
def test_a_worker_process_in_another_folder_carries_on(db, outbox, monkeypatch):  # noqa: F811
    monkeypatch.chdir(os.path.dirname(db))
    run = partial(run_batch, inputs=names(4), checkpoint=os.path.basename(db), progress=False)
    run(Mailer(outbox, refuse).agent)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.chdir, [outbox.parent]) as pool:
        assert run(Mailer(outbox).agent, executor=pool).usd.tolist() == [2] * 4
    assert Mailer(outbox).sent() == names(4)
