"""`agent.save` and `agent.load`."""

import dataclasses
import datetime as dt
import enum
import io
import json
import os
import random
import re
from collections import deque, namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pydantic
import pytest
from fake_provider import Call, Reply
from matplotlib.figure import Figure
from support.samples import DAYS, EVERYTHING, IMAGES, TABLES, assert_same, assert_same_history
from support.stores import full_disk, mode_of

from stepframe import Agent, HistoryError, ToolCall, tool
from stepframe._storage import array_codec, codec
from stepframe.testing import ScriptedModel

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.jsonl"


def returning(value):
    agent = Agent(
        "Be brief.",
        ScriptedModel(ToolCall("fetch", {}, "c1"), "Done."),
        tools=[tool(name="fetch", description="Fetch.")(lambda: value)],
    )
    agent.run("Fetch it.")
    assert agent.messages.status[2] == "ok"
    return agent


def loaded(path, *replies, **setup):
    agent = Agent(model=ScriptedModel(*replies), **setup)
    agent.load(path)
    return agent


def copied(agent, path):
    """Twice, since what was loaded must save as well."""
    agent.save(path)
    loaded(path).save(path)
    copy = loaded(path)
    assert copy.to_openai() == agent.to_openai()
    return copy


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_result_comes_back_equal_and_in_its_own_type(name, path):
    assert_same(copied(returning(EVERYTHING[name]), path).messages.response[2], EVERYTHING[name])


class Colour(enum.Enum):
    RED = "red"


class Size(str, enum.Enum):
    BIG = "big"


@dataclasses.dataclass(frozen=True)
class Order:
    id: int
    day: dt.date


class Customer(pydantic.BaseModel):
    name: str
    orders: list[Order]


class Opaque:
    def __str__(self):
        return "an opaque thing"


def figure():
    drawn = Figure((1, 1))
    drawn.subplots().plot([1, 2])
    return drawn


def nested(depth):
    return [nested(depth - 1)] if depth else 1


ORDER = Order(1, dt.date(2027, 1, 2))
UNNAMEABLE = {
    "enum": Colour.RED,
    "text enum": Size.BIG,
    "dataclass": ORDER,
    "model": Customer(name="Ada", orders=[ORDER]),
    "named tuple": namedtuple("Point", "x y")(1, TABLES["text"]),
    "object": Opaque(),
    "inside": {Colour.RED: [Opaque(), Size.BIG], ORDER: {Colour.RED}},
    "other sequences": [deque([1]), range(3), bytearray(b"a")],
    "in a table": pd.Series([Colour.RED, Size.BIG], pd.CategoricalIndex([ORDER] * 2), name=ORDER),
    "figure": figure(),
    "deep": nested(280),
}


@pytest.mark.parametrize("name", UNNAMEABLE)
def test_a_class_of_your_own_comes_back_as_what_the_model_saw(name, path):
    response = copied(returning(UNNAMEABLE[name]), path).messages.response[2]
    assert type(response).__module__ != __name__


@pytest.mark.parametrize("zone", ["dateutil/Europe/Oslo", "dateutil/UTC", "+05:30"])
def test_other_kinds_of_time_zone_keep_their_local_times(zone, path):
    try:
        times = pd.Series(DAYS.tz_localize(zone))
    except AttributeError:
        if not pd.__version__.startswith("2."):
            raise
        pytest.skip("pandas 2.2 cannot use the zones of dateutil 3")
    returning(times).save(path)
    assert list(map(str, loaded(path).messages.response[2])) == list(map(str, times))


def test_your_own_columns_keep_their_cells_and_types(path):
    agent, loop = returning(1), []
    loop.append(loop)
    agent.messages = agent.messages.assign(
        score=[0.5, None, 1, 2],
        count=pd.array([1, None, 3, 4], "Int16"),
        seen=[True, False, True, True],
        label=pd.Categorical(["a", "b", None, "a"]),
        at=pd.date_range("2027-01-01", periods=4, tz="Europe/Oslo"),
        note=["a", None, "c", "d"],
        tags=[{"x"}, (1,), None, "$"],
    )
    assert_same_history(copied(agent, path).messages, agent.messages)

    agent.messages.at[0, "tags"] = loop
    assert list(copied(agent, path).messages.loc[0, ["score", "tags"]]) == [
        0.5,
        "[[[[[[[...]]]]]]]",
    ]


