"""`chart` draws the table's own values, and says what it leaves out."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.desk import HANDLE, Desk

from stepframe import Agent, ToolCall
from stepframe.analysis import chart, sql
from stepframe.testing import ScriptedModel


def draw(table, kind, **columns):
    """The drawn axes, or the text of the error."""
    table = pd.DataFrame(table) if isinstance(table, dict) else table
    model = ScriptedModel(ToolCall("chart", {"table": "t", "kind": kind, **columns}), "Done.")
    (agent := Agent(model=model, tools=[chart], tables={"t": table})).run("Go")
    if isinstance(figure := agent.messages.response[1], str):
        return figure
    figure.draw_without_rendering()
    return figure.axes[0]


def texts(labels):
    return [label.get_text() for label in labels]


def test_a_query_feeds_a_chart_that_the_model_sees(via):
    desk = Desk(via, pd.DataFrame({"shop": [*"aba"], "usd": [1, 5, 2]}), sql, chart)
    query = f"SELECT shop, sum(usd) * 1.5 AS usd FROM {desk.handle} GROUP BY 1 ORDER BY 2 DESC"
    handle = HANDLE.search(desk.call("sql", query=query))[0]
    desk.call("chart", table=handle, kind="bar", x="shop", y="usd", title="Sales")
    figure = desk.agent.messages.response.iloc[-2]
    [axes] = figure.axes
    assert [bar.get_height() for bar in axes.patches] == [7.5, 4.5]
    assert texts(axes.get_xticklabels()) == ["b", "a"]
    assert (figure.get_suptitle(), axes.get_xlabel(), axes.get_ylabel()) == ("Sales", "shop", "usd")
    assert desk.model.requests[-1]["messages"][-1]["content"][-1]["type"] == "image_url"


def test_dollars_and_underscores_stay_text():
    table = {"$a$": [r"$\frac$", None], "usd": [Decimal(1), Decimal(2)], "c": ["_x", "$5 to $6"]}
    axes = draw(table, "bar", x="$a$", y="usd", color="c", title=r"$\bad$")
    assert texts(axes.get_xticklabels()) == [r"\$\frac\$", "(missing)"]
    assert texts(axes.figure.legends[0].texts) == [r"\$5 to \$6", "_x"]


def test_many_long_names_lie_on_their_side_and_the_cut_is_told():
    names = [f"{'A long name ' * 9}{n}" for n in range(300)]
    axes = draw(pl.DataFrame({"name": names, "n": range(300)}), "bar", x="name", y="n")
    assert sorted(bar.get_width() for bar in axes.patches) == list(range(260, 300))
    assert "largest 40 of 300" in axes.get_title("left")
    labels = axes.get_yticklabels()
    assert labels[0].get_text().endswith("299")
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize("day", [date.fromisoformat, str, pd.Timestamp])
def test_a_line_runs_in_time_and_breaks_at_a_gap(day):
    days = [day(f"2024-01-{n:02}") for n in (11, 1, 2)]
    axes = draw({"day": days, "n": [3, 1, None]}, "line", x="day", y="n")
    x, y = axes.lines[0].get_data()
    assert list(np.diff(x)) == [1, 9] and np.array_equal(y, [1, np.nan, 3], equal_nan=True)
    assert "1 of 3 rows lack a value" in axes.get_title("left")


def test_rows_are_counted_without_y_and_an_ordered_category_keeps_its_order():
    sizes = pd.Categorical(["big", "small", "big"], ["small", "big"], ordered=True)
    axes = draw({"size": sizes}, "bar", x="Size")
    bars = sorted(axes.patches, key=lambda bar: bar.get_x())
    assert texts(axes.get_xticklabels()) == ["small", "big"]
    assert [bar.get_height() for bar in bars] == [1, 2]


def test_a_hist_gives_each_whole_number_a_bin_in_each_series():
    axes = draw({"n": [1, 1, 3, 2, np.inf], "c": [*"aaabb"]}, "hist", x="n", color="c")
    assert [list(steps.get_data().values) for steps in axes.patches] == [[2, 0, 1], [0, 1, 0]]


def test_a_large_scatter_is_a_sample_with_a_scale_and_readable_ticks():
    values = np.linspace(-4e8, 4e8, 30_000)
    axes = draw({"a": values, "b": values, "c": values}, "scatter", x="a", y="b", color="c")
    assert len(axes.collections[0].get_offsets()) == 20_000 and len(axes.figure.axes) == 2
    assert "20,000 of the 30,000" in axes.get_title("left")
    assert "200M" in texts(axes.get_xticklabels())


@pytest.mark.parametrize(
    ("kind", "columns", "said"),
    [
        ("bar", {"x": "shop", "y": "usd"}, "Several rows have the same shop"),
        ("bar", {"x": "shops"}, "Its columns are: shop, "),
        ("line", {"x": "usd", "y": "shop"}, "y must be a column of numbers"),
        ("scatter", {"x": "usd"}, "needs y"),
        ("hist", {"x": "shop"}, "needs numbers or dates"),
        ("line", {"x": "usd", "color": "usd"}, "has 30 values"),
        ("line", {"x": "usd", "y": "none"}, "no values to draw"),
    ],
)
def test_what_cannot_be_drawn_truly_is_an_error(kind, columns, said):
    assert said in draw({"shop": "a", "usd": range(30), "none": None}, kind, **columns)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_column_is_not_taken_for_its_twin_in_another_case(kind):
    axes = draw(kind({"x": ["p"], "a": [1], "A": [2]}), "bar", x="x", y="A")
    assert [bar.get_height() for bar in axes.patches] == [2]


def test_an_unnamed_index_of_integers_can_be_drawn():
    axes = draw(pd.DataFrame({"usd": [5, 7]}, index=[2023, 2024]), "bar", x="index", y="usd")
    assert texts(axes.get_xticklabels()) == ["2023", "2024"]
