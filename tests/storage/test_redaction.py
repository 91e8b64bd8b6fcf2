"""What an edit or a deletion removes is gone from the store."""

import gc
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.stores import connect, db, only_sqlite, query  # noqa: F401

from stepframe import Agent, HistoryError, ToolCall, tool
from stepframe._history import cells
from stepframe._storage import database
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

# ruff: noqa: F811

LOOK = ToolCall("look", {})


def opened(db, *replies, result=None, session="ticket"):
    tools = [tool(name="look")(lambda: result)]
    return Agent(model=ScriptedModel(*replies), tools=tools, db=db, session=session)


def people(count=100):
    return pd.DataFrame({"n": range(count), "ssn": [f"SSN-{n}" for n in range(count)]})


def files_of(db):
    return b"".join(path.read_bytes() for path in Path(db).parent.iterdir())


@pytest.mark.parametrize("then", ["a turn", "close", "collection"])
@pytest.mark.parametrize("count", [100, 60_000])
def test_an_edit_past_a_tables_preview_is_stored(db, then, count):
    agent = opened(db, LOOK, "Done.", "Yes.", "Yes.", result=people(count))
    agent.run("Look.")
    table = agent.messages.response[1]
    agent.run("Sure?")  # the frame is gone by now, and only the table is held
    table.loc[50, "ssn"] = "REDACTED"
    if then == "collection":
        del agent
        gc.collect()
    else:
        agent.close() if then == "close" else agent.run("Really?")
    assert list(opened(db).messages.response[1].ssn[49:52]) == ["SSN-49", "REDACTED", "SSN-51"]


@only_sqlite
def test_edits_of_nested_tables_and_arrays_are_stored_at_the_next_reading(db):
    result = {"people": people(), "weights": np.ones(5000, "float32")}
    opened(db, LOOK, "Done.", result=result).run("Look.")
    agent = opened(db)
    agent.messages.response[1]["people"].loc[50, "n"] = -1
    agent.messages.response[1]["weights"][4000] = 2
    assert len(agent.messages) == 3
    stored = opened(db).messages.response[1]
    assert (stored["people"].n[50], stored["weights"][4000]) == (-1, 2)


@only_sqlite
def test_looking_at_a_table_writes_nothing(db):
    table = people().assign(a=1.5, b=2.5, when=pd.Timestamp(0), odd=[{"k": [1]}] * 100)
    opened(db, LOOK, "Done.", result=table).run("Look.")
    before = query(db, "SELECT revision FROM stepframe_sessions")
    with opened(db) as agent:
        table = agent.messages.response[1]
        assert len(table.to_numpy()) == len(table.T.T) == 100 and table.describe().size
        assert table.loc[50, "ssn"] in table.to_csv() and table.groupby("ssn").a.sum().size
    assert query(db, "SELECT revision FROM stepframe_sessions") == before


def test_a_table_that_is_edited_as_it_arrives_is_sent_as_edited(via):
    model = ScriptedModel(LOOK, "Done.")
    agent = Agent(model=model, tools=[tool(name="look")(people)])
    for delta in via.iterate(agent, "Look."):
        if delta["type"] == "tool_response":
            agent.messages.response[1].loc[0, "ssn"] = "REDACTED"
    assert "0,REDACTED" in model.requests[-1]["messages"][-1]["content"]


@only_sqlite
def test_tables_are_read_only_once_handed_out_and_not_at_every_step(db, monkeypatch):
    read, content = [], cells._content
    monkeypatch.setattr(cells, "_content", lambda part: read.append(1) or content(part))
    agent = opened(db, *[*[LOOK] * 12, "Done."] * 2, result=people(20))
    agent.run("Look.")
    assert not read
    frame = agent.messages
    agent.run("Look again.")
    assert len(frame) == 28 and 24 <= len(read) <= 24 * 3


@only_sqlite
@pytest.mark.parametrize("how", ["deleted", "edited"])
def test_removed_text_leaves_the_files_while_another_turn_is_open(db, how):
    next(other := opened(db, "Some words.", session="other").chat("Hi."))
    (agent := opened(db, LOOK, "Done.", result="SECRET " * 5000)).run("A SECRET.")
    assert b"SECRET" in files_of(db)
    if how == "deleted":
        Sessions(db).delete("ticket")
    else:
        agent.messages = []
    assert b"SECRET" not in files_of(db) and list(other)[-1]["text"] == "Some words."


@only_sqlite
def test_a_reader_that_keeps_deleted_text_alive_is_reported(db, monkeypatch):
    monkeypatch.setattr(database, "WAIT", 0)
    opened(db, "Hello.").run("A SECRET.")
    with closing(connect(db)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM stepframe_rows").fetchall()
        with pytest.raises(HistoryError, match="is deleted, but its text is still"):
            Sessions(db).delete("ticket")
    assert Sessions(db).names() == [] and b"SECRET" not in files_of(db)
