"""What is clear is accepted, nothing lossy is, and a faulty schema is not blamed on the model."""

import datetime as dt
import functools
import json
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field

from stepframe import Agent, SchemaError, Tool, ToolCall
from stepframe.testing import ScriptedModel

REFUSED = NOTHING = object()


class Stay(BaseModel):
    nights: int = 3
    start: dt.datetime | None = None


class Open(BaseModel, extra="allow"):
    pass


class Trip(BaseModel):
    stays: list[Stay] = []
    notes: Open | None = None


def received(value, hint=NOTHING, default=NOTHING):
    seen = []

    def take(x):
        seen.append(x)

    take.__annotations__ = {} if hint is NOTHING else {"x": hint}
    take.__defaults__ = None if default is NOTHING else (default,)
    model = ScriptedModel(ToolCall("take", {"x": value}), "Ok")
    Agent(model=model, tools=[take]).run("Go")
    return seen[0] if seen else REFUSED


class Written(Tool):
    def __init__(self, field, **keywords):
        self.schema, self.seen = {"type": "object", "properties": {"x": field}, **keywords}, []

    def tool_def(self):
        return {"name": "take", "parameters": self.schema}

    def main(self, x):
        self.seen.append(x)

    def receive(self, value):
        Agent(model=ScriptedModel(ToolCall("take", {"x": value}), "Ok"), tools=[self]).run("Go")
        return self.seen[0] if self.seen else REFUSED


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        *[(int, value, 5) for value in ("5", " 5", "5.0", 5.0)],
        *[(int, value, REFUSED) for value in (5.5, "5.5", "007", True, "1e400", 1e23, None)],
        (int, "9007199254740993.0", REFUSED),
        (float, "5.5", 5.5),
        (float, 2**53 + 1, 2**53 + 1),
        *[(float, value, REFUSED) for value in ("NaN", "1e-400", "0.12345678901234567890", "1,5")],
        (bool, "False", False),
        *[(bool, value, REFUSED) for value in ("no", "0", "")],
        (str, 5, REFUSED),
        (int | str, "007", "007"),
        (str | None, "null", "null"),
        (Literal[1, 2], "1", 1),
        (list[int], '[1, "2"]', [1, 2]),
        *[(list[float], value, REFUSED) for value in ("[1e999]", "[0.12345678901234567890]", 1)],
        (dict[str, int], '{"a": 1, "a": 2}', REFUSED),
        (tuple[int, str], ["1", "2"], (1, "2")),
        (dt.datetime, "2027-05-01T10:00:00", dt.datetime(2027, 5, 1, 10)),
        (Stay, {"start": "2027-05-01T10:00:00"}, Stay(start=dt.datetime(2027, 5, 1, 10))),
        (list[Stay], ['{"nights": null}'], [Stay()]),
        (Stay, {"night": 1}, REFUSED),
        (Trip, {"notes": {"a": 1}}, Trip(notes=Open(a=1))),
        (Trip, {"notes": {"a": 1}, "stay": []}, REFUSED),
        (Trip | None, {"stays": [{"night": 1}]}, REFUSED),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], "Zoë", "Zoë"),
        (Annotated[str, Field(pattern=r"^\p{L}+$")], "R2", REFUSED),
        (Annotated[list[str], BeforeValidator(lambda v: v.split(","))], "a,b", ["a", "b"]),
    ],
)
def test_what_a_typed_parameter_receives(hint, value, expected):
    assert repr(received(value, hint)) == repr(expected)


@pytest.mark.parametrize(
    ("default", "value", "expected"),
    [
        (False, "false", False),
        (3, "4", 4),
        (3, None, 3),
        (1.0, 2, 2.0),
        (None, "5", "5"),
        ((1,), ["2"], (2,)),
        (Path("a"), "b", Path("b")),
        (dt.date(2027, 1, 1), "2027-01-02", dt.date(2027, 1, 2)),
    ],
)
def test_an_untyped_parameter_has_the_type_of_its_default(default, value, expected):
    assert repr(received(value, default=default)) == repr(expected)


def test_null_stays_where_it_is_allowed():
    assert received(None, int | None, default=3) is None