@pytest.mark.parametrize("route", ["direct", "anthropic", "gemini", "responses"])
def test_the_next_request_is_the_same_byte_for_byte(route, make, server, via, path):
    def sales() -> pd.DataFrame:
        """All sales."""
        return pd.DataFrame({"usd": range(100)})

    def chart():
        """A chart."""
        return IMAGES["RGBA"]

    calls = [Call("sales", {}), Call("chart", {})]
    server.script(Reply("Looking.", calls, reasoning="Hmm."), "Flat.", "Yes.", "Yes.")
    first, second = (make(route, system_message="Hi.", tools=[sales, chart]) for _ in "12")
    via.run(first, ["How are sales?", IMAGES["RGB"], TABLES["levels"]])
    first.save(path)
    second.load(path)
    assert second.usage == first.usage and first.usage["requests"] == 2
    assert_same_history(second.messages, first.messages)
    via.run(first, "Sure?")
    via.run(second, "Sure?")
    assert server.requests[-1].raw == server.requests[-2].raw


def test_citations_are_kept(make, server, path):
    server.script(
        Reply(calls=[Call("fetch", {}, "c1")]), Reply("It is 18.", citations=[(6, 8, "c1:0")])
    )
    fetch = tool(name="fetch", description="Fetch.")(lambda: 18)
    agent = make("cohere", tools=[fetch], citations=True)
    citations = agent.run("How warm?").citations
    assert [citation["text"] for citation in citations] == ["18"]
    assert copied(agent, path).run().citations == citations


def test_open_calls_and_their_turn_go_on_after_a_load(via, path):
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    agent = Agent(model=ScriptedModel(ToolCall("add", {"a": 1, "b": 2})), tools=[add])
    via.run(agent, "Add.", execute_tools=False, json_mode=True, before_call=lambda tool, call: None)
    agent.save(path)
    with pytest.raises(HistoryError, match="before_call"):
        via.run(loaded(path, tools=[add]))
    with pytest.raises(HistoryError, match="'add'"):
        via.run(loaded(path), before_call=[])
    copy = loaded(path, '{"sum": 3}', tools=[add])
    assert copy.pending == agent.pending
    assert via.run(copy, before_call=[]).output == {"sum": 3}
    assert copy.messages.response[1] == 3


def test_a_file_is_private_json_lines_with_no_key(make, server, path):
    server.script("Hello.")
    agent = make("direct", extra_headers={"X-Key": "sk-header"})
    agent.run("Hi.", options={"extra_headers": {"X-Key": "sk-turn"}, "temperature": 0.5})
    agent.save(path)
    header, *rows = map(json.loads, path.read_text().splitlines())
    assert (header["stepframe"], header["state"]["turn"]["options"]) == (2, {"temperature": 0.5})
    assert [(row["role"], row["content"]) for row in rows] == [
        ("user", "Hi."),
        ("assistant", "Hello."),
    ]
    assert "sk-" not in path.read_text()
    assert mode_of(path) == 0o600


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    monkeypatch.setattr("support.stores.SMALL_DISK", None)
    returning("old").save(path)
    before, agent = path.read_bytes(), returning("new")
    with full_disk(str(path)), pytest.raises(HistoryError, match="Cannot save to .*chat.jsonl"):
        agent.save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_link_is_followed_and_a_bad_path_is_named(path):
    agent, link = returning(1), path.with_name("link")
    link.symlink_to(path)
    agent.save(link)
    assert link.is_symlink() and len(loaded(path).messages) == 4
    for bad in (path.parent, path.parent / "missing" / "chat.jsonl"):
        for action in (agent.save, agent.load):
            with pytest.raises(HistoryError, match=bad.name):
                action(bad)


def rewritten(data):
    lines = (json.dumps(json.loads(line)) for line in data.splitlines())
    return "\n".join(lines).encode()


EDITORS = {
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b" \n\t\n"),
    "another JSON writer": rewritten,
}


@pytest.mark.parametrize("editor", EDITORS)
def test_a_file_that_went_through_an_editor_loads_the_same(editor, path):
    agent = returning({"text": "é\r\n\u2028", "table": TABLES["text"]})
    agent.save(path)
    path.write_bytes(EDITORS[editor](path.read_bytes()))
    assert_same_history(loaded(path).messages, agent.messages)


def replacing(old, new):
    return lambda data: data.replace(old, new, 1)


