"""Tools: live schemas, validation, order, threads, timeouts and return values."""

import asyncio
import contextvars
import dataclasses
import datetime as dt
import decimal
import enum
import json
import logging
import pathlib
import sqlite3
import threading
import uuid

import numpy as np
import pandas as pd
import pydantic
import pytest
from fake_provider import Call, Reply
from support.agents import ROUTES, of_type

from stepframe import Agent, Tool, ToolCall, tool
from stepframe.schema import Array, Int, Object, Str, tool_def_gen
from stepframe.testing import ScriptedModel

both = pytest.mark.parametrize("route", ["openai", "direct"])


class Book(Tool):
    def __init__(self):
        self.cities, self.booked = ["Oslo", "Lima"], []

    def tool_def(self):
        if not self.cities:
            return None
        guest = Object("guest", properties=[Str("surname")])
        fields = [
            Str("city", enums=self.cities),
            Int("nights", minimum=1),
            Array("guests", item=guest),
        ]
        return tool_def_gen("book", "Book a room", fields)

    def main(self, city, nights=1, guests=()):
        self.booked.append(city)
        self.cities.remove(city)
        return f"{nights} in {city}"


def calling(*calls, **setup):
    """An agent whose model makes these calls in one step, then answers."""
    calls = [ToolCall(call) if isinstance(call, str) else call for call in calls]
    return Agent(model=ScriptedModel(calls, "Done"), **setup)


def respond(via, function):
    agent = calling(function.__name__, tools=[function])
    (response,) = of_type(via.chat(agent, "Go"), "tool_response")
    return response


def statuses(deltas):
    return [delta["status"] for delta in of_type(deltas, "tool_response")]


@both
def test_the_schema_is_asked_for_and_enforced_at_every_step(server, make, via, route):
    book = Book()
    cities = ["Oslo", "Oslo", "Lima", "Lima"]
    server.script(*(Reply(calls=[Call("book", {"city": city})]) for city in cities), "Done")
    deltas = via.chat(make(route, tools=[book]), "Go")
    assert statuses(deltas) == ["ok", "error", "ok", "error"]
    assert book.booked == ["Oslo", "Lima"]
    sent = [r.body["tools"][0]["function"]["parameters"] for r in server.requests[:2]]
    assert [schema["properties"]["city"]["enum"] for schema in sent] == [["Oslo", "Lima"], ["Lima"]]
    assert sent[0]["required"] == ["city"]
    assert server.requests[-1].tools == []


@pytest.mark.parametrize("route", ROUTES)
def test_a_history_with_calls_can_go_on_without_tools(server, make, via, route):
    server.script(Reply(calls=[Call("book", {"city": "Oslo"})]), "Booked", "Yes")
    agent = make(route)
    via.run(agent, "Go", tools=[Book()])
    assert via.run(agent, "Sure?").text == "Yes"
    assert b"1 in Oslo" in server.requests[-1].raw


def test_a_call_is_checked_against_the_schema_that_was_sent(via):
    book = Book()
    agent = calling(*(ToolCall("book", {"city": c}) for c in ("Rome", "Oslo")), tools=[book])
    deltas = []
    for delta in via.iterate(agent, "Go"):
        deltas.append(delta)
        book.cities.append("Rome")
    assert (statuses(deltas), book.booked) == (["error", "ok"], ["Oslo"])


@both
@pytest.mark.parametrize(
    ("call", "names"),
    [
        (Call("book", '{"city": "Os'), ["JSON"]),
        (Call("book", '["Oslo"]'), ["object"]),
        (Call("book", {}), ["city"]),
        (Call("book", {"city": "Rome"}), ["city", "Oslo", "Lima"]),
        (Call("book", {"city": "Oslo", "nights": "2.5"}), ["nights", "integer"]),
        (Call("book", {"city": "Oslo", "nights": True}), ["nights"]),
        (Call("book", {"city": "Oslo", "nights": 0}), ["nights", "1"]),
        (Call("book", {"city": "Oslo", "admin": True}), ["admin"]),
        (Call("book", {"city": "Oslo", "guests": [{"surname": 3}]}), ["guests", "surname"]),
        (Call("reserve", {"city": "Oslo"}), ["reserve", "book"]),
    ],
    ids=lambda value: getattr(value, "json", ""),
)
def test_a_bad_call_is_an_error_result_before_any_hook(server, make, via, route, call, names):
    book, hooked = Book(), []
    server.script(Reply(calls=[call]), "Sorry")
    deltas = via.chat(make(route, tools=[book], before_call=lambda *a: hooked.append(a)), "Go")
    ((_, told),) = server.requests[-1].results
    assert [name for name in names if name not in told] == []
    assert (statuses(deltas), book.booked, hooked) == (["error"], [], [])
    assert deltas[-1]["text"] == "Sorry"


