"""The schema builders."""

import json

import jsonschema
import numpy as np
import pandas as pd
import pytest

from stepframe import SchemaError
from stepframe.schema import (
    AnyOf,
    Array,
    Bool,
    Float,
    Int,
    Nullable,
    Num,
    Object,
    Str,
    Table,
    structured_outputs_gen,
    tool_def_gen,
)


def schema_of(*fields, **options):
    generated = structured_outputs_gen("answer", fields, **options)
    schema = json.loads(json.dumps(generated, allow_nan=False))["json_schema"]["schema"]
    jsonschema.Draft202012Validator.check_schema(schema)
    return schema


ROW = Object(name="row", properties=[Str(name="field"), Nullable(Int("value"))])


@pytest.mark.parametrize(
    ("field", "valid", "invalid"),
    [
        (Str("x"), [""], [1, None]),
        (Str("x", "Described", ["a", "b"]), ["b"], ["c"]),
        (Str("x", pattern="^a", min_length=2, maxLength=3), ["ab"], ["a", "bb", "abcd"]),
        (Int("x", minimum=0, maximum=2), [0, 2], [-1, 3, 0.5, "1"]),
        (Num("x"), [1], [1.5]),
        (Float("x", exclusiveMinimum=0), [1, 0.5], [0]),
        (Bool("x"), [False], [0]),
        (Bool("x", enums=[True]), [True], [False]),
        (Array("x"), [[], ["a"]], [[1], "a"]),
        (Array("x", item=Array("y", item=Int("z")), min_items=1), [[[1]]], [[], [1]]),
        (Array(name="x", item=ROW), [[{"field": "a", "value": None}]], [[{"field": "a"}]]),
        (Object("x", properties=[Str("a"), Str("b")], required=["a"]), [{"a": ""}], [{"b": ""}]),
        (AnyOf("x", [Int("a"), Array("b")]), [1, ["a"]], ["a", None]),
        (Nullable(Str("x", enums=["a"])), ["a", None], ["b"]),
        (Nullable(Nullable(AnyOf("x", [Int("a"), Bool("b")]))), [1, True, None], ["a"]),
        (Table("x"), ["a handle"], [[]]),
    ],
    ids=lambda value: "" if isinstance(value, list) else type(value).__name__,
)
def test_a_builder_accepts_what_it_says(field, valid, invalid):
    validator = jsonschema.Draft202012Validator(schema_of(field))
    assert [value for value in valid + invalid if validator.is_valid({"x": value})] == valid


def test_a_tool_definition_is_a_plain_openai_dict():
    generated = tool_def_gen("book", "Book it", [Str("on", "The day", format="date")])
    field = {"type": "string", "description": "The day", "format": "date"}
    parameters = {"type": "object", "properties": {"on": field}, "additionalProperties": False}
    function = {"name": "book", "description": "Book it", "parameters": parameters}
    assert generated == {"type": "function", "function": function}


def test_every_output_property_is_required_unless_told():
    assert schema_of(Str("a"), Nullable(Str("b")))["required"] == ["a", "b"]
    assert schema_of(Str("a"), Str("b"), required=[])["required"] == []


@pytest.mark.parametrize(
    ("builder", "enums", "values"),
    [
        (Str, (letter for letter in "ab"), ["a", "b"]),
        (Str, {"a": 1, "b": 2}, ["a", "b"]),
        (Str, {"b", "a"}, ["a", "b"]),
        (Str, pd.Series(["a", None, "b", "a"]), ["a", "b"]),
        (Str, pd.Series(["a", "b"], dtype="category"), ["a", "b"]),
        (Str, pd.Series(["a", None], dtype="string").tolist(), ["a"]),
        (Str, pd.Series(["a", None], dtype=object).values, ["a"]),
        (Str, pd.DataFrame(columns=["a", "b"]).columns, ["a", "b"]),
        (Str, np.array(["a"]), ["a"]),
        (Int, range(2), [0, 1]),
        (Int, np.arange(2), [0, 1]),
        (Int, pd.Series([1, None]), [1]),
        (Float, pd.Series([0.5, np.nan]), [0.5]),
    ],
)
def test_enums_take_any_iterable(builder, enums, values):
    assert schema_of(builder("x", enums=enums))["properties"]["x"]["enum"] == values


def test_a_builder_can_be_used_twice():
    city = Str("city", "Where")
    first = tool_def_gen("a", properties=[Nullable(city)])
    tool_def_gen("b", properties=[city])["function"]["parameters"]["properties"]["city"].clear()
    assert "Where" in str(first)
    assert schema_of(city)["properties"]["city"] == {"type": "string", "description": "Where"}


@pytest.mark.parametrize(
    ("mistake", "names"),
    [
        (lambda: tool_def_gen("t", properties=[Str("twin"), Int("twin")]), "twin"),
        (lambda: Object("o", properties=[Str("twin"), Nullable(Str("twin"))]), "twin"),
        (lambda: structured_outputs_gen("s", [Str("a")], required=["ghost"]), "ghost"),
        (lambda: Str("city", enums=[]), "city"),
        (lambda: Str("city", enums=pd.Series([None])), "city"),
        (lambda: Str("city", enums="Oslo"), "list"),
        (lambda: Int("n", enums=["1"]), "'1'"),
        (lambda: Int("n", minimun=1), "minimum"),
        (lambda: Int("n", minimum="1"), "minimum"),
        (lambda: Str("city", ["Oslo", "Lima"]), "description"),
        (lambda: tool_def_gen("t", [Str("city")]), "description"),
        (lambda: Object("o", [Str("city")]), "description"),
        (lambda: Array("a", Int("n")), "description"),
        (lambda: Str("s", pattern="("), "pattern"),
        (lambda: Array("a", item=Str), "Str"),
        (lambda: AnyOf("either", []), "either"),
        (lambda: tool_def_gen("two words"), "two words"),
    ],
)
def test_a_mistake_is_a_schema_error_that_names_it(mistake, names):
    with pytest.raises(SchemaError, match=names):
        mistake()
