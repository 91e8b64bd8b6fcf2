import asyncio
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial

import pandas as pd
import pytest
from fake_provider import Reply
from PIL import Image
from support.agents import ROOT
from support.batches import Clerk, batch, failing, names, version_1_calls

from stepframe import Agent, HistoryError, ModelError, arun_batch
from stepframe.schema import Int, structured_outputs_gen
from stepframe.sessions import Sessions


@pytest.fixture
def db(tmp_path):
    return tmp_path / "batch.db"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_the_same_call_sends_nothing_and_gives_the_same_table(via, db):
    clerk, schema = Clerk(str), structured_outputs_gen("n", [Int("n")])
    inputs = pd.Series(['{"n": 1}', None, '{"n": 2}'], index=["a", "a", "b"])
    first = batch(via, clerk.agent, inputs, json_mode=schema, checkpoint=db)
    again = batch(via, clerk.agent, inputs, json_mode=schema, checkpoint=str(db))
    pd.testing.assert_frame_equal(first, again)
    assert len(clerk.asked) == 2
    assert Sessions(db).frame().usd.sum() == 2


def test_what_a_checkpoint_stores_does_not_drift(via, db):
    """If it did, an upgrade would pay again for every stored row."""
    make_agent, schema = lambda: Clerk(str).agent(system_message="Count."), {"type": "object"}
    batch(via, make_agent, ['{"n": 1}'], json_mode=schema, checkpoint=db)
    [row] = Sessions(db).frame().itertuples()
    assert row.session.startswith("run_batch/") and (row.status, row.usd) == ("ok", 1)
    assert row.key == "ec311d2531b3a1cad6ef220c032a6670"
    assert (row.content, row.output) == ('{"n": 1}', {"n": 1})


def test_a_checkpoint_that_fails_stops_the_batch_and_loses_no_answer(via, db):
    def answer(text):
        if text == "row 5":
            with closing(sqlite3.connect(db, timeout=60)) as connection:
                connection.execute("DROP TABLE stepframe_rows")
        return text

    clerk = Clerk(answer)
    with pytest.raises(HistoryError) as caught:
        batch(via, clerk.agent, names(100), checkpoint=db, concurrency=4)
    assert 6 <= caught.value.results.text.count() == clerk.billed < 20


def test_a_long_batch_resumes_from_several_sessions(via, db, monkeypatch):
    monkeypatch.setattr("stepframe.batch._checkpoint.SESSION_ROWS", 3)
    clerk = Clerk(lambda text: str(len(clerk.asked)))
    for _ in range(2):
        results = batch(via, clerk.agent, ["same"] * 8, checkpoint=db, concurrency=1)
        assert results.text.tolist() == list("12345678")
    assert len(Sessions(db).names()) == 3


def test_rows_are_known_by_content_and_equal_rows_get_an_answer_each(via, db):
    clerk = Clerk(lambda text: f"{text}{len(clerk.asked)}")
    batch(via, clerk.agent, ["a", "b", "a"], checkpoint=db, concurrency=1)
    results = batch(via, clerk.agent, ["c", "a", "a", "a", "b"], checkpoint=db, concurrency=1)
    assert results.text.tolist() == ["c4", "a1", "a3", "a5", "b2"]


def test_a_changed_model_system_message_or_schema_is_done_again(via, db):
    class Typed(Agent):
        def structured_outputs(self):
            return structured_outputs_gen("n", [Int("n", self.hint)])

    def asked(name="one", system="Be brief.", hint="a count", json_mode=True, **setup):
        clerk, Typed.hint = Clerk(str, name=name), hint
        arguments = {"json_mode": json_mode, "checkpoint": db}
        batch(via, lambda: Typed(system, clerk, **setup), ['{"n": 1}'], **arguments)
        return len(clerk.asked)

    changes = [{}, {"name": "two"}, {"system": "Be kind."}, {"hint": "age"}, {"json_mode": False}]
    assert [asked(**change) for change in changes * 2] == [1] * 5 + [0] * 5
    assert asked(api_key="sk-rotated-0123456789") == 0


def test_a_changed_image_or_table_is_done_again(via, db, tmp_path):
    clerk, path = Clerk(lambda text: "seen"), tmp_path / "scan.png"
    table = pd.DataFrame({"n": range(500)})

    def asked(colour):
        clerk.asked.clear()
        Image.new("RGB", (4, 4), colour).save(path)
        inputs = [path, ["Look", Image.new("RGB", (4, 4), colour)], table, tmp_path / "gone.png"]
        results = batch(via, clerk.agent, inputs, checkpoint=db)
        assert results.status.tolist() == ["ok", "ok", "ok", "error"]
        return len(clerk.asked)

    assert (asked("red"), asked("red"), asked("blue")) == (3, 0, 2)
    table.loc[250, "n"] = -1  # beyond the preview that the model is shown
    assert asked("blue") == 1