@pytest.mark.parametrize(
    ("extra", "status"), [({}, "error"), ({"additionalProperties": True}, "ok")]
)
def test_an_undeclared_argument_needs_explicit_permission(via, extra, status):
    class Handwritten(Tool):
        def tool_def(self):
            parameters = {"type": "object", "properties": {"a": {"type": "string"}}, **extra}
            return {"type": "function", "function": {"name": "raw", "parameters": parameters}}

        def main(self, **given):
            return given

    agent = calling(ToolCall("raw", {"a": "1", "b": "2"}), tools=[Handwritten()])
    assert statuses(via.chat(agent, "Go")) == [status]


def test_empty_arguments_mean_none(server, make, via):
    def ping():
        return "pong"

    server.script(Reply(calls=[Call("ping", "")]), "Done")
    assert statuses(via.chat(make(tools=[ping]), "Go")) == ["ok"]


def test_an_exception_is_a_result_and_its_traceback_is_only_logged(via, caplog, capsys):
    def divide():
        raise ZeroDivisionError("no guests to split the bill")

    with caplog.at_level(logging.DEBUG, "stepframe"):
        response = respond(via, divide)
    assert response["status"] == "error"
    assert "no guests to split the bill" in response["response"]
    assert __file__ not in response["response"]
    assert "Traceback" in caplog.text
    assert capsys.readouterr() == ("", "")


def test_stop_iteration_in_a_tool_is_an_ordinary_error(via):
    def first():
        return next(iter([]))

    assert respond(via, first)["status"] == "error"


def test_ctrl_c_in_a_tool_propagates_and_the_call_is_not_repeated():
    runs = []

    def pay():
        runs.append(1)
        raise KeyboardInterrupt

    agent = calling("pay", tools=[pay])
    with pytest.raises(KeyboardInterrupt):
        agent.run("Go")
    assert (agent.run().text, runs) == ("Done", [1])
    assert agent.messages.loc[1, "status"] == "interrupted"


def test_a_tool_stores_its_parent():
    assert Tool("owner").parent == "owner"
    assert Tool().parent is None


def test_mistakes_in_the_list_of_tools_name_the_fix(via):
    def book(): ...

    with pytest.raises(TypeError, match=r"Book\(|instance"):
        calling(tools=[Book])
    with pytest.raises(TypeError, match="list"):
        calling(tools=book)
    with pytest.raises(ValueError, match="book"):
        calling(tools=[book, book])
    agent = calling()
    with pytest.raises(ValueError, match="book"):
        via.run(agent, "Go", tools=[Book(), book])
    assert agent.messages.empty


@both
def test_calls_run_lazily_and_in_order(server, make, via, route):
    events = []

    def note(word):
        events.append(word)

    server.script(Reply(calls=[Call("note", {"word": word}) for word in "ab"]), "Done")
    for delta in via.iterate(make(route, tools=[note]), "Go"):
        via.idle()
        events.append(delta["type"])
    call, response = "tool_call", "tool_response"
    assert events == [call, "a", response, call, "b", response, "text", "done"]


@pytest.mark.parametrize("opt_in", ["agent", "decorator", "class"])
def test_parallel_calls_are_announced_then_run_together_in_call_order(via, opt_in):
    finished = [threading.Event() for _ in range(3)]

    def wait(n: int):
        assert n == 2 or finished[n + 1].wait(10)  # so the last call has to finish first
        finished[n].set()
        return n

    class Wait(Tool, parallel=True):
        main = staticmethod(wait)

        def tool_def(self):
            return tool_def_gen("wait", properties=[Int("n")])

    given = {"agent": wait, "decorator": tool(parallel=True)(wait), "class": Wait()}[opt_in]
    calls = [ToolCall("wait", {"n": n}) for n in range(3)]
    deltas = via.iterate(calling(*calls, tools=[given], parallel_tools=opt_in == "agent"), "Go")
    assert [next(deltas)["type"] for _ in range(3)] == ["tool_call"] * 3
    via.idle()
    assert not finished[2].is_set()
    assert [d["response"] for d in of_type(deltas, "tool_response")] == ["0", "1", "2"]


