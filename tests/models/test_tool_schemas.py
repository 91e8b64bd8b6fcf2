"""Every type that a tool may take reaches each provider with its meaning."""

import datetime
import enum
import json
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from fake_provider import CLOUDS, Call, Reply
from pydantic import BaseModel, Field
from support.agents import ROUTES

from stepframe import Tool

every_route = pytest.mark.parametrize("route", [*ROUTES, *CLOUDS])


class Node(BaseModel):
    name: str
    children: list["Node"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    breed: str


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


# For each type, a value that fits it and some that do not.
TYPES = {
    "pair": (tuple[float, float], [1.5, 2.5], [[{}, {}], [1.5], ["a", "b"]]),
    "mixed": (tuple[str, int], ["a", 1], [[1, "a"], [{}, {}]]),
    "anything": (Any, "text", []),
    "bare list": (list, [1, "a"], [{}]),
    "mapping": (dict[str, int], {"a": 1}, [{"a": "b"}]),
    "set": (set[int], [1, 2], [["a"]]),
    "union": (int | list[str] | None, None, [{}, [1]]),
    "literal": (Literal["a"], "a", ["b"]),
    "numbers": (Level, 2, [3]),
    "bounded": (Annotated[float, Field(gt=0)], 0.5, [0]),
    "date": (datetime.date, "2027-01-02", [1]),
    "recursive": (Node, {"name": "a", "children": [{"name": "b"}]}, [{"children": []}]),
    "tagged": (
        Annotated[Cat | Dog, Field(discriminator="kind")],
        {"kind": "cat", "lives": 9},
        [{"kind": "cat", "breed": "a"}],
    ),
}
# Ollama's own schema has no such keywords, so they reach the model in the description.
IN_WORDS = {"pair": "minItems", "mixed": "prefixItems", "mapping": "additionalProperties"}
IN_WORDS |= {"bounded": "exclusiveMinimum"}


def sent_schemas(request):
    body = getattr(request, "as_anthropic", request).body
    for tool in body["tools"]:
        for each in tool.get("function_declarations") or [tool.get("function", tool)]:
            keys = ("parametersJsonSchema", "parameters", "input_schema")
            yield next(each[key] for key in keys if key in each)


@every_route
def test_each_type_keeps_its_meaning(route, server, make):
    tools, got = [], []
    for number, (hint, _, _) in enumerate(TYPES.values()):

        def take(value):
            got.append(value)

        take.__name__, take.__annotations__ = f"take{number}", {"value": hint}
        tools.append(take)
    calls = [Call(f"take{n}", {"value": fits}) for n, (_, fits, _) in enumerate(TYPES.values())]
    server.script(Reply(calls=calls), "Done.")
    make(route, tools=tools).run("Go.")
    assert len(got) == len(TYPES) and got[0] == (1.5, 2.5)
    for name, schema in zip(TYPES, sent_schemas(server.requests[0]), strict=True):
        _, fits, misfits = TYPES[name]
        accepts = jsonschema.Draft202012Validator(schema).is_valid
        assert accepts({"value": fits}), name
        if route == "ollama" and name in IN_WORDS:
            assert IN_WORDS[name] in schema["properties"]["value"]["description"]
        else:
            assert not any(accepts({"value": misfit}) for misfit in misfits), name


class Search(Tool):
    """As an MCP server might describe it."""

    def __init__(self, schema):
        self.schema, self.got = schema, []

    def tool_def(self):
        return {"type": "function", "function": {"name": "search", "parameters": self.schema}}

    def main(self, **arguments):
        self.got.append(arguments)


@every_route
def test_a_parameter_name_is_mapped_there_and_back(route, server, make, via):
    names = ["año", "ano", "filter[name]", "filter.name", "年", "2nd", "x" * 70]
    properties = {name: {"type": "integer"} for name in names}
    search = Search({"type": "object", "properties": properties, "required": names})

    def respond(request):
        (schema,) = sent_schemas(request)
        assert schema["required"] == list(schema["properties"])
        arguments = {name: at for at, name in enumerate(schema["properties"])}
        if not request.calls:
            return Reply(calls=[Call("search", arguments)], reasoning="Hmm.")
        assert request.calls[0][2] == arguments
        return "Done."

    server.respond = respond
    agent = make(route, tools=[search])
    via.run(agent, "Go.")
    assert search.got == [{name: at for at, name in enumerate(names)}]
    assert list(agent.messages.arguments.dropna()) == search.got


@every_route
def test_arrays_from_other_drafts_are_accepted(route, server, make):
    pair = {
        "type": "array",
        "prefixItems": [{"type": "string"}, {"type": "number"}],
        "items": False,
    }
    search = Search({"type": "object", "properties": {"pair": pair, "tags": {"type": "array"}}})
    server.script(Reply(calls=[Call("search", {"pair": ["a", 1], "tags": [1]})]), "Done.")
    make(route, tools=[search]).run("Go.")
    assert search.got == [{"pair": ["a", 1], "tags": [1]}]


class Place(BaseModel):
    at: tuple[float, float]


@every_route
def test_a_tuple_in_an_answer(route, server, make):
    server.script(json.dumps({"at": [1.5, 2.5]}))
    assert make(route).run("Where?", json_mode=Place).output == Place(at=(1.5, 2.5))
