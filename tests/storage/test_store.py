"""`setup(db=, session=)` and `Sessions`, on SQLite and PostgreSQL."""

import asyncio
import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from fake_provider import Call, Reply
from support.samples import EVERYTHING, IMAGES, assert_same_history
from support.stores import connect, db, locked, mode_of, only_sqlite, query  # noqa: F401

from stepframe import Agent, HistoryError, ModelError, ToolCall, tool
from stepframe._storage import database, store
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

# ruff: noqa: F811

LOOK = ToolCall("look", {})


def opened(db, *replies, session="ticket", look=lambda: "seen", system=None, **setup):
    tools = [tool(name="look", description="Look.")(look)]
    return Agent(system, ScriptedModel(*replies), db=db, session=session, tools=tools, **setup)


def stored(db, column="content"):
    return list(opened(db).messages[column])


def test_a_session_resumes_with_its_rows_usage_and_next_request(db, make, server, via):
    def sample(name: str):
        """One sample."""
        return EVERYTHING[name]

    names = ("json", "lone surrogate", "levels", "RGBA")
    server.script(Reply("Looking.", [Call("sample", {"name": n}) for n in names]), *["Yes."] * 3)
    setup = {"system_message": "Be brief.", "tools": [sample]}
    first = make("direct", db=db, session="ticket", **setup)
    via.run(first, ["Look.", IMAGES["RGB"]])
    second, unstored = make("direct", db=db, session="ticket", **setup), make("direct", **setup)
    assert_same_history(second.messages, first.messages)
    assert second.usage == first.usage and first.usage["usd"] > 0
    unstored.messages = first.messages
    via.run(second, "Sure?")
    via.run(unstored, "Sure?")
    assert server.requests[-1].raw == server.requests[-2].raw
    assert opened(db).usage["requests"] == 3
    assert "sk-" not in str(query(db, "SELECT * FROM stepframe_sessions, stepframe_rows"))


def test_each_row_is_stored_before_anyone_acts_on_it(db, via):
    seen = {}

    def peek(when):
        seen[when] = stored(db, "status")

    agent = opened(db, LOOK, "Done.", look=lambda: peek("in the tool"))
    for delta in via.iterate(agent, "Look."):
        peek(delta["type"])
    assert seen == {
        "tool_call": ["ok", "pending"],
        "in the tool": ["ok", "interrupted"],
        "tool_response": ["ok", "ok"],
        "text": ["ok", "ok"],
        "done": ["ok", "ok", "ok"],
    }


def test_a_parallel_result_is_stored_while_its_neighbour_still_runs(db, via):
    def slow():
        """Wait for the other call's result to be stored."""
        deadline = time.monotonic() + 20
        while stored(db, "status")[2] != "ok" and time.monotonic() < deadline:
            time.sleep(0.01)
        return stored(db, "response")[2]

    agent = opened(db, [ToolCall("slow", {}), ToolCall("quick", {})], "Done.", parallel_tools=True)
    via.run(agent, "Go.", tools=[slow, tool(name="quick", description="Quick.")(lambda: "first")])
    assert stored(db, "response")[1] == "first"


@pytest.mark.parametrize("hold_frame", [False, True])
def test_a_step_writes_no_more_in_a_long_session(db, via, monkeypatch, hold_frame):
    written, encode = [], store.encode_row
    monkeypatch.setattr(store, "encode_row", lambda row: written.append(row) or encode(row))
    counts = []
    for session, length in (("short", 2), ("long", 400)):
        opened(db, session=session).messages = [{"role": "user", "content": "Hi."}] * length
        written.clear()
        agent = opened(db, LOOK, "Done.", session=session)
        agent.frame = hold_frame and agent.messages
        via.run(agent, "Look.")
        counts.append(len(written))
    sizes = [size for (size,) in query(db, "SELECT length(state) FROM stepframe_sessions")]
    assert counts == [5, 5] and max(sizes) - min(sizes) < 20


def test_a_failed_request_leaves_a_free_session_that_goes_on(db, via):
    with pytest.raises(ModelError):
        via.run(opened(db, LOOK, ModelError("Bad request.", status=400)), "Look.")
    assert via.run(opened(db, "Done.")).text == "Done."
    assert stored(db, "role") == ["user", "tool", "assistant"]


