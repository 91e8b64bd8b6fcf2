"""An agent that holds a result, for tests of what can then be done with it."""

import re

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel
from support.agents import of_type

HANDLE = re.compile(r"\b(?:table|result)_[0-9a-f]{8}\b")


class Desk:
    """An agent that has fetched `value`, and whose model then makes the calls a test asks for."""

    def __init__(self, via, value, *tools, **setup):
        def fetch():
            return value

        self.via, self.tools, self.setup, self.agent = via, [fetch, *tools], setup, None
        self.text = self.call("fetch")

    def call(self, name, **arguments):
        self.model, before = ScriptedModel(ToolCall(name, arguments), "Done."), self.agent
        self.agent = Agent(model=self.model, tools=self.tools, **self.setup)
        if before:
            self.agent.messages = before.messages
        [response] = of_type(self.via.chat(self.agent, "Go"), "tool_response")
        self.status = response["status"]
        return response["response"]

    def read(self, **arguments):
        return self.call("read_result", handle=self.handle, **arguments)

    @property
    def handle(self):
        return HANDLE.search(self.text)[0]

    @property
    def offered(self):
        return [tool["function"]["name"] for tool in self.model.requests[-1]["tools"]]
