"""A type checker must flag each marked line, and no other. They are never run."""

from pydantic import BaseModel

from stepframe import Agent, Delta, Step, ToolCall, ToolSpec, run_batch, tool
from stepframe.context import keep_last


class Person(BaseModel):
    name: str


class OnlyStream:
    name = "half"

    def stream(self, request: object) -> list[object]:
        return []


class Desk(Agent):
    def __init__(self) -> None:
        self.setup(max_step=3)  # mistake

    def before_call(self, call: ToolCall) -> None:  # mistake
        pass


@tool(timeout=10)
def add(a: int, b: int) -> int:
    return a + b


def one_argument(call: ToolCall) -> None:
    pass


def answers(tool: ToolSpec, call: ToolCall) -> bool:
    return False


def settings() -> None:
    Agent(max_steps="three")  # mistake
    Agent(temprature=1)  # mistake
    Agent(temperature="hot")  # mistake
    Agent(stream=False)  # mistake
    Agent(model=OnlyStream())  # mistake
    Agent(tools=add)  # mistake
    Agent(tools=["add"])  # mistake
    Agent(before_call=one_argument)  # mistake
    Agent(before_call=answers)  # mistake
    Agent(after_call=[one_argument])  # mistake
    Agent(before_step=one_argument)  # mistake
    Agent(before_step=keep_last)  # mistake
    tool(timeout="long")  # mistake
    tool(paralel=True)  # mistake
    add("1", 2)  # mistake
    run_batch(Agent(), ["Hi"])  # mistake


async def turns(agent: Agent) -> None:
    agent.run(jsonmode=Person)  # mistake
    agent.chat("Hi", temperature=1)  # mistake
    agent.achat("Hi", execute_tools="no")  # mistake
    print(agent.run("Ada", json_mode=Person).output.nmae)  # mistake
    print(agent.run("Ada", json_mode=list[Person]).output[0].nmae)  # mistake
    print((await agent.arun("Ada", json_mode=Person)).output.nmae)  # mistake
    print(agent.run("Hi").txet)  # mistake
    print(agent.usage["usd"] + 1)  # mistake
    await agent.run("Hi")  # mistake
    for _ in agent.achat("Hi"):  # mistake
        pass


def deltas(delta: Delta) -> None:
    print(delta["delta"])  # mistake
    if delta["type"] == "tool_call":
        print(delta["arguments"]["city"])  # mistake


def hook(step: Step) -> None:
    step.ask("A title?")  # mistake
    step.stopp()  # mistake