def test_failed_rows_are_tried_again_and_keep_what_they_cost(via, db):
    flaky = Clerk(failing(ModelError("no", status=400), on=lambda text: text == "b"), steps=2)
    batch(via, flaky.agent, ["a", "b"], checkpoint=db)
    clerk = Clerk(steps=2)
    for _ in range(2):
        results = batch(via, clerk.agent, ["a", "b"], checkpoint=db)
        assert clerk.asked == ["b"] and results.usd.tolist() == [2, 2]


def test_a_paid_failure_that_ran_no_tool_starts_again_and_keeps_its_cost(via, db):
    arguments = {"checkpoint": db, "json_mode": True}
    batch(via, partial(Clerk().agent, repairs=1), ["{b}"], **arguments)
    clerk = Clerk(lambda text: "{}")
    for _ in range(2):
        assert batch(via, clerk.agent, ["{b}"], **arguments).usd.tolist() == [3]
    assert clerk.billed == 1


def test_a_checkpoint_that_version_1_wrote_is_not_paid_for_again(via, db):
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript((ROOT / "tests/data/version-1-checkpoint.sql").read_text("utf-8"))
    clerk = Clerk(str)
    for make_agent, inputs, arguments in version_1_calls(clerk):
        changed = partial(make_agent, temperature=0.3)  # a row with no digest is kept
        results = batch(via, changed, inputs, checkpoint=db, **arguments)
        assert (results.status == "ok").all() and (results.usd == 1).all()
    assert not clerk.asked
    assert batch(via, clerk.agent, ["a"] * 3, checkpoint=db).usd.sum() == 3
    assert clerk.asked == ["a"]


def test_the_cap_counts_the_rows_that_the_checkpoint_gives(via, db):
    clerk = Clerk()
    for cap, rows in [(4, names(10)), (4, names(10)[::-1]), (7, names(10))]:
        with pytest.warns(UserWarning, match="Raise it and call again"):
            results = batch(via, clerk.agent, rows, max_usd=cap, checkpoint=db)
        assert clerk.billed == results.usd.sum() == cap
    others = batch(via, clerk.agent, ["new", "newer"], max_usd=2, checkpoint=db)
    assert others.text.tolist() == ["NEW", "NEWER"]


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(via, db):
    clerk = Clerk()
    db.write_text("id,body\n" * 100)
    with pytest.raises(HistoryError):
        batch(via, clerk.agent, ["a"], checkpoint=db)
    assert not clerk.asked and db.read_text() == "id,body\n" * 100


def test_batches_may_share_a_checkpoint_at_once(db):
    clerk = Clerk()

    async def main():
        parts = (names(20)[:10], names(20)[10:])
        await asyncio.gather(*(arun_batch(clerk.agent, part, checkpoint=db) for part in parts))
        return await arun_batch(clerk.agent, names(20), checkpoint=db)

    assert (asyncio.run(main()).status == "ok").all() and len(clerk.asked) == 20


@pytest.mark.parametrize("cancels, kept", [(1, 4), (2, 0)])
def test_cancelling_finishes_the_rows_in_flight_and_twice_abandons_them(db, cancels, kept):
    async def main():
        gate = asyncio.Event()
        clerk = Clerk(pause=lambda text: gate.wait())
        arguments = {"checkpoint": db, "concurrency": 4, "progress": False}
        task = asyncio.create_task(arun_batch(clerk.agent, names(10), **arguments))
        while clerk.open < 4:
            await asyncio.sleep(0.001)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0.01)
        gate.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(clerk.asked) == 4
        await arun_batch(clerk.agent, names(10), **arguments)
        assert len(clerk.asked) == 4 + 10 - kept

    asyncio.run(main())


PROGRAM = """
import signal, sys
from stepframe import Agent, OpenAICompatible, run_batch

signal.signal(signal.SIGINT, signal.default_int_handler)
model = OpenAICompatible("gpt-4o-mini", *sys.argv[2:])
try:
    rows = [f"row {number}" for number in range(30)]
    run_batch(lambda: Agent(model=model), rows, concurrency=4, checkpoint=sys.argv[1])
except KeyboardInterrupt as stop:
    print((stop.results.status == "ok").sum())
"""


@pytest.mark.parametrize("how, kept", [(signal.SIGINT, 14), (signal.SIGKILL, 10)])
def test_after_a_signal_only_the_unfinished_rows_are_done(server, make, db, how, kept):
    gate, address = threading.Event(), server.params("openai")
    server.script(*["early"] * 10)
    server.respond = lambda request: gate.wait(60) and Reply("late")
    command = [sys.executable, "-c", PROGRAM, db, address["api_base"], address["api_key"]]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as program:
        try:
            until(lambda: len(server.requests) == 14)
            program.send_signal(how)
            notice = next((line for line in program.stderr if "Interrupt again" in line), None)
        finally:
            gate.set()
        printed, rest = program.stdout.read(), program.stderr.read()
    if how == signal.SIGINT:
        assert notice and printed == "14\n" and "Error" not in rest
    results = asyncio.run(
        arun_batch(lambda: make("direct"), names(30), checkpoint=db, progress=False)
    )
    assert (results.text == "early").sum() == 10 and (results.status == "ok").all()
    assert len(server.requests) == 14 + 30 - kept
