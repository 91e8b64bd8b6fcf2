"""Programs that follow the manual. No type checker may complain of them. They are never run."""

import asyncio
from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel
from typing_extensions import assert_type

from stepframe import (
    Agent,
    CancelToolCall,
    Delta,
    LiteLLMModel,
    Model,
    OpenAICompatible,
    Profile,
    Result,
    Step,
    Tool,
    ToolCall,
    ToolContext,
    ToolResult,
    ToolSpec,
    __version__,
    run_batch,
    tool,
)
from stepframe.context import keep_last, summarize_older
from stepframe.schema import Array, Int, Str, structured_outputs_gen, tool_def_gen
from stepframe.testing import ScriptedModel


class Person(BaseModel):
    name: str


@dataclass
class Point:
    x: int


@tool(timeout=10, parallel=True)
def add(a: int, b: int) -> int:
    return a + b


@tool
async def whoami(context: ToolContext) -> str:
    return context.call_id


class Close(Tool, timeout=5):
    def tool_def(self) -> dict[str, Any] | None:
        return tool_def_gen("close", "Close a ticket", [Str("id", enums=self.parent.tickets)])

    def main(self, id: str) -> str:
        return id


class Desk(Agent):
    def __init__(self) -> None:
        self.tickets = ["T-1"]
        self.setup("You help.", tools=[Close(self), self.book, add, whoami], max_steps=None)

    @tool(needs_approval=True)
    def book(self, city: str) -> str:
        return city

    def before_call(self, tool: ToolSpec, call: ToolCall) -> None:
        if call.arguments["city"] == tool.name:
            raise CancelToolCall("No.")

    async def after_call(self, tool: ToolSpec, call: ToolCall, result: ToolResult) -> None:
        result.output = "hidden"

    def before_step(self, step: Step) -> Generator[Any, Any, None]:
        step.notes["title"] = yield from step.ask(step.messages)


class Wrapper:
    def __init__(self, inner: Model) -> None:
        self.inner, self.name = inner, inner.name

    def stream(self, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
        yield from self.inner.stream(request)

    async def astream(self, request: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        async for chunk in self.inner.astream(request):
            yield chunk

    def profile(self, options: dict[str, Any]) -> Profile:
        return Profile.of(self.inner, options)


def guard(spec: ToolSpec, request: ToolCall) -> None:
    print(spec.name, request.arguments)


async def title(step: Step) -> None:
    assert_type(await step.ask([{"role": "user", "content": "Name it."}]), str)


def settings() -> None:
    Agent("Be brief.", model="gpt-4o", temperature=0, top_p=0.9, max_tokens=50, seed=1)
    Agent(api_key="k", api_base="http://localhost", api_version="1", extra_headers={"a": "b"})
    Agent(reasoning_effort="low", thinking={"type": "enabled"}, stop=["."], extra_body={"a": 1})
    Agent(aws_region_name="r", vertex_project="p", user="u", metadata={}, drop_params=True)
    Agent(options={"anything": 1}, prices={"input": 1, "output": 4}, max_usd=1, timeout=0.5)
    Agent(model=Wrapper(LiteLLMModel("gpt-4o")), db=Path("chats.db"), session="ada")
    Agent(model=OpenAICompatible("m", "http://localhost"), fallback_models=["a", {"model": "b"}])
    Agent(model=ScriptedModel(["Adding.", ToolCall("add", {"a": 1})], "Done.", ValueError()))
    Agent(before_call=guard, after_step=[title], before_step=keep_last(tokens=10))
    Agent(before_step=[summarize_older(tokens=10), lambda step: print(step.number)])
    Agent(tools=[Desk().as_tool("desk", "Helps.")])


def outputs(agent: Agent) -> None:
    assert_type(agent.run("Ada", json_mode=Person), Result[Person])
    assert_type(agent.run("Ada", json_mode=list[Person]).output, list[Person])
    assert_type(agent.run("1", json_mode=Point).output.x, int)
    assert_type(agent.run("Yes?", json_mode=bool).output, bool)
    assert_type(asyncio.run(agent.arun("Ada", json_mode=Person)).output.name, str)
    print(agent.run("Ada", json_mode=Person | Point).output)
    print(agent.run("Ada", json_mode=Literal["a", "b"]).output)
    print(agent.run("Ada", json_mode=True).output["name"])
    shape = structured_outputs_gen("person", [Int("age", minimum=0), Array("skills")])
    print(agent.run("Ada", json_mode=shape).output["age"])
    run_batch(Desk, pd.DataFrame(), prompt=lambda row: row["body"], json_mode=list[Person])


def deltas(delta: Delta) -> None:
    if delta["type"] == "text":
        assert_type(delta["content"], str)
        print(delta.get("partial"))
    elif delta["type"] == "tool_call":
        assert_type(delta["arguments"], str)
    elif delta["type"] == "done":
        assert_type(delta["usage"]["usd"], float | None)
        print(delta["output"]["shop"], [call["why"] for call in delta["pending"]])


async def turns() -> None:
    with Desk() as desk:
        assert_type(desk.book("Oslo"), str)
        assert_type(add(1, 2), int)
        turn = desk.chat(["Look", Path("a.png"), pd.DataFrame()], model="b", tool_choice="add")
        deltas(next(turn))
        turn.close()
        async for delta in desk.achat(tools=[add], before_call=[guard]):
            deltas(delta)
        desk.approve(desk.pending[0], arguments={"city": "Lima"})
        desk.messages = desk.to_openai()
        desk.messages = desk.messages[desk.messages.turn <= 2]
        desk.max_usd = 5
        assert_type(desk.messages, pd.DataFrame)
    print(__version__.split("."))
