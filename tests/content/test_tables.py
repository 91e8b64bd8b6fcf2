"""Tables go by reference, odd frames read correctly, and long results can be read on."""

import csv
import io
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from fake_provider import Call, Reply
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal, assert_series_equal
from support.agents import ROUTES
from support.desk import HANDLE, Desk

from stepframe import Agent, Tool, ToolCall
from stepframe.schema import Array, Nullable, Object, Table, tool_def_gen
from stepframe.testing import ScriptedModel


def cells(text):
    """The rows beneath the lines that give the shape and the types."""
    return list(csv.reader(io.StringIO(text.split("\n", 2)[2])))


def numbers(rows):
    return pd.DataFrame({"n": range(rows), "word": [f"row{n}x" for n in range(rows)]})


def count(table: pd.DataFrame) -> int:
    return len(table)


# What the model sees


def test_fifty_rows_are_whole_and_more_are_a_preview(via):
    small, large = (Desk(via, numbers(rows)).text for rows in (50, 51))
    assert cells(small)[1:] == [[str(n), f"row{n}x"] for n in range(50)]
    assert "preview" not in small
    assert "preview" in large and "row0x" in large and "row25x" not in large
    assert "51 rows x 2 columns" in large and "n (int64)" in large and HANDLE.search(large)


def test_a_short_table_that_does_not_fit_is_a_preview(via):
    desk = Desk(via, pd.DataFrame({"text": ["x" * 900 + "END"] * 10}), max_result_chars=2000)
    assert len(desk.text) <= 2000 and "preview" in desk.text and "10 rows" in desk.text
    assert "END" in desk.read(offset=9)


def test_a_wide_table_is_brief_and_its_last_column_can_be_reached(via):
    wide = pd.DataFrame(np.arange(120_000).reshape(60, 2000)).add_prefix("gene")
    desk = Desk(via, wide)
    assert len(desk.text) < 6000 and "2,000 columns" in desk.text and "preview" in desk.text
    assert "gene1999" in desk.read(offset=0)


TIMES = pd.to_datetime(["2024-05-23 10:00", None]).tz_localize("Europe/Oslo")
PAIRS = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["shop", "till"])
ODD = {
    "row MultiIndex": (
        pd.DataFrame({"usd": [5, 6]}, PAIRS),
        [["shop", "till", "usd"], ["a", "1", "5"], ["a", "2", "6"]],
    ),
    "column MultiIndex": (pd.DataFrame([[5, 6]], columns=PAIRS), [["a / 1", "a / 2"], ["5", "6"]]),
    "duplicate names": (pd.DataFrame([[1, "x"]], columns=["a", "a"]), [["a", "a"], ["1", "x"]]),
    "index named as a column": (
        pd.DataFrame({"id": [7]}).set_index("id", drop=False),
        [["id", "id"], ["7", "7"]],
    ),
    "named range index": (
        pd.DataFrame({"a": [5]}).rename_axis("hour"),
        [["hour", "a"], ["0", "5"]],
    ),
    "filtered": (numbers(9).iloc[[7]][["word"]], [["index", "word"], ["7", "row7x"]]),
    "sliced": (numbers(9)[7:8][["word"]], [["index", "word"], ["7", "row7x"]]),
    "time zone": (pd.DataFrame({"at": TIMES}), [["at"], ["2024-05-23 10:00:00+02:00"], ["<NA>"]]),
    "categorical": (
        pd.DataFrame({"size": pd.Categorical(["big", None])}),
        [["size"], ["big"], ["<NA>"]],
    ),
    "missing or empty": (
        pd.DataFrame({"a": ["", None], "b": [np.nan, np.inf]}),
        [["a", "b"], ["", "<NA>"], ["<NA>", "inf"]],
    ),
    "exact numbers": (
        pd.DataFrame({"id": [2**60 + 1], "p": [1.25e-12], "usd": [Decimal("0.10")]}),
        [["id", "p", "usd"], ["1152921504606846977", "1.25e-12", "0.10"]],
    ),
    "float32": (pd.DataFrame({"p": np.float32([0.1])}), [["p"], ["0.1"]]),
    "awkward text": (
        pd.DataFrame({"a,b": ['say "hi",\nthen 🎉']}),
        [["a,b"], ['say "hi",\nthen 🎉']],
    ),
    "lists": (pd.DataFrame({"tags": [[1, 2], []]}), [["tags"], ["[1, 2]"], ["[]"]]),
    "no rows": (numbers(0), [["n", "word"]]),
}


