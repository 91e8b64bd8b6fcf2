"""A function's signature as a schema. Every annotation in this file is a string."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import functools
from typing import TYPE_CHECKING, Annotated, Any, Literal  # noqa: F401 (named in a string)

import pandas as pd
import pydantic
import pytest
from fake_provider import Call, Reply
from support.agents import ROUTES, of_type

from stepframe import Agent, SchemaError, Tool, ToolCall, tool
from stepframe.schema import Int, Str, tool_def_gen
from stepframe.testing import ScriptedModel

if TYPE_CHECKING:
    from decimal import Context


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass
class Stay:
    start: dt.date
    nights: int = 1


class Guest(pydantic.BaseModel):
    name: str
    title: str | None = None

    @pydantic.field_validator("name")
    @classmethod
    def capitalised(cls, name):
        if not name.istitle():
            raise ValueError("needs a capital")
        return name


class Node(pydantic.BaseModel):
    children: list[Node] = []


def definition(given):
    model = ScriptedModel("Hi")
    Agent(model=model, tools=[given]).run("Hi")
    return model.requests[0]["tools"][0]["function"]


def call(via, given, **arguments):
    model = ScriptedModel(ToolCall(definition(given)["name"], arguments), "Done")
    (response,) = of_type(via.chat(Agent(model=model, tools=[given]), "Go"), "tool_response")
    return response["status"], response["response"]


def google(city, nights: int = 1):
    """Book a room.

    Args:
        city: Where to stay.
    """


def numpy(city, nights: int = 1):
    """Book a room.

    Parameters
    ----------
    city : str
        Where to stay.
    """


def sphinx(city, nights: int = 1):
    """Book a room.

    :param city: Where to stay.
    """


def annotated(city: Annotated[str, "Where to stay."], nights: int = 1):
    """Book a room."""


def field(city: Annotated[str, pydantic.Field(description="Where to stay.")], nights: int = 1):
    """Book a room."""


@pytest.mark.parametrize("function", [google, numpy, sphinx, annotated, field])
def test_the_schema_comes_from_signature_and_docstring(function):
    sent = definition(function)
    assert (sent["name"], sent["description"]) == (function.__name__, "Book a room.")
    assert sent["parameters"]["required"] == ["city"]
    fields = sent["parameters"]["properties"]
    assert fields["city"] == {"type": "string", "description": "Where to stay."}
    assert fields["nights"]["type"] == "integer"


@pytest.mark.parametrize(
    ("annotation", "given", "received", "wrong"),
    [
        ("int", 2.0, 2, 2.5),
        ("float", 2, 2.0, "two"),
        ("bool", False, False, 0),
        ("Literal['a', 'b']", "b", "b", "c"),
        ("Size", "l", Size.LARGE, "LARGE"),
        ("dt.date", "2024-05-23", dt.date(2024, 5, 23), "2024-02-30"),
        ("dt.datetime", "2024-05-23T10:00", dt.datetime(2024, 5, 23, 10), "tomorrow"),
        ("dt.time", "10:00", dt.time(10), "ten"),
        ("list[Size]", ["s"], [Size.SMALL], "s"),
        ("tuple[int, str]", [1, "a"], (1, "a"), [1]),
        ("set[int]", [1], {1}, ["a"]),
        ("dict[str, dt.date]", {"a": "2024-05-23"}, {"a": dt.date(2024, 5, 23)}, {"a": 1}),
        ("dict", {"a": [1]}, {"a": [1]}, []),
        ("int | None", None, None, "1.5"),
        ("int | str", "1", "1", []),
        ("Stay", {"start": "2024-05-23"}, Stay(dt.date(2024, 5, 23)), {"nights": 2}),
        ("Stay | None", None, None, {"start": "2024-05-23", "admin": True}),
        ("list[Guest]", [{"name": "Ada"}], [Guest(name="Ada")], [{"name": "ada"}]),
        ("Node", {"children": [{}]}, Node(children=[Node()]), {"children": [3]}),
        ("Annotated[int, pydantic.Field(le=14)]", 14, 14, 15),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_function_receives_the_type_it_declared(via, annotation, given, received, wrong):
    seen = []

    def take(amount):
        seen.append(amount)

    take.__annotations__["amount"] = annotation
    assert call(via, take, amount=given)[0] == "ok"
    status, told = call(via, take, amount=wrong)
    assert status == "error" and "amount" in told
    assert seen == [received] and type(seen[0]) is type(received)


@pytest.mark.parametrize("route", ROUTES)
def test_every_provider_takes_a_rich_signature(server, make, route):
    def book(stay: Stay, guests: list[Guest], size: Size = Size.SMALL, note: Any = None):
        return f"{stay.start:%A} {guests[0].name} {size.name}"

    arguments = {"stay": {"start": "2024-05-23"}, "guests": [{"name": "Ada"}]}
    server.script(Reply(calls=[Call("book", arguments)]), "Done")
    make(route, tools=[book]).run("Go")
    assert "Thursday Ada SMALL" in server.requests[-1].results[0][1]


def test_a_parameter_without_a_type_is_a_string(via):
    def shout(word, times=2):
        return word

    assert definition(shout)["parameters"]["properties"]["word"] == {"type": "string"}
    assert call(via, shout, word=3)[0] == "error"
    assert call(via, shout, word="3") == ("ok", "3")


def test_parameter_names_that_schemas_and_pydantic_also_use(via):
    def odd(title: str, type: int, schema: str, *, model_config: str, _id: int, default=None):
        return f"{title}{type}{schema}{model_config}{_id}{default}"

    given = {"title": "a", "type": 1, "schema": "b", "model_config": "c", "_id": 2}
    assert call(via, odd, **given) == ("ok", "a1bc2None")


def test_defaults_are_the_functions_own(via):
    shelf = []

    def store(item: str, into: list = shelf, limit: int = None):
        into.append((item, limit))

    assert call(via, store, item="a")[0] == "ok"
    assert shelf == [("a", None)]


def test_the_history_keeps_arguments_that_the_tool_then_changed(via):
    def drain(items: list[int]):
        items.clear()

    model = ScriptedModel(ToolCall("drain", {"items": [1, 2]}), "Done")
    agent = Agent(model=model, tools=[drain])
    via.run(agent, "Go")
    assert agent.messages.loc[1, "arguments"] == {"items": [1, 2]}


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def plain(size: Size) -> str:
    """Name a size."""
    return size.name


async def waiting(size: Size):
    """Name a size."""
    return size.name


def streaming(size: Size):
    """Name a size."""
    yield "looking"
    return size.name


class Shop:
    @tool(name="renamed")
    def decorated(self, size: Size):
        """Name a size."""
        return size.name

    @logged
    def wrapped(self, size: Size):
        """Name a size."""
        return size.name

    @classmethod
    def of_class(cls, size: Size):
        """Name a size."""
        return size.name

    def __call__(self, size: Size):
        """Name a size."""
        return size.name


def with_key(key, size: Size):
    """Name a size."""
    return size.name


def with_named_key(size: Size, key):
    """Name a size."""
    return size.name


CALLABLES = {
    "wrapped": logged(plain),
    "wrapped async": logged(waiting),
    "wrapped generator": logged(streaming),
    "cached": functools.lru_cache(plain),
    "bare decorator": tool(logged(plain)),
    "wrapped decorator": logged(tool(name="inner")(logged(plain))),
    "decorated method": Shop().decorated,
    "wrapped method": Shop().wrapped,
    "class method": Shop.of_class,
    "renamed bound method": tool(name="other")(Shop().wrapped),
    "callable object": tool(name="shop")(Shop()),
    "partial": functools.partial(with_key, "secret"),
    "keyword partial": functools.partial(with_named_key, key="secret"),
}


@pytest.mark.parametrize("given", CALLABLES.values(), ids=CALLABLES)
def test_any_callable_is_a_tool(via, given):
    sent = definition(given)
    assert sent["description"] == "Name a size."
    assert list(sent["parameters"]["properties"]) == ["size"]
    assert "secret" not in str(sent)
    assert call(via, given, size="l") == ("ok", "LARGE")


def test_the_decorator_sets_options_and_leaves_a_function():
    def double(n: int):
        """Double it."""
        return n * 2

    first, second = tool(name="twice", description="x2")(double), tool(name="again")(double)
    assert first(4) == 8
    assert [definition(f)["name"] for f in (first, second)] == ["twice", "again"]
    assert definition(first)["description"] == "x2"


def test_methods_of_two_objects_keep_their_own_state(via):
    class Counter:
        def __init__(self, start):
            self.start = start

        @tool(timeout=10)
        def read(self):
            return self.start

    assert [call(via, Counter(n).read)[1] for n in (1, 2)] == ["1", "2"]


def test_a_return_type_that_exists_only_for_type_checkers_is_no_obstacle(via):
    def precision(digits: int) -> Context:
        return digits

    assert call(via, precision, digits=3) == ("ok", "3")


def test_a_parameter_that_cannot_be_described_is_named():
    def hidden(context: Context): ...

    def opaque(shop: Shop): ...

    def positional(city, /): ...

    def defaulted(n: int = pydantic.Field(3)): ...

    names = {hidden: "Context", opaque: "shop", positional: "city", defaulted: "Annotated"}
    for function, name in names.items():
        with pytest.raises((SchemaError, TypeError), match=name):
            definition(function)


def test_a_lambda_needs_a_name(via):
    with pytest.raises((SchemaError, TypeError), match="name"):
        definition(lambda word: word)
    assert call(via, tool(name="echo")(lambda word: word), word="hi") == ("ok", "hi")


def test_a_table_parameter_behind_a_string_annotation():
    def describe(table: pd.DataFrame): ...

    field = definition(describe)["parameters"]["properties"]["table"]
    assert field["type"] == "string" and "handle" in field["description"]


@pytest.mark.parametrize(("required", "sent"), [(None, ["a"]), ([], []), (["b"], ["b"])])
def test_a_default_in_main_makes_a_parameter_optional(required, sent):
    class Add(Tool):
        def tool_def(self):
            return tool_def_gen("add", properties=[Str("a"), Int("b")], required=required)

        @logged
        def main(self, a, b=0): ...

    assert definition(Add())["parameters"]["required"] == sent
