"""No result is silently lost."""

import base64
import io
import itertools
import json
import sqlite3
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydantic import BaseModel

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel

Image.effect_noise((64, 64), 99).save(buffer := io.BytesIO(), "png")
PNG = buffer.getvalue()
URI = "data:image/png;base64,"
UNSHOWN = "[The tool ran, and returned the type Account, which cannot be shown.]"


class Account:
    def __init__(self):
        self.password = "hunter2"


@dataclass(frozen=True, slots=True)
class Page:
    rows: object


class Reply(BaseModel):
    rows: object


def query(sql):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute(sql)


@pytest.fixture
def read(via, tmp_path):
    """The text and the number of images that the model gets, also after a save and a load."""

    def run(make):
        def look():
            return make()

        model = ScriptedModel(ToolCall("look"), "Ok", "Ok")
        agent, loaded = Agent(model=model, tools=[look]), Agent(model=model, tools=[look])
        via.run(agent, "Go")
        assert agent.messages.status[1] == "ok" and "hunter2" not in agent._repr_html_()
        agent.save(tmp_path / "saved.jsonl")
        loaded.load(tmp_path / "saved.jsonl")
        via.run(loaded, "Again")
        first, second = (request["messages"] for request in model.requests[1:])
        assert second[: len(first)] == first
        return first[2]["content"], json.dumps(first).count('"type": "image_url"')

    return run


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (lambda: Path(__file__).parent.glob("test_results.py"), [__file__]),
        (lambda: (n for n in (1, 2)), [1, 2]),
        (lambda: {"a": [map(str, [1])]}, {"a": [["1"]]}),
        (lambda: defaultdict(list, a=iter([1])), {"a": [1]}),
        (lambda: namedtuple("Row", "rows")(iter([1])), {"rows": [1]}),
        (lambda: Page(n for n in [1]), {"rows": [1]}),
        (lambda: Reply(rows=iter([1])), {"rows": [1]}),
        (lambda: itertools.groupby("aab"), [["a", ["a", "a"]], ["b", ["b"]]]),
        (lambda: query("select 1 a, 2 a"), [{"a": 1, "a:1": 2}]),
        (lambda: query("select 1 a").fetchall(), [{"a": 1}]),
        (lambda: {1: "a", "1": "b"}, {"1": "a", "1:1": "b"}),
        (lambda: [1, Account()], [1, UNSHOWN]),
        (lambda: [b"hi"], ["hi"]),
    ],
)
def test_the_model_gets_the_values(read, make, values):
    assert json.loads(read(make)[0]) == values


@pytest.mark.parametrize(
    "make",
    [
        lambda: PNG,
        lambda: io.BytesIO(PNG),
        lambda: Page(PNG),
        lambda: URI + base64.b64encode(PNG).decode(),
        lambda: {"a": URI + base64.encodebytes(PNG).decode()},
    ],
)
def test_an_image_in_any_form_is_an_image(read, make):
    text, images = read(make)
    assert images == 1 and "[image 1]" in text and len(text) < 30


def test_a_plot_is_an_image(read):
    from matplotlib.figure import Figure

    assert read(lambda: pd.Series([1]).plot(ax=Figure((1, 1)).gca())) == ("[image 1]", 1)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: b"%PDF-1.4" + bytes(2000), "application/pdf, 2,008 bytes"),
        (lambda: pd.DataFrame({"photo": [PNG]}), f"image/png, {len(PNG):,} bytes"),
        (lambda: np.arange(5000), "shape (5000,), dtype int64, min 0, max 4999"),
    ],
)
def test_what_cannot_be_printed_is_described(read, make, words):
    text, _ = read(make)
    assert words in text and len(text) < 300


def test_an_object_with_the_default_repr_is_named_and_logged(read, caplog):
    assert json.loads(read(Account)[0]) == UNSHOWN
    assert "look" in caplog.text and "Account" in caplog.text


def test_a_file_that_the_tool_wrote_is_no_failure(read, tmp_path):
    with open(tmp_path / "report.txt", "w") as file:
        assert "report.txt" in read(lambda: file)[0]


def test_an_endless_iterator_is_read_up_to_the_limit(read):
    *items, note = json.loads(read(lambda: itertools.repeat(0))[0])
    assert items == [0] * 10_000 and "first 10,000" in note


def test_endless_iterators_in_an_endless_iterator_share_a_limit(read, monkeypatch):
    monkeypatch.setattr("stepframe._content.iterators.MAX_TOTAL_ITEMS", 4)
    note = "[There are more items. Only the first {} were read.]".format
    text, _ = read(lambda: (itertools.count() for _ in itertools.count()))
    assert json.loads(text) == [[0, 1, 2, note(3)], note(1)]


def test_a_result_that_holds_itself_is_not_reported_as_the_tools_failure():
    def look():
        rows = [Page(1)]
        rows.append(rows)
        return rows

    agent = Agent(model=ScriptedModel(ToolCall("look"), "Ok"), tools=[look])
    agent.run("Go")
    assert "the tool ran" in agent.messages.response[1]