@pytest.mark.parametrize(("frame", "expected"), ODD.values(), ids=ODD)
def test_an_odd_frame_reads_correctly_and_passes_unchanged(frame, expected, via):
    got = []

    def take(table: pd.DataFrame):
        got.append(table)

    desk = Desk(via, frame, take)
    assert cells(desk.text) == expected
    desk.call("take", table=desk.handle)
    assert_frame_equal(got[0], frame)
    assert_frame_equal(desk.agent.messages.response[1], frame)


def test_types_are_told_with_their_zone(via):
    text = Desk(via, pd.DataFrame({"at": TIMES, "size": pd.Categorical(["big", None])})).text
    assert "Europe/Oslo" in text and "size (category" in text


def test_a_series_shows_its_labels_and_goes_to_either_kind_of_parameter(via):
    series, got = pd.Series([3, 4], ["north", "south"], name="usd"), []

    def take(column: pd.Series, table: pd.DataFrame):
        got.extend([column, table])

    desk = Desk(via, series, take)
    assert cells(desk.text)[1:] == [["north", "3"], ["south", "4"]]
    desk.call("take", column=desk.handle, table=desk.handle)
    assert_series_equal(got[0], series)
    assert_frame_equal(got[1], series.to_frame())


# Handles


def test_a_million_rows_pass_through_three_tools_in_under_2000_tokens(server, make, via):
    orders = pd.DataFrame({"month": np.arange(1_000_000) % 12, "usd": 2.5})

    def query() -> pd.DataFrame:
        """All orders."""
        return orders

    def summarise(table: pd.DataFrame) -> pd.DataFrame:
        """Sum by month."""
        return table.groupby("month").sum()

    def plot(table: pd.DataFrame) -> Figure:
        """Plot a table."""
        assert table.usd.sum() == 2_500_000
        return Figure(figsize=(0.1, 0.1))

    def model(request):
        handles = HANDLE.findall(request.results[-1][1]) if request.results else []
        name = ["query", "summarise", "plot", None][len(request.results)]
        arguments = {"table": handles[0]} if handles else {}
        return Reply(calls=[Call(name, arguments)]) if name else "Here."

    server.respond = model
    via.run(agent := make("direct", tools=[query, summarise, plot]), "Plot the orders.")
    assert list(agent.messages.query("role == 'tool'").status) == ["ok"] * 3
    assert len(server.requests[-1].images) == 1
    assert agent.usage["prompt_tokens"] + agent.usage["completion_tokens"] < 2000
    assert len(agent.messages.response[1]) == 1_000_000


@pytest.mark.parametrize("route", ROUTES)
def test_a_users_table_has_a_handle_on_every_provider(route, server, make, via):
    def model(request):
        [handle] = set(HANDLE.findall(request.raw.decode()))
        return "Counted." if request.results else Reply(calls=[Call("count", {"table": handle})])

    server.respond = model
    via.run(agent := make(route, tools=[count]), ["How many?", numbers(500)])
    assert agent.messages.response[1] == 500
    assert b"row250x" not in server.requests[1].raw


def test_a_declared_table_may_be_nested_or_null(via):
    class Join(Tool):
        def tool_def(self):
            more = Array("more", item=Object("part", properties=[Table("rows")]))
            return tool_def_gen("join", properties=[Table("first"), more, Nullable(Table("last"))])

        def main(self, first, more, last):
            return [first.shape, more[0]["rows"].shape, last if last is None else last.shape]

    desk = Desk(via, numbers(99), Join())
    given = {"first": desk.handle, "more": [{"rows": desk.handle}]}
    assert json.loads(desk.call("join", **given, last=None)) == [[99, 2], [99, 2], None]
    assert json.loads(desk.call("join", **given, last=desk.handle)) == [[99, 2]] * 3


def test_nested_tables_each_have_a_handle_for_lists_and_optionals(via):
    def sizes(tables: list[pd.DataFrame], other: pd.DataFrame | None = None, label: str = ""):
        return [*map(len, tables), None if other is None else len(other), label]

    desk = Desk(via, {"old": numbers(70), "new": [numbers(80)]}, sizes)
    old, new = HANDLE.findall(desk.text)
    assert json.loads(desk.call("sizes", tables=[new, old], label=old)) == [80, 70, None, old]
    assert json.loads(desk.call("sizes", tables=[], other=new)) == [80, ""]


