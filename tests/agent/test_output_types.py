"""`json_mode` takes any type that Pydantic can validate."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from support.agents import ROUTES, of_type
from typing_extensions import TypedDict

from stepframe import Agent, OutputError, run_batch
from stepframe.testing import ScriptedModel


class Person(BaseModel):
    name: str


@dataclass
class Point:
    x: int


class Size(TypedDict):
    x: int


CASES = [
    (list[Person], '[{"name": "Ada"}]', [Person(name="Ada")]),
    (Person | Point, '{"x": 1}', Point(1)),
    (Person | None, "null", None),
    (Point, '{"x": 1}', Point(1)),
    (Size, '{"x": 1}', {"x": 1}),
    (bool, "false", False),
    (Literal["yes", "no"], '"no"', "no"),
    (Annotated[int, Field(gt=0)], "2", 2),
]


@pytest.mark.parametrize(("hint", "answer", "expected"), CASES)
def test_a_type_through_run_chat_and_a_batch(hint, answer, expected):
    def agent():
        return Agent(model=ScriptedModel('{"wrong": 1}', answer))

    value = json.loads(answer)
    assert repr(agent().run("Go", json_mode=hint).output) == repr(expected)
    deltas = list(agent().chat("Go", json_mode=hint))
    assert deltas[-1]["output"] == value
    if answer[0] in '[{"':  # a bare number or word is not known to be whole until the end
        assert of_type(deltas, "text")[-1]["partial"] == value
    (row,) = run_batch(agent, ["Go"], json_mode=hint, progress=False).to_dict("records")
    assert row["status"] == "ok" and row.get("output", {"x": row.get("x")}) == value


@pytest.mark.parametrize("route", ROUTES)
def test_every_provider_takes_every_type(route, server, make):
    for hint, answer, expected in CASES:
        server.script(answer)
        assert make(route).run("Go", json_mode=hint).output == expected


def test_a_bare_choice_is_clear_and_other_prose_is_not():
    def output(hint, answer):
        return Agent(model=ScriptedModel(answer), repairs=0).run("Go", json_mode=hint).output

    assert output(bool, "False") is False and output(Literal["yes", "no"], "no\n") == "no"
    for hint in (bool, str, Literal["yes", "no"]):
        with pytest.raises(OutputError):
            output(hint, "Hard to say")
