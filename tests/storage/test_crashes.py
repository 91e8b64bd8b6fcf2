"""With a store, a call runs at most once and no finished result is lost, whatever fails.

STEPFRAME_KILLS=200 sets the number of kills, and also waits out a dead worker's real lease.
"""

import asyncio
import itertools
import json
import os
import random
import re
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
from fake_provider import Call, Reply
from fake_provider.client_side import until
from support import workers
from support.stores import Proxy, db, full_disk, only_postgres, query  # noqa: F401
from support.workers import appender, nested, receive, worker

from stepframe import Agent, HistoryError, ToolCall
from stepframe._storage import dialects, store
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

# ruff: noqa: F811

KILLS = int(os.environ.get("STEPFRAME_KILLS", 0))
APPEND = ToolCall("append", {"line": "once"}, "c1")


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "log").touch()
    return path


def opened(db, *replies, session="ticket", **setup):
    return Agent(model=ScriptedModel(*replies), db=db, session=session, **setup)


def calls_in(db, session="ticket"):
    rows = opened(db, session=session).messages.query("role == 'tool'")
    return {row.arguments["line"]: (row.status, row.response) for row in rows.itertuples()}


def calls_at_any_depth(db, session):
    """From the stored rows or, once a sub-agent has finished, from the answer that repeats them."""
    rows, calls = (store.Store(db, session).read() or [[]])[0], {}
    for row in rows:
        if row.role == "tool" and "line" in row.arguments:
            calls[row.arguments["line"]] = row.status, row.response
        elif row.role == "tool" and row.status == "ok":
            calls |= {line: tuple(outcome) for line, outcome in json.loads(row.response).items()}
    return calls


@pytest.mark.parametrize("depth", [0, 2])
def test_kill_9_at_random_points(db, server, log, depth):
    numbers, script, dice, lines_by_id = itertools.count(), random.Random(1), random.Random(2), {}

    def respond(request):
        names = ["append", "append_approved", "append_together", "append_together"]
        chosen = {str(next(numbers)): n for n in sorted(script.sample(names, script.randrange(4)))}
        lines_by_id.update({f"call_{line}": line for line in chosen})
        if chosen:
            made = [Call(name, {"line": line}, f"call_{line}") for line, name in chosen.items()]
            return Reply("Working.", made, usage=(1, 1))
        seen = {
            lines_by_id[call_id]: ["ok" if text.startswith("wrote") else "interrupted", text]
            for call_id, text in request.results
            if not text.startswith("Cancelled")
        }
        return Reply(json.dumps(seen), usage=(1, 1))

    server.respond, calls, spent = respond, {}, {}
    for kill in range(KILLS or 6):
        session = f"run {kill // 25}"  # short requests, so that most kills land near the store
        job = db, session, log, server.params("openai"), kill % 2, depth
        with worker(workers.work_for_ever, *job) as pipe:
            deltas = [receive(pipe) for _ in range(dice.randint(1, 12 + 4 * depth))]
            time.sleep(dice.uniform(0, 0.01))
        with suppress(EOFError):
            while True:
                deltas.append(pipe.recv())

        before, now = calls, calls_at_any_depth(db, session)
        calls = {line: call for line, call in calls.items() if call[2] != session}
        calls |= {line: (*call, session) for line, call in now.items()}
        finished = {line for line, call in calls.items() if call[0] == "ok"}
        started = {line for line, call in calls.items() if call[0] == "interrupted"}
        lines = log.read_text().split()
        assert len(lines) == len(set(lines))
        assert finished <= set(lines) <= finished | started
        assert all(calls[line][1] == f"wrote {line}" for line in finished)
        for delta in deltas:
            while delta["type"] == "tool_progress":
                delta = delta["progress"]
            if delta["type"] == "tool_response" and delta["name"] != "helper":
                line = json.loads(delta["arguments"])["line"]
                assert calls[line][:2] == (delta["status"], delta["response"])
        assert before.keys() <= calls.keys()
        assert all(line in finished for line, call in before.items() if call[0] == "ok")

        # A request costs a dollar, and a kill can lose only the one that was under way.
        earlier, spent[session] = spent.get(session, 0), opened(db, session=session).usage["usd"]
        assert spent[session] >= earlier
        assert 0 <= len(server.requests) - round(sum(spent.values())) <= kill + 1
        assert not server.refused
    assert finished
    print(Counter(call[0] for call in calls.values()), len(lines), "lines written")