def test_two_tables_with_one_preview_have_two_handles(via):
    def last(table: pd.DataFrame):
        return table.n.iloc[-1]

    one, other = numbers(99), numbers(99)
    other.loc[98, "n"] = -1
    desk = Desk(via, [one, other], last)
    assert [desk.call("last", table=h) for h in HANDLE.findall(desk.text)] == ["98", "-1"]


def test_a_users_corrected_table_does_not_take_the_first_ones_handle(via):
    one, other = numbers(99), numbers(99)
    other.loc[98, "n"] = -1
    model = ScriptedModel("Got it.", "Got it.")
    agent = Agent(model=model, tools=[count])
    for frame in (one, other):
        via.run(agent, frame)
    assert len(set(HANDLE.findall(str(model.requests[1]["messages"])))) == 2


def test_a_server_that_repeats_call_ids_still_gives_each_table_a_handle(server, make, via):
    def fetch(rows: int):
        return numbers(rows)

    server.script(*(Reply(calls=[Call("fetch", {"rows": n}, "call_0")]) for n in (60, 70)), "Ok.")
    via.run(make("direct", tools=[fetch]), "Go")
    assert len(set(HANDLE.findall(server.requests[2].raw.decode()))) == 2


def test_a_wrong_handle_lists_the_right_ones(via):
    desk = Desk(via, [numbers(60), numbers(70)], count)
    said = desk.call("count", table="sales")
    assert desk.status == "error" and "sales" in said
    assert set(HANDLE.findall(said)) == set(HANDLE.findall(desk.text))


def test_a_handle_goes_with_its_row_and_no_other_edit_moves_it(via):
    desk = Desk(via, numbers(60), count)
    first, second = desk.handle, HANDLE.search(desk.call("fetch"))[0]
    desk.agent.messages = desk.agent.messages.query("turn == 2")
    assert desk.call("count", table=second) == "60"
    desk.call("count", table=first)
    assert desk.status == "error"


def test_a_handle_survives_saving(tmp_path, via):
    desk = Desk(via, numbers(60), count)
    desk.agent.save(tmp_path / "chat")
    desk.agent = Agent(model=ScriptedModel())
    desk.agent.load(tmp_path / "chat")
    assert desk.call("count", table=desk.handle) == "60"


def test_the_cell_holds_the_frame_as_it_was_returned(via):
    def spoil(table: pd.DataFrame):
        table.loc[:, "n"] = 0

    desk = Desk(via, source := numbers(60), spoil)
    source.loc[:, "word"] = "changed"
    desk.call("spoil", table=desk.handle)
    assert_frame_equal(desk.agent.messages.response[1], numbers(60))
    assert desk.agent.messages.arguments[4] == {"table": desk.handle}


def test_a_handle_gives_only_what_after_call_let_through(via):
    def columns(table: pd.DataFrame):
        return list(table)

    def hide(tool, call, result):
        if call.name == "fetch":
            result.output = result.output.drop(columns="word")

    desk = Desk(via, numbers(60), columns, after_call=hide)
    assert desk.call("columns", table=desk.handle) == '["n"]'


def test_an_edit_of_the_frame_in_its_cell_is_what_the_handle_gives(via):
    desk = Desk(via, numbers(60), count)
    desk.agent.messages.at[1, "response"] = numbers(55)
    assert desk.call("count", table=desk.handle) == "55"


def test_a_previewed_table_can_be_read_and_searched(via):
    desk = Desk(via, numbers(5000))
    assert "row4000x" in (page := desk.read(offset=4000)) and "row3999x" not in page
    assert "4321,row4321x" in (found := desk.read(search="row4321x")) and "row4320x" not in found


def test_a_search_of_a_table_covers_its_index(via):
    assert "row77x,77" in Desk(via, numbers(99).groupby("word").sum()).read(search="row77x")


def test_the_reader_stays_when_a_tool_takes_tables(via):
    desk = Desk(via, numbers(57), count)
    assert "read_result" in desk.offered and "row56x" in desk.read(offset=50)
    assert "read_result" not in Desk(via, numbers(50), count).offered


def total(table: pd.DataFrame) -> int:
    return table.n.sum()


def sums(via, agent, model):
    """The sum of each table, by the handles that the model is shown."""
    via.run(agent, "Look")
    shown = re.findall(r"Table (table_\w{8})", json.dumps(model.requests[-1]["messages"]))
    return [agent.tables[handle].n.sum() for handle in shown]


