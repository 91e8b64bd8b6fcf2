"""With a store, a call runs at most once and no finished result is lost, whatever fails.

STEPFRAME_KILLS=200 sets the number of kills, and also waits out a dead worker's real lease.
"""

import itertools
import json
import os
import random
import re
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
from fake_provider import Call, Reply
from support import workers
from support.stores import Proxy, db, full_disk, only_postgres  # noqa: F401
from support.workers import appender, receive, worker

from stepframe import Agent, HistoryError, ToolCall
from stepframe._storage import store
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


def test_kill_9_at_random_points(db, server, log, make):
    numbers, script, dice = itertools.count(), random.Random(1), random.Random(2)

    def respond(request):
        names = ["append", "append_approved", "append_together", "append_together"]
        chosen = sorted(script.sample(names, script.randrange(4)))
        return Reply("Working.", [Call(name, {"line": str(next(numbers))}) for name in chosen])

    server.respond, calls = respond, {}
    for kill in range(KILLS or 6):
        session = f"run {kill // 25}"  # short requests, so that most kills land near the store
        job = db, session, log, server.params("openai"), kill % 2
        with worker(workers.work_for_ever, *job) as pipe:
            deltas = [receive(pipe) for _ in range(dice.randint(1, 12))]
            time.sleep(dice.uniform(0, 0.01))
        with suppress(EOFError):
            while True:
                deltas.append(pipe.recv())

        before, calls = calls, calls | calls_in(db, session)
        finished = {line for line, (status, _) in calls.items() if status == "ok"}
        started = {line for line, (status, _) in calls.items() if status == "interrupted"}
        lines = log.read_text().split()
        assert len(lines) == len(set(lines))
        assert finished <= set(lines) <= finished | started
        assert all(calls[line] == ("ok", f"wrote {line}") for line in finished)
        for delta in deltas:
            if delta["type"] == "tool_response":
                line = json.loads(delta["arguments"])["line"]
                assert calls[line] == (delta["status"], delta["response"])
        in_store = set(Sessions(db).frame().arguments.dropna().str.get("line"))
        assert set(before) <= in_store
        assert all(line in finished for line, (status, _) in before.items() if status == "ok")
        assert not server.refused
    assert finished
    print(Counter(status for status, _ in calls.values()), len(lines), "lines written")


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


def test_eight_processes_approve_and_resume_one_call(db, log):
    opened(db, APPEND, tools=[appender(log, needs_approval=True)]).run("Go.")
    outcomes = all_at_once(workers.approve_and_resume, [(db, log, n % 2) for n in range(8)])
    assert log.read_text() == "once\n" and "finished" in outcomes
    for outcome in outcomes:
        assert re.search("^finished|is busy|changed by another worker|No open call", outcome)
    rows = opened(db).messages
    assert list(rows.role) == ["user", "tool", "assistant"] and set(rows.status) == {"ok"}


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
def test_an_error_does_not_show_the_password(db):
    parts = urlsplit(db)
    url = parts._replace(netloc=f"nobody:hunter2@{parts.netloc.rpartition('@')[2]}").geturl()
    with pytest.raises(HistoryError, match="Cannot read the PostgreSQL database") as raised:
        opened(url)
    assert "hunter2" not in str(raised.value) and raised.value.__context__ is None
