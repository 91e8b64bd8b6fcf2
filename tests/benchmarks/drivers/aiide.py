"""aiide, which has no async API."""

from typing import Any

import aiide
import litellm
from routes import Route
from workload import SYSTEM, OnText, Tool, tool_schema

litellm.telemetry = False


class FunctionTool(aiide.Tool):
    def __init__(self, function: Tool) -> None:
        self.function, self.schema = function, tool_schema(function)

    def tool_def(self) -> dict[str, Any]:
        return self.schema

    def main(self, **arguments: Any) -> str:
        return self.function(**arguments)


class Agent(aiide.Aiide):
    def __init__(self, address: dict[str, str], tools: list[Tool]) -> None:
        self.tools = [FunctionTool(tool) for tool in tools]
        # No stream_options: aiide raises IndexError on the usage chunk, whose choices are empty.
        self.setup(system_message=SYSTEM, **address)


def connect(route: Route) -> dict[str, str]:
    return route.litellm


def build(address: dict[str, str], tools: list[Tool]) -> Agent:
    return Agent(address, tools)


def run(agent: Agent, prompt: str, on_text: OnText) -> None:
    for delta in agent.chat(user_message=prompt, tools=agent.tools):
        if delta["type"] == "text":
            on_text(delta["delta"])