DAMAGE = {
    "empty": (lambda data: b"", "line 1, is not the header"),
    "UTF-16": (lambda data: data.decode().encode("utf-16"), "line 1, .* must be UTF-8"),
    "messages": (lambda data: b'[{"role": "user"}]', "line 1, .* assign them"),
    "newer": (replacing(b'"stepframe":2', b'"stepframe":3,"x":{"$":"?"}'), "line 1, .* Upgrade"),
    "no count": (replacing(b'"rows"', b'"wors"'), "line 1, is damaged"),
    "state": (replacing(b'"usage"', b'"usgae"'), "line 1, is damaged"),
    "open call": (
        replacing(b'"open":{}', b'"open":{"a":{"raw":"","schema":null,"shown":"[1]"}}'),
        "line 1, .*not an object",
    ),
    "cut in a line": (lambda data: data[:-9], "line 5, is damaged"),
    "cut at a line": (lambda data: b"\n".join(data.splitlines()[:3]), "line 3, ends the file"),
    "after a blank": (replacing(b'{"role":"user"', b'\n\n{role:"user"'), "line 5, is damaged"),
    "not UTF-8": (replacing(b"Fetch it", b"\xe9"), "line 3, is damaged"),
    "role": (replacing(b'"user"', b'"boss"'), "line 3, has the role 'boss'"),
    "cell": (replacing(b'"turn":1', b'"turn":"1"'), "line 3, is damaged: 'turn'"),
    "citations": (replacing(b'"Done."', b'"Done.","citations":[1]'), "line 5, .*citations"),
    "tag": (replacing(b'"$":"bytes"', b'"$":"os.system"'), "line 4, is damaged"),
    "image": (replacing(b'"RGB",5', b'"RGB",4'), "line 4, is damaged: .*size"),
    "parts": (replacing(b"AAAA", b"A!"), "line 4, is damaged"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_names_its_line_and_changes_nothing(damage, path):
    spoil, message = DAMAGE[damage]
    returning([bytes(3), IMAGES["RGB"]]).save(path)
    path.write_bytes(spoil(path.read_bytes()))
    agent = returning("mine")
    messages, usage = agent.to_openai(), agent.usage
    with pytest.raises(HistoryError, match=message):
        agent.load(path)
    assert (agent.to_openai(), agent.usage) == (messages, usage)


def test_any_wrong_byte_is_refused_or_leaves_a_usable_history(path):
    returning([TABLES["time index"], IMAGES["P"]]).save(path)
    data = re.sub(rb'"seconds":[^,]+', b'"seconds":1', path.read_bytes())
    dice, refused = random.Random(0), 0
    for _ in range(300):
        at = dice.randrange(len(data))
        path.write_bytes(data[:at] + bytes([dice.choice(b'09az"[{,')]) + data[at + 1 :])
        try:
            agent = loaded(path, "Fine.")
        except HistoryError as error:
            assert "line " in str(error)
            refused += 1
        else:
            assert agent.run("Go on.").text == "Fine."
    assert 0 < refused < 300


def test_an_array_in_a_file_is_never_unpickled(path):
    np.save(pickled := io.BytesIO(), np.array([None]))
    returning({"TAG": "npy", "v": [pickled.getvalue()]}).save(path)
    path.write_bytes(path.read_bytes().replace(b'"TAG"', b'"$"'))
    with pytest.raises(HistoryError, match="line 4, .*allow_pickle"):
        loaded(path)


def test_a_version_1_file_opens():
    """Never rewrite this file: it stands for those that users have saved."""

    def refund(usd: int):
        """Refund."""
        return f"Refunded {usd}."

    agent = loaded(DATA / "version-1.jsonl", "Done.", tools=[tool(needs_approval=True)(refund)])
    rows = agent.messages
    results = dict(zip(rows.arguments.str.get("name"), rows.response, strict=True))
    for name, expected in EVERYTHING.items():
        # pandas 2 infers other types for text and for times than the pandas 3 that saved it
        if name not in TABLES or pd.__version__ >= "3":
            assert_same(results[name], expected)
    assert list(rows.score[:2]) == [0, 1] and agent.usage["requests"] == 3
    agent.approve(*agent.pending)
    assert agent.run().text == "Done."
    assert agent.messages.response.iloc[-2] == "Refunded 40."


def test_the_format_page_lists_every_tag():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text(encoding="utf-8")
    assert [tag for tag in codec._BUILDERS | array_codec.BUILDERS if f"`{tag}`" not in page] == []