def test_a_call_that_died_is_interrupted_and_the_hold_lapses(db, log, via):
    job = db, log, None if KILLS else 0.5, via.name == "async"
    with worker(workers.die_in_the_tool, *job) as pipe, pytest.raises(EOFError):
        receive(pipe)
    died, model = time.monotonic(), ScriptedModel("Unsure.")
    agent = Agent(model=model, tools=[appender(log)], db=db, session="ticket")
    while not model.requests:
        try:
            via.run(agent)
        except HistoryError as error:
            assert "is busy" in str(error) and time.monotonic() - died < 15
            time.sleep(0.1)
    assert store.LEASE < 15
    assert "may have run" in model.requests[0]["messages"][-1]["content"]
    assert log.read_text() == "once\n" and calls_in(db)["once"][0] == "interrupted"


def all_at_once(job, arguments):
    with ExitStack() as stack:
        pipes = [stack.enter_context(worker(job, *each)) for each in arguments]
        for pipe in pipes:
            receive(pipe)
        for pipe in pipes:
            pipe.send("go")
        return [receive(pipe) for pipe in pipes]


@pytest.mark.parametrize("depth", [0, 2])
def test_eight_processes_approve_and_resume_one_call(db, log, depth):
    clerk = {"model": ScriptedModel(APPEND), "tools": [appender(log, needs_approval=True)]}
    (agent := nested(depth, clerk, db=db, session="ticket")).run("Go.")
    jobs = [(db, log, n % 2, depth, agent.pending[0].tool_call_id) for n in range(8)]
    outcomes = all_at_once(workers.approve_and_resume, jobs)
    assert log.read_text() == "once\n" and "finished" in outcomes
    for outcome in outcomes:
        assert re.search("^finished|is busy|changed by another worker|No open call", outcome)
    rows = (agent := opened(db)).messages
    assert list(rows.role) == ["user", "tool", "assistant"] and set(rows.status) == {"ok"}
    assert agent.usage["requests"] == 2 * (depth + 1)


def test_eight_processes_create_one_store(db):
    assert all_at_once(workers.start_a_session, [(db, n) for n in "abcdefgh"]) == ["Hello."] * 8
    assert Sessions(db).names() == list("abcdefgh")


@pytest.mark.parametrize("hook, runs", [("before_call", 0), ("after_call", 1)])
def test_a_full_disk_is_a_clear_error_and_loses_nothing(db, log, via, hook, runs):
    line = random.Random(0).randbytes(20_000).hex()  # too long for any room left in a page
    filled = []

    def fill(*_):
        filled.append(filled or disk.enter_context(full_disk(db)))

    call = ToolCall("append", {"line": line})
    agent = opened(db, call, "Done.", tools=[appender(log)], **{hook: fill})
    with ExitStack() as disk, pytest.raises(HistoryError, match="Cannot write to .* free space"):
        via.run(agent, "Go.")
    assert len(log.read_text().split()) == runs
    assert calls_in(db)[line][0] == ("interrupted" if runs else "pending")
    assert via.run(agent).text == "Done."
    assert log.read_text().split() == [line] and calls_in(db) == {line: ("ok", f"wrote {line}")}


@only_postgres
@pytest.mark.parametrize("hook", ["before_call", "after_call"])
@pytest.mark.parametrize("fault", [{"down": True}, {"at_commit": "outage"}], ids=["down", "commit"])
def test_a_dropped_connection_is_a_clear_error_and_loses_nothing(db, log, via, hook, fault):
    faults = [{}, fault]
    with Proxy(db) as proxy:
        hooks = {hook: lambda *_: vars(proxy).update(faults.pop())}
        agent = opened(proxy.url, APPEND, "Done.", tools=[appender(log)], **hooks)
        with pytest.raises(HistoryError, match="Cannot write to the PostgreSQL") as raised:
            via.run(agent, "Go.")
        assert log.read_text() == ("once\n" if hook == "after_call" else "")
        assert list(calls_in(db)) == ["once"]
        assert proxy.url not in "".join(traceback.format_exception(raised.value))
        proxy.down = False
        assert via.run(agent).text == "Done."
    assert log.read_text() == "once\n" and calls_in(db) == {"once": ("ok", "wrote once")}


