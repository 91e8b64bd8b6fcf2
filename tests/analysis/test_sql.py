"""`sql` gives DuckDB's own answers, over the conversation's tables and nothing else."""

import asyncio
import json
import os
import signal
import threading
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.desk import HANDLE, Desk

from stepframe import Agent, ToolCall, tool
from stepframe.analysis import _query, make_sql, sql
from stepframe.testing import ScriptedModel

ORDERS = pd.DataFrame({"shop": ["a", "b", "a"], "usd": [2**53, 5, 1]})
ENDLESS = "SELECT count(*) FROM range(10000000000000) WHERE hash(range) = 1"


def asking(*queries, tool=sql, **tables):
    calls = [ToolCall("sql", {"query": query}) for query in queries]
    return Agent(model=ScriptedModel(*calls, "Done."), tools=[tool], tables=tables, max_steps=None)


def ask(query, **tables):
    """The result, or the text of the error."""
    (agent := asking(query, **tables)).run("Go")
    return agent.messages.response[1]


def rows(frame):
    return [[None if cell is pd.NA else cell for cell in row] for row in frame.itertuples(False)]


def test_a_query_joins_every_kind_of_table_and_chains(via, tmp_path):
    def total(table: pd.DataFrame) -> int:
        return table.usd.sum()

    pq.write_table(pa.table({"city": ["Oslo"], "tax": [2]}), path := tmp_path / "t[1]*.parquet")
    pq.write_table(pa.table({"city": ["Oslo"], "tax": [9]}), tmp_path / "t1.parquet")
    shops = pl.DataFrame({"shop": ["a", "b"], "city": ["Oslo", "Lima"]})
    desk = Desk(via, ORDERS, sql, total, tables={"Shops": shops, "taxes": path})
    query = f"SELECT usd, tax FROM {desk.handle} JOIN shops USING (shop) JOIN taxes USING (city);"
    joined = HANDLE.search(desk.call("sql", query=query))[0]
    assert desk.call("total", table=joined) == str(2**53 + 1)
    assert desk.call("sql", query=f"SELECT sum(tax) AS t FROM {joined}").endswith("\nt\n4")


EXACT = {
    "sum(usd) FROM orders": 2**53 + 6,
    "170141183460469231731687303715884105727": 2**127 - 1,
    "unnest([9007199254740993, NULL])": 2**53 + 1,
    "0.10 + 12345678901234567.20": Decimal("12345678901234567.30"),
    "DATE '2024-02-29'": date(2024, 2, 29),
    "TIMESTAMP '2024-01-03 01:00:00' - TIMESTAMP '2024-01-01'": timedelta(2, hours=1),
    "[9007199254740993, NULL]": [2**53 + 1, None],
    "{'a': 1}": {"a": 1},
    "'101'::BIT": "101",
    "unnest([true, NULL])": True,
}


@pytest.mark.parametrize("expression", EXACT)
def test_values_are_exact_for_the_user_the_model_and_the_next_query(expression, via):
    desk = Desk(via, None, sql, tables={"orders": ORDERS})
    first = desk.call("sql", query=f"SELECT * FROM (SELECT {expression}) t(x)")
    second = desk.call("sql", query=f"FROM {HANDLE.search(first)[0]}")
    for said in (first, second):
        value = next(iter(desk.agent.tables[HANDLE.search(said)[0]].x))
        assert value == EXACT[expression] and not isinstance(value, float) and str(value) in said


def test_nan_is_not_null_and_repeated_names_are_kept():
    frame = ask("SELECT unnest(['nan'::DOUBLE, NULL]) AS a, 1 AS a")
    assert list(frame) == ["a", "a_1"] and frame.a.isna().tolist() == [False, True]


def test_odd_pandas_columns_keep_their_values():
    prices = [Decimal(1)] * 5000 + [Decimal("0.001")] + [Decimal(1)] * 5000
    assert rows(ask("SELECT sum(usd) FROM t", t=pd.DataFrame({"usd": prices}))) == [
        [Decimal("10000.001")]
    ]
    odd = {
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "mixed": [1, "a"],
        "half": np.float16([1.5, 2]),
        "huge": [2**70, 1],
        7: pd.Categorical([10, 2]),
    }
    query = 'SELECT min(month), max(mixed), sum(half), sum(huge), max("7") FROM t'
    assert rows(ask(query, t=pd.DataFrame(odd))) == [["2024-01", "a", 3.5, 2**70 + 1, 10]]