def test_joined_histories_that_share_a_call_id_keep_their_tables_apart(via, tmp_path):
    def history(rows):
        def fetch():
            return numbers(rows)

        model = ScriptedModel(ToolCall("fetch", {}, "call_0"), "Done.")
        via.run(agent := Agent(model=model, tools=[fetch]), "Go")
        return agent.messages

    agent = Agent(model=(model := ScriptedModel(*["Seen."] * 3)), tools=[total])
    agent.messages = pd.concat([history(3), history(4), history(5)], ignore_index=True)
    handles = list(agent.tables)
    assert sums(via, agent, model) == [3, 6, 10]
    held = agent.messages
    held.loc[0, "content"] = "Edited"
    assert sums(via, agent, model) == [3, 6, 10]
    agent.save(tmp_path / "chat")
    agent.load(tmp_path / "chat")
    assert sums(via, agent, model) == [3, 6, 10] and list(agent.tables) == handles


def test_joined_messages_whose_tables_begin_alike_keep_them_apart(via):
    def history(last):
        via.run(agent := Agent(model=ScriptedModel("Ok.")), pd.DataFrame({"n": [0] * 98 + [last]}))
        return agent.messages

    agent = Agent(model=(model := ScriptedModel("Seen.")))
    agent.messages = pd.concat([history(1), history(2)], ignore_index=True)
    assert sums(via, agent, model) == [1, 2]


@pytest.mark.skipif(pd.__version__ < "3", reason="these handles came from pandas 3's dtype names")
def test_handles_are_those_of_the_first_release(via):
    odd = pd.DataFrame({"a,b": [b"\x00\xff"], "c": [1.5]})
    model = ScriptedModel(ToolCall("fetch", {}, "call_7"), "Done.")

    def fetch():
        return {"weights": np.zeros(2000), "rows": numbers(60)}

    via.run(agent := Agent(model=model, tools=[fetch]), [numbers(99), odd])
    shapes = {handle: table.shape for handle, table in agent.tables.items()}
    given_then = {"table_c81a2d23": (99, 2), "table_d5b35d1c": (1, 2), "table_b3fc8e2d": (60, 2)}
    assert given_then.items() <= shapes.items()


@pytest.mark.parametrize("as_series", [False, True])
def test_no_copy_shares_a_list_in_a_cell(as_series, via):
    def spoil(table: pd.DataFrame):
        table.tags[0].append("by the tool")
        table.tags[1]["k"].append("by the tool")

    source = pd.DataFrame({"tags": [["a"], {"k": []}]})
    desk = Desk(via, source.tags if as_series else source, spoil)
    source.tags[0].append("by the application")
    desk.call("spoil", table=desk.handle)
    assert desk.status == "ok" and list(source.tags) == [["a", "by the application"], {"k": []}]
    assert list(pd.DataFrame(desk.agent.tables[desk.handle]).tags) == [["a"], {"k": []}]


# Profiles


def test_awkward_column_names_are_quoted(via):
    frame = pd.DataFrame([[1, 2, 3, 4]] * 60, columns=["a, b", "c\nd", 'e"f', "plain"])
    lines = Desk(via, frame).text.splitlines()
    assert lines[1] == r'Columns: "a, b" (int64), "c\nd" (int64), "e\"f" (int64), plain (int64)'
    assert r'- "c\nd": 2 to 2' in lines


PROFILED = {
    "range": (range(100), "0 to 99"),
    "gaps": ([1.5, None, 2.5, 9.0] * 25, "1.5 to 9.0; 25% missing"),
    "only gaps": ([None] * 100, "100% missing"),
    "one gap": ([None] + [1.0] * 999, "1.0 to 1.0; <1% missing"),
    "few": (["EU", "EU", "EU", "us "] * 25, "'EU' 75%, 'us ' 25%"),
    "categorical": (pd.Categorical(["b", "a"] * 50, ["a", "b", "unused"]), "'a' 50%, 'b' 50%"),
    "flags": ([True, False, False, False] * 25, "False 75%, True 25%"),
    "many": (
        ["x"] * 80 + [*"abcdefghijklmnopqrst"],
        "'x' 80%, 'a' 1%, 'b' 1%, 'c' 1%, 'd' 1%, and 16 more",
    ),
    "ids": ([f"id{n}" for n in range(100)], "100 different values, such as 'id0'"),
    "dates": (pd.date_range("2024-01-01", periods=100), "2024-01-01 to 2024-04-09"),
    "dates as text": (
        pd.date_range("2024-01-01", periods=100).astype(str),
        "'2024-01-01' to '2024-04-09'",
    ),
    "decimals": ([Decimal("0.10"), Decimal("7.00")] * 50, "0.10 to 7.00"),
    "lines": (["a\nb"] * 100, r"'a\nb' 100%"),
    "lists": ([[1], None] * 50, "50% missing"),
}