def test_hooks_approvals_and_the_history_see_the_corrected_arguments():
    def pay(usd: int, note: str = ""):
        pass

    pay.needs_approval, seen = True, []
    model = ScriptedModel(ToolCall("pay", json.dumps('{"usd": "5", "note": null}')))
    agent = Agent(model=model, tools=[pay], before_call=lambda _, c: seen.append(c.arguments))
    agent.run("Go")
    assert seen == [agent.pending[0].arguments] == [agent.messages.arguments[1]] == [{"usd": 5}]


SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(-1e9, 1e9), st.sampled_from(["007", "a"])
)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=2) | v.map(json.dumps), max_leaves=3)
SCHEMAS = st.recursive(
    st.sampled_from([{"type": t} for t in ("integer", "number", "boolean", "string", "null")]),
    lambda s: (
        s.map(lambda item: {"type": "array", "items": item})
        | st.lists(s, min_size=2, max_size=2).map(lambda options: {"anyOf": options})
    ),
    max_leaves=3,
)


def means_the_same(sent, got):
    if isinstance(sent, str) and not isinstance(got, str):
        return means_the_same(json.loads(sent), got)
    if isinstance(sent, list):
        return len(sent) == len(got) and all(map(means_the_same, sent, got))
    return sent == got and isinstance(sent, bool) == isinstance(got, bool)


@settings(max_examples=200)
@given(SCHEMAS, VALUES)
def test_a_valid_value_is_unchanged_and_a_corrected_one_loses_nothing(schema, value):
    got, is_valid = Written(schema).receive(value), jsonschema.Draft202012Validator(schema).is_valid
    if is_valid(value):
        assert got == value
    elif got is not REFUSED:
        assert is_valid(got) and means_the_same(value, got)


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"type": "number", "multipleOf": 0.01}, 19.99, 19.999),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "é", "1"),
        ({"type": "string", "format": "date-time"}, "2027-05-01T10:00:00", "soon"),
        ({"type": "array", "items": {"$ref": "#/properties/x"}}, [[]], [1]),
    ],
)
def test_a_hand_written_schema_judges_fairly(field, good, bad):
    assert (Written(field).receive(good), Written(field).receive(bad)) == (good, REFUSED)


@pytest.mark.parametrize(
    "faulty",
    [
        Written({"type": "int"}),
        Written({"type": "string", "pattern": "("}),
        Written({"type": "integer", "required": True}),
        *[Written({"$ref": to}) for to in ("#/$defs/none", "#/type", "#/properties/x")],
        Written({"anyOf": [{"$ref": "#/properties/x"}]}),
        Written({}, required=["y"], additionalProperties=False),
    ],
)
def test_a_faulty_schema_is_an_error_before_any_request(faulty):
    model = ScriptedModel("Ok")
    with pytest.raises(SchemaError, match="'take' has a faulty schema"):
        Agent(model=model, tools=[faulty]).run("Go")
    assert not model.requests


@pytest.mark.parametrize(
    "docstring",
    [
        "Wipe.\n\nArgs:\n    x (int): The\n        disk.\n    key: Bound.\n\nWarning:\n    Final!",
        "Wipe.\n\nArgs:\n    x: The disk.\n\n    Warning: Final!",
        "Wipe.\nArgs:\nx: The disk.\nWarning: Final!",
        "Wipe.\n\nParameters:\n    - `x`: The disk.\nWarning: Final!",
        "Wipe.\n\nParameters\n----------\nx, key : int\n    The disk.\n\nWarning: Final!",
        "Wipe.\n\nParameters\n---\nx\n    The disk.\n\nWarning:\n---\nFinal!",
        "Wipe.\n\n:param int x: The\n    disk.\n:type x: int\n\nWarning: Final!",
        "Wipe.\n\n@param x: The disk.\nWarning: Final!",
    ],
)
def test_notes_go_to_the_parameters_and_warnings_to_the_description(docstring):
    def wipe(x: int, key: str):
        pass

    wipe.__doc__, model = docstring, ScriptedModel("Ok")
    Agent(model=model, tools=[functools.partial(wipe, key="k")]).run("Go")
    sent = model.requests[0]["tools"][0]["function"]
    assert sent["description"].replace("---", "").split() == ["Wipe.", "Warning:", "Final!"]
    assert sent["parameters"]["properties"]["x"]["description"] == "The disk."