def test_an_index_with_a_meaning_is_a_column():
    assert rows(ask("FROM t", t=ORDERS.groupby("shop").usd.min())) == [["a", 1], ["b", 5]]
    assert rows(ask("FROM t", t=ORDERS[ORDERS.shop == "b"])) == [["b", 5]]


def test_a_day_is_the_day_in_the_tables_own_zone():
    times = pd.DataFrame({"t": pd.to_datetime(["2024-01-01 00:30"]).tz_localize("Europe/Oslo")})
    assert rows(ask("SELECT t::DATE FROM times", times=times)) == [[date(2024, 1, 1)]]


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table])
@pytest.mark.parametrize(
    "zone",
    [
        "+05:30",
        "-03:30",
        "+02:00",
        "GMT+0",
        "dateutil/Asia/Tokyo",
        timezone(timedelta(hours=9), "K"),
    ],
)
def test_any_kind_of_zone_keeps_its_day_and_its_clock(kind, zone):
    times = pd.DataFrame({"t": pd.to_datetime(["2024-01-01 00:10"]).tz_localize(zone)})
    query = "SELECT t::DATE, minute(t), t, [t] FROM t"
    [[day, minute, moment, listed]] = rows(ask(query, t=kind(times)))
    assert listed == [moment]
    assert (day, minute, moment.isoformat()) == (date(2024, 1, 1), 10, times.t[0].isoformat())


@pytest.mark.parametrize(
    "cells",
    [
        [date(2024, 1, 1), datetime(2024, 1, 1, 5)],
        [datetime(2024, 1, 1, tzinfo=timezone.utc), datetime(2024, 1, 1)],
        [1j, 2 + 1j],
        [Decimal("1" * 40), Decimal(2)],
    ],
)
def test_values_with_no_type_in_duckdb_are_read_as_text(cells):
    assert ask("FROM t", t=pd.DataFrame({"v": cells})).v.tolist() == list(map(str, cells))


def test_polars_objects_and_wide_integers_are_read_by_value():
    objects, wide = pl.Series([Path("a")], dtype=pl.Object), pl.Series([2**100], dtype=pl.Int128)
    assert rows(ask("FROM t", t=pl.DataFrame({"o": objects, "w": wide}))) == [["a", 2**100]]


@pytest.mark.parametrize("other", [1, Decimal(1)])
def test_ordered_categories_sort_in_their_order_beside_any_column(other):
    sizes = pd.Categorical(["it's big", "small"], ["small", "it's big"], ordered=True)
    table = pd.DataFrame({'"size"': sizes, "other": other})
    assert rows(ask("FROM t ORDER BY 1", t=table)) == [["small", 1], ["it's big", 1]]


@pytest.mark.parametrize("value", [str(2**127 - 1), "TIME '24:00:00'"])
def test_a_value_past_arrows_range_does_not_spoil_a_saved_history(value, tmp_path):
    query = f"SELECT v, [v], {{'k': v}}, MAP {{'k': v}}, array_value(v) FROM (SELECT {value} v)"
    (agent := asking(query)).run("Go")
    agent.save(tmp_path / "saved.jsonl")
    (later := asking()).load(tmp_path / "saved.jsonl")
    assert pa.table(later.messages.response[1]).equals(pa.table(agent.messages.response[1]))


def test_an_error_names_what_is_near():
    tables = {"shops": ORDERS, "orders": ORDERS}
    assert "The tables are: orders, shops." in ask("FROM ordrs JOIN shops USING (shop)", **tables)
    assert "The columns of orders are: shop, usd" in ask("SELECT used FROM orders", **tables)
    assert rows(ask("SHOW TABLES", **tables)) == [["orders"], ["shops"]]


def test_a_sub_agent_queries_what_its_message_names_and_hands_back_the_result(via, tmp_path):
    def answer(request):
        return f"See {HANDLE.search(request['messages'][-1]['content'])[0]}."

    def delegate(request):
        handle = HANDLE.search(request["messages"][-1]["content"])[0]
        return ToolCall("analyst", {"message": f"Join {handle}, taxes and shops."}, "call_1")

    def query(request):
        handle = HANDLE.search(request["messages"][1]["content"])[0]
        text = f"SELECT sum(usd * tax) AS due, min(shops.own) AS own FROM {handle}, taxes, shops"
        return ToolCall("sql", {"query": text}, "call_0")

    pq.write_table(pa.table({"tax": [2]}), path := tmp_path / "taxes.parquet")
    secret = ToolCall("sql", {"query": "FROM salaries"}, "call_9")
    same_id = ToolCall("sql", {"query": "SELECT 0 AS usd"}, "call_0")
    inner = ScriptedModel(secret, same_id, query, answer)
    analyst = Agent(model=inner, tools=[sql], tables={"shops": pa.table({"own": [True]})})
    outer = ScriptedModel(ToolCall("sql", {"query": "SELECT 21 AS usd"}, "call_0"), delegate, "Ok.")
    tables = {"taxes": path, "salaries": ORDERS, "shops": ORDERS}
    agent = Agent(model=outer, tools=[sql, analyst.as_tool("analyst", "Analyses.")], tables=tables)
    via.run(agent, "Go")
    assert "no table salaries" in inner.requests[1]["messages"][-1]["content"]
    named, shown = HANDLE.findall(outer.requests[2]["messages"][-1]["content"])
    assert named == shown and rows(agent.tables[named]) == [[42, True]]