def test_edits_are_stored(db, via):
    agent = opened(db, "One.", "Two.", "Three.")
    via.run(agent, "1")
    via.run(agent, "2")
    agent.messages = agent.messages.iloc[2:].assign(score=[1, 2])
    assert stored(db) == ["2", "Two."] and stored(db, "score") == [1, 2]

    agent.messages.loc[0, "content"] = "at the next reading"
    assert len(agent.messages) == 2 and stored(db)[0] == "at the next reading"
    agent.messages.loc[0, "content"] = "at the next turn"
    via.run(agent, "3")
    assert stored(db)[0] == "at the next turn"
    agent.messages.loc[0, "content"] = "when the agent goes"
    del agent
    gc.collect()
    assert stored(db) == ["when the agent goes", "Two.", "3", "Three."]


def run_and_exit(db, last_line):
    code = (
        "import sys, stepframe, stepframe.testing as t\n"
        "agent = stepframe.Agent(model=t.ScriptedModel('A b'), db=sys.argv[1], session='ticket')\n"
    )
    command = [sys.executable, "-c", code + last_line, db]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_last_edit_is_stored_at_exit(db):
    opened(db, "Hello.").run("Hi.")
    run_and_exit(db, "agent.messages.loc[0, 'content'] = 'Edited.'")
    assert stored(db) == ["Edited.", "Hello."]


def test_a_suspended_turn_is_freed_at_exit(db):
    run_and_exit(db, "next(deltas := agent.chat('Hi.'))")
    assert opened(db, "Hello.").run().text == "Hello."


def test_collecting_an_edited_agent_never_waits_for_its_own_thread(db):
    agent = opened(db, "Hello.")
    agent.run("Hi.")
    agent.messages.loc[0, "content"] = "Edited."
    agent.cycle, box = agent, [agent]
    del agent

    def drop_it_and_allocate(sql):
        box.clear()
        return [[] for _ in range(500_000)]

    database.database_at(db).run(drop_it_and_allocate)
    gc.collect()
    assert stored(db)[0] == "Edited." and gc.isenabled()


def test_the_system_message_given_to_setup_replaces_the_stored_one(db, via):
    via.run(opened(db, "One."), "1")
    via.run(opened(db, "Two.", system="Old."), "2")
    assert stored(db) == ["Old.", "1", "One.", "2", "Two."]
    via.run(opened(db, "Three.", system="New."), "3")
    assert stored(db) == ["New.", "1", "One.", "2", "Two.", "3", "Three."]


def test_a_loaded_file_replaces_the_stored_session(db, tmp_path):
    agent = opened(db, "One.", "Two.")
    agent.run("1")
    agent.save(tmp_path / "chat.jsonl")
    agent.run("2")
    opened(db).load(tmp_path / "chat.jsonl")
    assert stored(db) == ["1", "One."]


def test_a_second_worker_is_refused_during_a_turn_and_stale_after_it(db, via):
    first, second = opened(db, LOOK, "Done."), opened(db, "Me too.")
    deltas = via.iterate(first, "Look.")
    next(deltas)
    for action in (
        lambda: via.run(second, "Hi."),
        lambda: via.run(opened(db)),
        lambda: opened(db).reject(first.pending[0]),
        lambda: setattr(opened(db), "messages", []),
        lambda: Sessions(db).delete("ticket"),
    ):
        with pytest.raises(HistoryError, match="'ticket' is busy"):
            action()
    assert via.run(opened(db, "Free.", session="other"), "Hi.").text == "Free."
    list(deltas)
    with pytest.raises(HistoryError, match="changed by another worker.*Build the agent again"):
        via.run(second, "Hi.")
    via.run(opened(db, "Now."), "Hi.")
    assert stored(db, "role") == ["user", "tool", "assistant", "user", "assistant"]


def test_a_session_is_free_after_a_break(db, via):
    agent = opened(db, LOOK)
    for _ in via.iterate(agent, "Look."):
        break
    deadline = time.monotonic() + 5  # asyncio closes a dropped generator later
    while query(db, "SELECT holder FROM stepframe_sessions") != [(None,)]:
        assert time.monotonic() < deadline
        via.idle()
    assert via.run(opened(db, "Done.")).text == "Done."


