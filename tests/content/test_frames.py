"""Polars, Arrow, DuckDB and Parquet are tables as pandas is, and tables can be named."""

import json
from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import narwhals as nw
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.desk import HANDLE, Desk

from stepframe import Agent, Tool, ToolCall, run_batch
from stepframe._content import parquet
from stepframe.schema import Table, tool_def_gen
from stepframe.testing import ScriptedModel

BIG = 2**60 + 1
ARROW = pa.table(
    {
        "id": [BIG, None] * 40,
        "word": [f"row{n}x" for n in range(80)],
        "usd": [Decimal("0.10")] * 80,
        "day": [date(2024, 5, 23)] * 80,
        "tags": [[1, 2]] * 80,
    }
)
SOURCES = {
    "polars": pl.from_arrow,
    "polars, lazy": lambda table: pl.from_arrow(table).lazy(),
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.to_batches()[0],
    "arrow reader": lambda table: table.to_reader(),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "duckdb cursor": lambda table: duckdb.connect().register("t", table).execute("FROM t"),
    "narwhals": nw.from_native,
}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def rows_of(table):
    return nw.from_native(table).lazy().collect().to_arrow().to_pylist()


@each_source
def test_a_result_is_shown_exactly_and_can_be_read_on(source, via):
    desk = Desk(via, source(ARROW))
    assert "80 rows x 5 columns" in desk.text and "- id: " in desk.text
    assert f'{BIG},row0x,0.10,2024-05-23,"[1, 2]"\n<NA>,row1x' in desk.text
    assert "\n79,<NA>,row79x" in desk.read(offset=60)
    assert "row33x" in (found := desk.read(search="row33")) and "row34x" not in found


@each_source
def test_a_message_is_saved_whole_and_keeps_its_handle(source, via, tmp_path):
    via.run(agent := Agent(model=ScriptedModel("Ok.")), ["Look", source(ARROW)])
    agent.save(tmp_path / "chat")
    (loaded := Agent(model=ScriptedModel())).load(tmp_path / "chat")
    [(handle, table)] = agent.tables.items()
    assert type(loaded.tables[handle]) is type(table)
    assert rows_of(loaded.tables[handle]) == ARROW.to_pylist()
    assert "row9x" in loaded._repr_html_()


@pytest.mark.parametrize(
    "value",
    [
        pl.Series("n", [1, None]),
        pa.chunked_array([[1], [None]]),
        pl.DataFrame([pl.Series("o", [{1}, "a"], pl.Object), pl.Series("n", [1, 2])]),
        pl.DataFrame({"size": pl.Series(["big"], dtype=pl.Enum(["small", "big"]))}),
        duckdb.connect().sql("SELECT 1 AS a, 2 AS a"),
        ARROW.slice(0, 0),
    ],
    ids=["series", "chunked array", "objects", "enum", "repeated names", "no rows"],
)
def test_an_odd_result_reads_the_same_after_a_store(value, via, tmp_path):
    desk = Desk(via, {"inside": value})
    desk.agent.save(tmp_path / "chat")
    (loaded := Agent(model=ScriptedModel())).load(tmp_path / "chat")
    assert loaded.to_openai() == desk.agent.to_openai()
    assert type(loaded.tables[desk.handle]) is type(desk.agent.tables[desk.handle])


KINDS = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table, duckdb.DuckDBPyRelation, nw.DataFrame]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: f"{kind.__module__}.{kind.__name__}")
@pytest.mark.parametrize("given", ["pandas", "polars", "arrow", "parquet"])
def test_a_function_gets_the_kind_that_it_declared(given, kind, tmp_path):
    got = []

    def take(table):
        got.append(table)

    take.__annotations__ = {"table": kind}
    pq.write_table(ARROW, path := tmp_path / "o[1].parquet")
    tables = {"polars": pl.from_arrow(ARROW), "arrow": ARROW, "parquet": path}
    tables["pandas"] = ARROW.to_pandas(integer_object_nulls=True)
    model = ScriptedModel(ToolCall("take", {"table": "orders"}), "Done.")
    Agent(model=model, tools=[take], tables={"orders": tables[given]}).run("Go")
    assert isinstance(got[0], kind) and rows_of(got[0]) == ARROW.to_pylist()


def test_kinds_hold_in_unions_lists_series_and_tool_classes(via):
    def kinds(a: pd.DataFrame | pl.DataFrame, b: list[pa.Table], c: pl.Series | None):
        return [isinstance(a, pl.DataFrame), isinstance(b[0], pa.Table), c.to_list()]

    class Rows(Tool):
        def tool_def(self):
            return tool_def_gen("rows", properties=[Table("table")])

        def main(self, table: pa.Table):
            return table.num_rows

    desk = Desk(via, pl.DataFrame({"n": [4, 5]}), kinds, Rows())
    said = desk.call("kinds", a=desk.handle, b=[desk.handle], c=desk.handle)
    assert json.loads(said) == [True, True, [4, 5]]
    assert desk.call("rows", table=desk.handle) == "2"