def test_a_citation_leads_to_the_query(via):
    query = "SELECT sum(usd) * 7 AS total FROM orders WHERE shop = 'b'"
    model = ScriptedModel(ToolCall("sql", {"query": query}), "It is 35.")
    agent = Agent(model=model, tools=[sql], tables={"orders": ORDERS}, citations=True)
    [citation] = via.run(agent, "How much?").citations
    assert citation["text"] == "35"
    assert json.loads(citation["sources"][0]["arguments"]) == {"query": query}


# Confinement

REFUSED = [
    "DROP VIEW orders",
    "CREATE TABLE t AS FROM orders",
    "SELECT 1; SELECT 2",
    "",
    "COPY orders TO 'out.csv'",
    "EXPLAIN ANALYZE COPY orders TO 'out.csv'",
    "ATTACH 'out.db'",
    "INSTALL httpfs",
    "LOAD httpfs",
    "SET enable_external_access = true",
    "PRAGMA enable_profiling",
    "FROM 'private.csv'",
    "FROM read_text('private.csv')",
    "FROM sales, read_parquet('private.parquet')",
    "FROM sales, read_parquet('{folder}/*.parquet')",
    "FROM glob('*')",
    "FROM query('FROM ''private.csv''')",
    "FROM query('COPY orders TO ''out.csv''')",
    "FROM read_csv('{url}/a.csv')",
    "FROM sqlite_scan('out.db', 't')",
    "FROM enable_logging(storage = 'file', storage_path = 'out.csv')",
    "FROM sales, enable_profiling(format = 'json', save_location = '{folder}/sales.parquet')",
    "FROM ORDERS_GLOBAL",
    "FROM self",
]
ORDERS_GLOBAL = ORDERS