def test_a_hold_outlasts_its_lease_while_the_worker_lives(db, via, monkeypatch):
    monkeypatch.setattr(store, "LEASE", 0.2)

    def look():
        lease = "SELECT held_until FROM stepframe_sessions"
        first, deadline = query(db, lease)[0][0], time.monotonic() + 20
        while query(db, lease)[0][0] < first + 0.2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return query(db, lease)[0][0] - first

    via.run(opened(db, LOOK, "Done.", look=look), "Look.")
    assert stored(db, "response")[1] >= 0.2


def test_a_worker_that_lost_its_hold_runs_nothing_and_writes_nothing(db, via):
    ran = []
    deltas = via.iterate(opened(db, LOOK, look=lambda: ran.append("late")), "Look.")
    next(deltas)
    query(db, "UPDATE stepframe_sessions SET held_until = 0, holder = NULL")
    via.run(opened(db, "Done.", look=lambda: ran.append("successor")))
    with pytest.raises(HistoryError, match="changed by another worker"):
        list(deltas)
    assert ran == ["successor"] and stored(db, "status") == ["ok"] * 3


def test_achat_keeps_the_store_off_the_event_loop(db, monkeypatch):
    agent, threads, run = opened(db, LOOK, "Done."), set(), database.Database.run
    asked = threading.Event()

    def watched(*args, **kwargs):
        threads.add(threading.current_thread())
        asked.set()
        return run(*args, **kwargs)

    async def main():
        with locked(db):  # only this loop can lift the lock, so it must not be the one to wait
            turn = asyncio.create_task(agent.arun("Look."))
            await asyncio.to_thread(asked.wait)
            await asyncio.sleep(0.05)
            assert not turn.done()
        return await turn

    monkeypatch.setattr(database.Database, "run", watched)
    assert asyncio.run(main()).text == "Done."
    assert threading.current_thread() not in threads


def test_a_new_achat_closes_a_suspended_turn_off_the_event_loop(db, monkeypatch):
    agent, threads, run = opened(db, LOOK, "Done."), set(), database.Database.run

    def watched(*args, **kwargs):
        threads.add(threading.current_thread())
        return run(*args, **kwargs)

    async def main():
        suspended = agent.achat("Look.")
        await anext(suspended)
        return await agent.arun()

    monkeypatch.setattr(database.Database, "run", watched)
    assert asyncio.run(main()).text == "Done."
    assert threading.current_thread() not in threads


def test_a_cancelled_turn_is_stored_and_freed(db):
    async def main():
        async def look():
            turn.cancel()
            await asyncio.sleep(20)

        turn = asyncio.create_task(opened(db, LOOK, look=look).arun("Look."))
        await asyncio.wait([turn])
        assert turn.cancelled()

    asyncio.run(main())
    assert opened(db, "Unsure.").run().text == "Unsure."
    assert stored(db, "status") == ["ok", "interrupted", "ok"]


def test_many_sessions_run_at_once_on_a_few_connections(db):
    agents = [opened(db, LOOK, f"Done {n}.", session=f"s{n:02}") for n in range(20)]

    async def main():
        await asyncio.gather(*(agent.arun("Look.") for agent in agents))

    asyncio.run(main())
    frame = Sessions(db).frame()
    assert list(frame.content[frame.role == "assistant"]) == [f"Done {n}." for n in range(20)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_turn_has_connections_of_its_own(db):
    def look():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: opened(db, "Child.", session="child").run("Hi.")
        )
        child.start()
        child.join()
        return child.exitcode

    opened(db, LOOK, "Done.", look=look).run("Look.")
    assert stored(db, "response")[1] == 0 and Sessions(db).names() == ["child", "ticket"]


def test_sessions_lists_reads_and_deletes(db):
    opened(db, LOOK, "Done.", session="b", prices={"input": 1, "output": 2}).run("Look.")
    agent = opened(db, "Hello.", session="a", prices={"input": 1, "output": 2})
    agent.run("Hi.")
    agent.messages = agent.messages.assign(score=[1, 2], session="mine")
    opened(db, session="only opened")
    sessions = Sessions(db)
    frame = sessions.frame()
    assert sessions.names() == ["a", "b"] and list(frame.session) == ["a"] * 2 + ["b"] * 3
    assert frame.groupby("session").usd.sum()["a"] == agent.usage["usd"] > 0
    assert frame.tool.value_counts().to_dict() == {"look": 1}
    assert list(frame.score) == [1, 2, pd.NA, pd.NA, pd.NA] and frame.own_session[0] == "mine"

    sessions.delete("a")
    with pytest.raises(HistoryError, match="no session 'a'"):
        sessions.delete("a")
    with pytest.raises(HistoryError, match="deleted by another worker"):
        agent.run("Still there?")
    assert query(db, "SELECT DISTINCT session FROM stepframe_rows") == [("b",)]
    sessions.delete("b")
    assert sessions.names() == [] and sessions.frame().shape == (0, len(frame.columns) - 2)