@pytest.mark.parametrize("source", [pa.table, pl.from_arrow])
@pytest.mark.parametrize("text", [pa.string(), pa.string_view()])
def test_a_sample_spans_the_chunks(source, text, via):
    chunks = [
        pa.table({"n": range(at, at + 10_000), "word": pa.array([word] * 10_000, text)})
        for at, word in [(0, "a"), (10_000, "b")]
    ]
    said = Desk(via, source(pa.concat_tables(chunks))).text
    assert "- n: 0 to 19999\n- word: 'a' 50%, 'b' 50%\n" in said


def test_a_dask_frame_is_computed(via):
    desk = Desk(via, dd.from_pandas(pd.DataFrame({"n": range(60)}), npartitions=2))
    assert "60 rows" in desk.text and desk.agent.tables[desk.handle].n.sum() == 1770


def test_a_pandas_index_becomes_a_column_for_other_libraries(via):
    def take(table: pl.DataFrame):
        return table.to_dicts()

    desk = Desk(via, pd.Series([3], pd.Index(["north"], name="region"), name="usd"), take)
    assert json.loads(desk.call("take", table=desk.handle)) == [{"region": "north", "usd": 3}]


def test_a_tool_cannot_change_a_polars_frame_in_the_history(via):
    def spoil(table: pl.DataFrame):
        table[0, "n"] = -1

    desk = Desk(via, source := pl.DataFrame({"n": [1, 2]}), spoil)
    source[1, "n"] = -2
    desk.call("spoil", table=desk.handle)
    assert desk.status == "ok" and desk.agent.tables[desk.handle]["n"].to_list() == [1, 2]


def echo():
    return Agent(model=ScriptedModel(lambda request: request["messages"][-1]["content"]))


@each_source
def test_a_batch_goes_by_rows_and_sends_no_column_unasked(source):
    people = pa.table({"id": [BIG, None, 3], "email": ["a@x.org", "b@x.org", "c@x.org"]})
    with pytest.raises(TypeError, match="needs a prompt"):
        run_batch(echo, source(people), progress=False)
    results = run_batch(echo, source(people), prompt=lambda row: f"#{row['id']}", progress=False)
    assert results.text.tolist() == [f"#{BIG}", "#None", "#3"]


@pytest.mark.parametrize("column", [pl.Series(["a", None]), pa.chunked_array([["a", None]])])
def test_a_batch_takes_a_column(column):
    assert run_batch(echo, column, progress=False).status.tolist() == ["ok", "skipped"]


# Named tables


def test_the_model_is_told_names_and_columns_and_the_history_is_not(via):
    model = ScriptedModel("One.", "Two.")
    orders = pd.DataFrame({"usd": [5, 6, 7]}, pd.Index([*"aab"], name="shop"))
    agent = Agent("Be brief.", model, tables={"orders": orders})
    via.run(agent, "Hi"), via.run(agent, "Again")
    first, second = (request["messages"][0]["content"] for request in model.requests)
    assert first == second and first.startswith("Be brief.\n\n")
    assert "Table orders: 3 rows x 2 columns\nColumns: shop (" in first and "- usd: 5 to 7" in first
    assert agent.messages.content[0] == "Be brief." and agent.tables["orders"] is orders


def test_agent_tables_has_names_and_handles_and_a_subclass_may_take_the_name(via):
    desk = Desk(via, ARROW, tables={"orders": ARROW})
    assert list(desk.agent.tables) == ["orders", HANDLE.search(desk.text)[0]]

    class Restaurant(Agent):
        def __init__(self):
            self.tables = [1, 2]
            self.setup(model=ScriptedModel("Yes."), tables={"menu": ARROW})

    assert via.run(agent := Restaurant(), "Open?").text == "Yes." and agent.tables == [1, 2]


def test_bad_tables_are_refused_at_setup(tmp_path):
    (text := tmp_path / "a.csv").write_text("a,b\n1,2\n")
    for tables, error, said in [
        ([ARROW], TypeError, "must be a dict"),
        ({"a": "a.parquet"}, TypeError, "pathlib.Path"),
        ({"a": text}, ValueError, "not a Parquet file"),
        ({"a": tmp_path / "gone.parquet"}, ValueError, "gone.parquet"),
        ({'a"b': ARROW}, ValueError, "letters, digits"),
        ({"a": ARROW, "A": ARROW}, ValueError, "ignores case"),
        ({"table_0123abcd": ARROW}, ValueError, "handle"),
    ]:
        with pytest.raises(error, match=said):
            Agent(model=ScriptedModel(), tables=tables)


def test_a_large_parquet_file_is_described_and_paged_but_not_loaded(via, tmp_path, monkeypatch):
    def eager(table: pd.DataFrame):
        return len(table)

    def lazy(table: pl.LazyFrame):
        return table.select(pl.len()).collect().item()

    monkeypatch.setattr(parquet, "MAX_LOADED_ROWS", 1000)
    pq.write_table(pa.table({"n": range(50_000)}), path := tmp_path / "n", row_group_size=9000)
    desk = Desk(via, None, eager, lazy, tables={"big": path})
    assert "- n: 0 to 49999" in desk.model.requests[0]["messages"][0]["content"]
    page = desk.call("read_result", handle="big", offset=17_990).splitlines()
    assert page[1:-1] == [f"{n},{n}" for n in range(17_990, 18_040)]
    assert desk.call("lazy", table="big") == "50000"
    assert "50,000 rows" in desk.call("eager", table="big") and desk.status == "error"
