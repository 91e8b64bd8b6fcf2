"""The bookkeeping shared by the hand-written loops: no validation, hooks or costs."""

import json
from typing import Any

from routes import Route
from workload import SYSTEM, OnText, Tool, tool_schema


class Loop:
    def __init__(self, route: Route, tools: list[Tool]) -> None:
        self.route = route
        self.tools = {tool.__name__: tool for tool in tools}
        self.schemas = [tool_schema(tool) for tool in tools]
        self.messages: list[dict[str, Any]] = [{"role": "system", "content": SYSTEM}]
        self.text: list[str] = []
        self.calls: dict[int, dict[str, Any]] = {}

    def ask(self, prompt: str) -> None:
        self.messages.append({"role": "user", "content": prompt})

    def request(self) -> dict[str, Any]:
        model = self.route.model
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        return {"model": model, "messages": self.messages, "tools": self.schemas, **streaming}

    def add_call(self, index: int, id_: str | None, name: str | None, piece: str | None) -> None:
        if index not in self.calls:
            function = {"name": name, "arguments": ""}
            self.calls[index] = {"id": id_, "type": "function", "function": function}
        self.calls[index]["function"]["arguments"] += piece or ""

    def add_chunk(self, chunk: Any, on_text: OnText) -> None:
        """Take one chunk object from LiteLLM."""
        for choice in chunk.choices:
            if text := choice.delta.content:
                self.text.append(text)
                on_text(text)
            for call in choice.delta.tool_calls or ():
                self.add_call(call.index, call.id, call.function.name, call.function.arguments)

    def add_line(self, line: bytes, on_text: OnText) -> None:
        """Take one line of the raw event stream."""
        if line.startswith(b"data: {"):
            for choice in json.loads(line[6:].decode())["choices"]:
                if text := choice["delta"].get("content"):
                    self.text.append(text)
                    on_text(text)
                for call in choice["delta"].get("tool_calls", ()):
                    f = call["function"]
                    self.add_call(call["index"], call.get("id"), f.get("name"), f.get("arguments"))

    def finish_step(self) -> bool:
        """Record the reply, run its tools one after another, and say whether to go on."""
        calls = list(self.calls.values())
        reply = {"role": "assistant", "content": "".join(self.text)}
        self.messages.append({**reply, "tool_calls": calls} if calls else reply)
        self.text, self.calls = [], {}
        for call in calls:
            function = call["function"]
            result = self.tools[function["name"]](**json.loads(function["arguments"]))
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return bool(calls)