def test_names_are_data(db):
    names = ["'; DROP TABLE stepframe_rows; --", "../up", "%s ? {now}", "%", "A", "a", "a "]
    names.append("".join(chr(0x1F300 + n) for n in range(500)))
    for name in names:
        opened(db, "Hello.", session=name).run(name)
    Sessions(db).delete(names.pop(3))
    frame = Sessions(db).frame().query("role == 'user'")
    assert list(frame.session) == list(frame.content) == sorted(names)
    for name in ("", "x" * 501, "a\0", "\ud83d", 17):
        with pytest.raises(TypeError if name == 17 else ValueError, match="session's name"):
            opened(db, session=name)


@only_sqlite
def test_files_are_private_and_one_is_left_at_rest(db):
    folder = Path(db).parent
    agent = opened(Path(db), LOOK, "Done.", look=lambda: [mode_of(p) for p in folder.iterdir()])
    agent.run("Look.")
    assert agent.messages.response[1] == [0o600] * 3
    assert os.listdir(folder) == ["chats.db"]


def test_a_place_that_is_no_store_is_named(tmp_path):
    for place in ("", ":memory:", "sqlite:///chats.db", "postgresql://me:p@ss@127.0.0.1/x"):
        with pytest.raises(ValueError, match="db "):
            opened(place)
    with pytest.raises(ValueError, match="go together"):
        Agent(db=tmp_path / "chats.db")
    with pytest.raises(HistoryError, match="no store at .*typo.db"):
        Sessions(tmp_path / "typo.db")
    with pytest.raises(HistoryError, match="missing.*No such file"):
        opened(tmp_path / "missing" / "chats.db")
    (notes := tmp_path / "notes.txt").write_text("Notes. " * 100)
    with pytest.raises(HistoryError, match="notes.txt: file is not a database"):
        opened(notes)
    assert notes.read_text() == "Notes. " * 100


def test_a_url_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"\[postgres\]"):
        opened("postgresql://127.0.0.1/chats")


def test_a_newer_or_damaged_store_is_an_error(db):
    opened(db, "Hello.").run("Hi.")
    query(db, "UPDATE stepframe_rows SET line = '{' WHERE position = 1")
    with pytest.raises(HistoryError, match="Row 1 of the session 'ticket' is damaged"):
        opened(db)
    Sessions(db).delete("ticket")
    query(db, "UPDATE stepframe_format SET version = 3")
    with pytest.raises(HistoryError, match="version 3.*Upgrade"):
        opened(db)


def test_a_version_1_store_opens_and_is_migrated_by_the_first_write(db):
    """Never rewrite this dump: it stands for the stores that users have."""
    script = (Path(__file__).parents[1] / "data" / "version-1.sql").read_text("utf-8")
    with closing(connect(db)) as link:
        link.execute(script) if "://" in db else link.executescript(script)
    claims = query(db, "SELECT * FROM stepframe_claims")
    assert Sessions(db).names() == ["ticket"]
    assert query(db, "SELECT max(version) FROM stepframe_format") == [(1,)]
    refund = tool(name="refund", description="Refund.", needs_approval=True)(lambda usd: usd)
    agent = Agent(model=ScriptedModel("Done."), tools=[refund], db=db, session="ticket")
    assert agent.usage["requests"] == 3 and agent.messages.response[2] == EVERYTHING["json"]
    agent.approve(*agent.pending)
    assert agent.run().text == "Done." and stored(db, "response")[-2] == 40
    assert query(db, "SELECT max(version) FROM stepframe_format") == [(2,)]
    migrated = query(db, "SELECT * FROM stepframe_claims")
    assert {(*claim, None, None) for claim in claims} < set(migrated) and len(migrated) == 3