@pytest.mark.parametrize("query", REFUSED)
def test_a_query_reaches_nothing_else(query, tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    Path("private.csv").write_text("word\nhidden\n")
    pq.write_table(pa.table({"word": ["hidden"]}), "private.parquet")
    ORDERS.to_parquet("sales.parquet")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    query = query.format(folder=tmp_path, url=server.url)
    said = ask(query, orders=ORDERS, sales=Path("sales.parquet"))
    assert said.startswith("Error") and "hidden" not in said and not server.requests
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_another_conversations_table_is_out_of_reach(via):
    desk = Desk(via, ORDERS, sql, tables={"orders": ORDERS})
    desk.call("sql", query=f"FROM orders, {desk.handle}")
    assert desk.status == "ok"
    assert all("There is no table" in ask(f"FROM {name}") for name in ("orders", desk.handle))


@pytest.mark.parametrize(
    ("limits", "query", "said"),
    [
        ({"max_seconds": 0.2}, ENDLESS, "limit of 0.2 s"),
        ({"max_rows": 100}, "FROM range(101)", "over 100 rows"),
        ({}, "FROM range(10000000000000)", "over 1,000,000 rows"),
        ({"max_result_mb": 1}, "SELECT repeat('x', 1000) FROM range(2000)", "over 1 MB"),
        ({"max_memory_mb": 30}, "SELECT count(DISTINCT hash(range)) FROM range(1e8::INT)", "30 MB"),
    ],
)
def test_past_a_limit_is_an_error_result(limits, query, said, via, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    via.run(agent := asking(query, "FROM range(100)", tool=make_sql(**limits)), "Go")
    assert said in agent.messages.response[1] and len(agent.messages.response[2]) == 100
    assert list(agent.messages.status[1:3]) == ["error", "ok"] and not os.listdir()


@pytest.fixture
def query_events(monkeypatch):
    """Events for when the query begins and when its thread is out of DuckDB."""
    began, ended, fetch = threading.Event(), threading.Event(), _query.Query._fetch

    def watched(self):
        began.set()
        try:
            return fetch(self)
        finally:
            ended.set()

    monkeypatch.setattr(_query.Query, "_fetch", watched)
    return began, ended


@pytest.mark.parametrize("limited", [make_sql(max_seconds=1), tool(timeout=1)(sql)])
def test_a_timeout_stops_the_query(limited, query_events):
    async def main():
        await asking(ENDLESS, tool=limited).arun("Go")
        return await asyncio.to_thread(ended.wait, 20)

    ended = query_events[1]
    asking(ENDLESS, tool=limited).run("Go")
    assert ended.wait(20)
    ended.clear()
    assert asyncio.run(main())


@pytest.mark.skipif(os.name == "nt", reason="it sends a POSIX signal")
def test_ctrl_c_stops_the_query(query_events):
    began, ended = query_events
    main = threading.get_ident()
    threading.Thread(
        target=lambda: began.wait(20) and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            asking(ENDLESS).run("Go")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert ended.wait(20)


def test_cancelling_stops_the_query(query_events):
    async def main():
        turn = asyncio.ensure_future(asking(ENDLESS).arun("Go"))
        await asyncio.to_thread(query_events[0].wait, 20)
        turn.cancel()
        await asyncio.wait([turn])

    asyncio.run(main())
    assert query_events[1].wait(20)


# Public questions with gold SQL

QUESTIONS = Path(os.environ.get("STEPFRAME_RECORDINGS", "missing/x")).parent / "table-questions"
READERS = {"parquet": Path, "pandas": pd.read_parquet, "polars": pl.read_parquet}


def comparable(cell):
    if cell is None or cell is pd.NaT or cell is pd.NA or cell != cell:
        return "None"
    if isinstance(cell, pa.MonthDayNano):  # DuckDB's Python values take a month for 30 days
        cell = pd.Timedelta(days=30 * cell.months + cell.days, nanoseconds=cell.nanoseconds)
    if isinstance(cell, pd.Timedelta):
        cell = cell.to_pytimedelta()
    return f"{cell:.12g}." if isinstance(cell, float) else str(cell)  # threads add in any order


@pytest.mark.skipif(not QUESTIONS.is_dir(), reason="needs table-questions beside the recordings")
@pytest.mark.parametrize("kind", READERS)
def test_gold_queries_give_what_duckdb_gives(kind):
    lines = (QUESTIONS / "questions.jsonl").read_text(encoding="utf-8").splitlines()
    questions, different = [json.loads(line) for line in lines], []
    for db in sorted({question["db"] for question in questions}):
        files = {path.stem: path for path in (QUESTIONS / "tables" / db).glob("*.parquet")}
        tables, bare = {name: READERS[kind](path) for name, path in files.items()}, duckdb.connect()
        for name, path in files.items():
            bare.read_parquet(str(path)).create_view(name)
        asked = [question for question in questions if question["db"] == db]
        (agent := asking(*(question["sql"] for question in asked), **tables)).run("Go")
        for question, got in zip(asked, agent.messages.response[1:-1], strict=True):
            assert isinstance(got, pd.DataFrame), got
            ours, theirs = (
                sorted([*map(comparable, row)] for row in result)
                for result in (rows(got), bare.sql(question["sql"]).fetchall())
            )
            if ours != theirs:
                different.append((question["id"], ours[:3], theirs[:3], question["sql"]))
    assert different == [] and len(questions) > 100


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, Path])
def test_a_column_is_never_taken_for_its_twin_in_another_case(kind, tmp_path):
    columns = {"a": [1], "A": [2], "A_1": [3]}
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    table = path if kind is Path else kind(columns)
    for query in ("SELECT A FROM t", 'SELECT a FROM t WHERE t."A" = 2'):
        assert "Write A_2 for A. The columns of t are: a, A_2, A_1" in ask(query, t=table)
    assert rows(ask("SELECT a, A_2, A_1, 'A' FROM t -- A", t=table)) == [[1, 2, 3, "A"]]


def test_an_unnamed_index_of_integers_is_the_column_that_the_preview_shows(via):
    years = pd.DataFrame({"usd": [5, 7]}, index=[2023, 2024])
    desk = Desk(via, years, sql)
    assert desk.text.endswith(shown := "\nindex,usd\n2023,5\n2024,7")
    assert desk.call("sql", query=f"SELECT * FROM {desk.handle}").endswith(shown)
    counts = pd.Series([4, 9, 9]).value_counts()
    assert rows(ask("SELECT index, count FROM t", t=counts)) == [[9, 2], [4, 1]]