def test_only_neighbours_run_together(via):
    @tool(parallel=True)
    def read(): ...

    def write(): ...

    deltas = via.chat(calling("read", "read", "write", "read", tools=[read, write]), "Go")
    order = [(d["name"][0] + (">" if d["type"] == "tool_call" else "<")) for d in deltas[:8]]
    assert " ".join(order) == "r> r> r< r< w> w< r> r<"


def test_parallel_tools_of_every_kind_and_one_failure(via):
    meeting = threading.Barrier(3, timeout=10)

    def plain():
        meeting.wait()

    async def waiting():
        await asyncio.to_thread(meeting.wait)

    def streaming():
        yield "step"
        meeting.wait()

    def failing():
        raise OSError("disk")

    tools = [plain, failing, waiting, streaming]
    agent = calling(*(t.__name__ for t in tools), tools=tools, parallel_tools=True)
    deltas = via.chat(agent, "Go")
    assert statuses(deltas) == ["ok", "error", "ok", "ok"]
    assert [(d["name"], d["progress"]) for d in of_type(deltas, "tool_progress")] == [
        ("streaming", "step")
    ]


def test_under_chat_a_plain_tool_has_the_callers_thread():
    connection = sqlite3.connect(":memory:")

    def query():
        return connection.execute("select 42").fetchone()[0]

    agent = calling("query", tools=[query])
    agent.run("Go")
    connection.close()
    assert agent.messages.loc[1, "response"] == 42


@pytest.mark.parametrize("kind", ["function", "generator"])
def test_under_achat_a_plain_tool_leaves_the_loop_free(kind):
    async def main():
        loop = asyncio.get_running_loop()

        def function():
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "free"), loop).result(10)

        def generator():
            yield function()
            return function()

        agent = calling(kind, tools=[function, generator])
        await agent.arun("Go")
        return agent.messages.loc[1, "response"]

    assert asyncio.run(main()) == "free"


def test_async_tools_work_under_chat_inside_a_running_loop():
    loops = []

    async def fetch():
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())

    async def notebook_cell():
        return list(calling("fetch", "fetch", tools=[fetch]).chat("Go"))

    assert statuses(asyncio.run(notebook_cell())) == ["ok", "ok"]
    assert loops[0] is loops[1]  # a client made in one call is still usable in the next


@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"timeout": 10}], ids=str)
def test_a_tool_sees_the_callers_context_variables(via, options):
    user = contextvars.ContextVar("user")
    user.set("ada")

    def plain():
        return user.get()

    async def waiting():
        return user.get()

    agent = calling("plain", "waiting", tools=[tool(**options)(f) for f in (plain, waiting)])
    assert [d["response"] for d in of_type(via.chat(agent, "Go"), "tool_response")] == ["ada"] * 2


@pytest.mark.parametrize("kind", ["plain", "waiting", "streaming"])
def test_a_timeout_is_interrupted_and_a_late_result_is_dropped(via, kind):
    release = threading.Event()

    def plain():
        release.wait(10)
        return "too late"

    async def waiting():
        await asyncio.sleep(10)

    def streaming():
        while not release.wait(0.005):
            yield "busy"

    agent = calling(kind, tools=[tool(timeout=0.03)(f) for f in (plain, waiting, streaming)])
    deltas = via.chat(agent, "Go")
    release.set()
    via.idle()
    assert (statuses(deltas), deltas[-1]["text"]) == (["interrupted"], "Done")
    assert "may have" in of_type(deltas, "tool_response")[0]["response"]
    assert "too late" not in str(agent.to_openai())


def test_a_tools_own_timeout_error_is_just_an_error(via):
    @tool(timeout=10)
    def fetch():
        raise TimeoutError("upstream was slow")

    response = respond(via, fetch)
    assert response["status"] == "error" and "upstream" in response["response"]


def test_generators_report_progress(via):
    def count():
        yield 1
        yield {"done": 2}
        return "counted"

    async def acount():
        yield 3
        yield "acounted"

    deltas = via.chat(calling("count", "acount", tools=[count, acount]), "Go")
    assert [d["progress"] for d in of_type(deltas, "tool_progress")][:3] == [1, {"done": 2}, 3]
    assert [d["response"] for d in of_type(deltas, "tool_response")] == ["counted", "acounted"]


def test_a_generator_left_halfway_is_closed_and_never_rerun(via):
    events = []

    def work():
        try:
            events.append("start")
            yield "half"
        finally:
            events.append("closed")

    agent = calling("work", tools=[work])
    deltas = via.iterate(agent, "Go")
    assert [next(deltas)["type"], next(deltas)["type"]] == ["tool_call", "tool_progress"]
    assert via.run(agent).text == "Done"
    for _ in range(1000):
        if len(events) < 2:
            via.idle()
    assert events == ["start", "closed"]
    assert agent.messages.loc[1, "status"] == "interrupted"


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float
    on: dt.date