@only_postgres
@pytest.mark.parametrize("hook", ["before_call", "after_call"])
def test_a_commit_whose_answer_is_lost_is_repeated_unnoticed(db, log, via, hook):
    with Proxy(db) as proxy:
        hooks = {hook: lambda *_: setattr(proxy, "at_commit", "blip")}
        agent = opened(proxy.url, APPEND, "Done.", tools=[appender(log)], **hooks)
        assert via.run(agent, "Go.").text == "Done." and proxy.at_commit is None
    assert log.read_text() == "once\n" and calls_in(db) == {"once": ("ok", "wrote once")}


@only_postgres
@pytest.mark.parametrize("hook", ["before_call", "after_call"])
def test_a_silent_server_is_one_clear_error_and_loses_nothing(db, log, via, hook, monkeypatch):
    assert dialects.WAIT < dialects.SILENCE < 30
    if not KILLS:
        monkeypatch.setattr(dialects, "SILENCE", 2)
    silences = [False, True]
    with Proxy(db) as proxy:
        hooks = {hook: lambda *_: setattr(proxy, "silent", silences.pop())}
        agent = opened(proxy.url, APPEND, "Done.", tools=[appender(log)], **hooks)
        with pytest.raises(HistoryError, match="no answer|timeout expired") as raised:
            via.run(agent, "Go.")
        assert raised.value.__context__ is None  # the clean-up did not wait all over again
        proxy.silent = False
        assert via.run(agent).text == "Done."
    assert log.read_text() == "once\n" and calls_in(db) == {"once": ("ok", "wrote once")}


@only_postgres
def test_a_silent_server_holds_up_neither_cancelling_nor_the_program(db, log):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        proxy.silent = True
        turns = [asyncio.wait_for(agent.arun("Go."), 0.2) for agent in agents]
        outcomes = await asyncio.gather(*turns, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {asyncio.TimeoutError}
        assert await asyncio.to_thread(lambda: "alive") == "alive"
        assert not database._silences  # so none of this waited for the server to be given up on

    with Proxy(db) as proxy:
        (neighbour := store.Store(proxy.url, "neighbour")).hold()
        database = neighbour._database
        agents = [opened(proxy.url, "Done.", session=f"s{n}") for n in range(12)]
        asyncio.run(main())
        proxy.silent = False
        neighbour.release()
        assert [agent.run("Again.").text for agent in agents] == ["Done."] * 12
        until(lambda: not query(db, "SELECT 1 FROM stepframe_sessions WHERE holder IS NOT NULL"))


@only_postgres
def test_those_who_wait_for_a_connection_to_a_silent_server_fail_with_it(db):
    async def main():
        return await asyncio.gather(*(a.arun("Go.") for a in agents), return_exceptions=True)

    with Proxy(db) as proxy:
        url = f"{proxy.url}&connect_timeout=2"
        (neighbour := store.Store(url, "neighbour")).hold()
        agents = [opened(url, session=f"s{n}") for n in range(40)]
        neighbour.release()
        proxy.silent = True
        assert all(isinstance(outcome, HistoryError) for outcome in asyncio.run(main()))
        assert neighbour._database._silences <= dialects.Postgres.connections


@only_postgres
def test_an_error_does_not_show_the_password(db):
    parts = urlsplit(db)
    url = parts._replace(netloc=f"nobody:hunter2@{parts.netloc.rpartition('@')[2]}").geturl()
    with pytest.raises(HistoryError, match="Cannot read the PostgreSQL database") as raised:
        opened(url)
    assert "hunter2" not in str(raised.value) and raised.value.__context__ is None