@pytest.mark.parametrize(("values", "facts"), PROFILED.values(), ids=PROFILED)
def test_a_large_table_has_a_profile(values, facts, via):
    assert f"\nValues:\n- x: {facts}\n" in Desk(via, pd.DataFrame({"x": values})).text


def test_a_huge_table_is_profiled_from_a_sample_that_says_so(via):
    frame = pd.DataFrame({"n": range(200_000), "side": ["left", "right"] * 100_000})
    text = Desk(via, frame).text
    assert "Values in a sample of 10,000 rows:\n- n: 0 to 199999\n" in text
    assert re.search(r"'left' (49|50|51)%", text)


# Long results

LOG = "".join(f"line {n} é🎉\n" for n in range(400))


def test_the_limit_is_50000_and_the_history_keeps_all(via):
    fits = Desk(via, "x" * 50_000)
    assert fits.text == "x" * 50_000 and "read_result" not in fits.offered
    cut = Desk(via, whole := "start" + "x" * 2_000_000)
    assert cut.text.startswith("startxxx") and 40_000 < len(cut.text) <= 50_000
    assert "2,000,005" in cut.text and "read_result" in cut.text and "read_result" in cut.offered
    assert cut.agent.messages.response[1] == whole
    assert len(json.dumps(cut.model.requests[1])) < 55_000


@pytest.mark.parametrize("value", [LOG, {"lines": LOG.splitlines()}], ids=["text", "json"])
def test_following_the_offsets_reads_every_character_once(value, via):
    desk = Desk(via, value, max_result_chars=1500)
    pages = [desk.text]
    offset, total = int(re.search(r"offset (\d+)", desk.text)[1]), float("inf")
    while offset < total:
        pages.append(desk.read(offset=offset))
        offset, total = map(int, re.search(r"to (\d+) of (\d+)", pages[-1]).groups())
    whole = "".join(page.split("\n[")[0] for page in pages)
    assert (whole if value is LOG else json.loads(whole)) == value
    assert max(map(len, pages)) <= 1500


def test_a_search_is_literal_and_finds_what_was_cut(via):
    desk = Desk(via, LOG + "the total (net) is $5.\n" + LOG, max_result_chars=1500)
    assert "is $5" in desk.read(search="total (net")
    assert "line" not in desk.read(search="l.ne") and desk.status == "ok"
    assert len(desk.read(search="line")) <= 1500


def test_bad_reads_tell_the_model_what_to_do(via):
    desk = Desk(via, LOG, count, max_result_chars=1500)
    assert desk.handle in desk.call("read_result", handle="nope") and desk.status == "error"
    assert desk.read(offset=10**9).strip()
    desk.call("count", table=desk.handle)
    assert desk.status == "error"


def test_a_long_error_is_cut_too(via):
    def fail():
        raise ValueError(LOG)

    assert len(Desk(via, None, fail, max_result_chars=1500).call("fail")) <= 1500


def test_a_users_own_read_result_does_not_break_a_long_result(via):
    def read_result(race: str):
        return f"{race}: Ann won"

    desk = Desk(via, LOG, read_result, max_result_chars=1500)
    assert desk.call("read_result", race="100 m") == "100 m: Ann won"


@pytest.mark.parametrize("route", ROUTES)
def test_the_built_in_tool_works_on_every_provider(route, server, make, via):
    def log():
        return LOG

    def model(request):
        if not request.results:
            return Reply(calls=[Call("log", {})])
        search = {"handle": HANDLE.search(request.results[0][1])[0], "search": "line 399"}
        return Reply(calls=[Call("read_result", search)]) if len(request.results) == 1 else "Read."

    server.respond = model
    via.run(make(route, tools=[log], max_result_chars=1000), "Read the end")
    assert ["line 399" in text for _, text in server.requests[-1].results] == [False, True]