class Guest(pydantic.BaseModel):
    name: str


VALUES = {
    "none": (None, None),
    "bool": (False, False),
    "big": (2**80, 2**80),
    "not finite": ([float("nan"), float("inf"), np.nan], [None] * 3),
    "dataclass": (Point(float("nan"), dt.date(2024, 5, 23)), {"x": None, "on": "2024-05-23"}),
    "pydantic": ([Guest(name="Åse")], [{"name": "Åse"}]),
    "enum": ({"c": Colour.RED}, {"c": "red"}),
    "containers": ({"t": (1, 2), "s": {3}, "r": range(2)}, {"t": [1, 2], "s": [3], "r": [0, 1]}),
    "views": ({"a": 1}.keys(), ["a"]),
    "keys": (
        {1: "a", np.int64(2): "b", dt.date(2024, 5, 23): "c"},
        {"1": "a", "2": "b", "2024-05-23": "c"},
    ),
    "numpy scalars": ([np.int8(1), np.float32(0.5), np.bool_(True)], [1, 0.5, True]),
    "numpy array": (np.array([[1.0, np.nan]]).T, [[1.0], [None]]),
    "pandas gaps": ([pd.NA, pd.NaT, np.datetime64("NaT", "s")], [None] * 3),
    "timestamp": ([pd.Timestamp("2024-05-23 08:00", tz="UTC")], ["2024-05-23T08:00:00+00:00"]),
    "index": (pd.Index(["a", "b"]), ["a", "b"]),
    "unique": (pd.Series(["a", "a", None], dtype="category").unique(), ["a", None]),
    "path": ([pathlib.PurePosixPath("/a/b")], ["/a/b"]),
    "uuid": ([uuid.UUID(int=0)], [str(uuid.UUID(int=0))]),
}


@pytest.mark.parametrize(("value", "seen"), VALUES.values(), ids=VALUES)
def test_an_ordinary_value_arrives_as_strict_json(via, value, seen):
    response = respond(via, tool(name="give")(_giver(value)))
    assert response["status"] == "ok"
    assert json.loads(response["response"], parse_constant=pytest.fail) == seen


def _giver(value):
    def give():
        return value

    return give


@pytest.mark.parametrize(
    ("value", "shows"),
    [
        (decimal.Decimal("19.99"), "19.99"),
        ({("a", 1): 2}, "a"),
        (b"plain bytes", "bytes"),
        (np.array(["2024-05-23"], dtype="datetime64[ns]"), "2024-05-23"),
        ([pd.Period("2024-05"), pd.Interval(0, 1), pd.Timedelta(days=2), 1j], "2024-05"),
        (map(str.upper, ["lazy"]), "LAZY"),
    ],
    ids=["decimal", "tuple key", "bytes", "datetime64", "pandas scalars", "iterator"],
)
def test_an_unusual_value_is_still_readable(value, shows):
    (response,) = of_type(calling("give", tools=[_giver(value)]).chat("Go"), "tool_response")
    assert response["status"] == "ok" and shows in response["response"]


def test_values_that_cannot_be_copied_or_encoded_do_not_end_the_turn(server, make, via):
    loop = []
    loop.append(loop)
    values = [threading.Lock(), loop, "lone \ud800 half", b"\xff\x00", "", "  "]

    def give(n: int):
        return values[n]

    server.script(Reply(calls=[Call("give", {"n": n}) for n in range(len(values))]), "Done")
    agent = make("anthropic", tools=[give])
    assert via.run(agent, "Go").text == "Done"
    assert len(server.requests[-1].results) == len(agent.messages) - 2 == len(values)


def test_a_string_arrives_as_it_is(server, make, via):
    text = ' "Quoted"\n\tüñí 😀 \\n {not json} '
    server.script(Reply(calls=[Call("give", {})]), "Done")
    via.run(make(tools=[_giver(text)]), "Go")
    assert server.requests[-1].results[0][1] == text


def test_needs_approval_as_an_attribute_is_honoured(via):
    class Refund(Tool):
        needs_approval = True

        def tool_def(self):
            return tool_def_gen("refund")

        def main(self):
            pytest.fail("it ran unapproved")

    agent = Agent(model=ScriptedModel(ToolCall("refund")), tools=[Refund()])
    assert via.run(agent, "Refund me.").reason == "paused"
