"""Test an agent with no network and no key."""

from __future__ import annotations

import inspect
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from stepframe._content.values import json_text
from stepframe._history.openai_messages import text_of
from stepframe._history.rows import ROLES
from stepframe._models.model import Profile
from stepframe._models.prepare import estimate_tokens
from stepframe._types.json import Json, copy_json, parse
from stepframe._types.results import ToolCall

__all__ = ["ScriptedModel"]

_Reply = str | ToolCall | BaseException | Sequence[str | ToolCall | BaseException]


class ScriptedModel:
    """A model that gives these replies in order, streamed through the real assembler.

    A reply is text, a `ToolCall`, an exception to raise, a list of these, or a function from the
    request to one. `requests` holds each request as a dict with `messages`, `tools` and the
    options. A history that a provider would refuse, or one request too many, is an
    `AssertionError`.
    """

    name = "scripted"

    def __init__(self, *replies: _Reply | Callable[[Json], _Reply]) -> None:
        self.requests: list[Json] = []
        self._replies = deque(r if inspect.isroutine(r) else _parts(r) for r in replies)

    def profile(self, options: Json) -> Profile:
        """It accepts everything, so requests show what the agent asked for."""
        return Profile(self.name, schema_with_tools="works", takes_provider_tools=True)

    def stream(self, request: Json) -> Iterator[Json]:
        """Yield the next reply's chunks."""
        self.requests.append(copy_json(request))
        _check(request["messages"])
        if not self._replies:
            raise AssertionError(
                f"ScriptedModel has no reply left for request {len(self.requests)}."
            )
        reply, size = self._replies.popleft(), 0
        for index, part in enumerate(
            _parts(reply(self.requests[-1])) if callable(reply) else reply
        ):
            if isinstance(part, BaseException):
                raise part
            if isinstance(part, str):
                deltas: list[Json] = [{"content": word} for word in re.findall(r"\s*\S+|\s+", part)]
                size += len(part)
            else:
                text = (
                    part.arguments if isinstance(part.arguments, str) else json_text(part.arguments)
                )
                head = {"index": index, "id": part.tool_call_id, "function": {"name": part.name}}
                body = {"index": index, "function": {"arguments": text}}
                deltas = [{"tool_calls": [head]}, {"tool_calls": [body]}]
                size += len(part.name) + len(text)
            yield from ({"choices": [{"delta": delta}]} for delta in deltas)
        prompt = estimate_tokens(request["messages"], request.get("tools"))
        usage = {"prompt_tokens": prompt, "completion_tokens": -(-size // 4)}
        yield {"choices": [{"finish_reason": "stop"}], "usage": usage}

    async def astream(self, request: Json) -> AsyncIterator[Json]:
        """`stream` for `achat`."""
        for chunk in self.stream(request):
            yield chunk


def _parts(reply: Any) -> list[Any]:
    parts = list(reply) if isinstance(reply, list | tuple) else [reply]
    for part in parts:
        if not isinstance(part, str | ToolCall | BaseException):
            raise TypeError(f"A reply is text, a ToolCall or an exception, not {part!r}.")
    return parts


def _is_object(text: str) -> bool:
    try:
        return isinstance(parse(text), dict)
    except ValueError:
        return False


def _check(messages: list[Json]) -> None:
    def require(condition: object, problem: str) -> None:
        if not condition:
            raise AssertionError(f"A provider would refuse this history: {problem}.")

    seen: set[str] = set()
    unanswered: set[str] = set()
    for at, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        require(role in (*ROLES, "developer"), f"message {at} has the role {role!r}")
        if isinstance(content, list) and role != "user":
            require(all(part["type"] == "text" for part in content), f"message {at} has an image")
        if role == "tool":
            require(message["tool_call_id"] in unanswered, f"message {at} answers no call")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, f"the calls {sorted(unanswered)} have no result")
        calls = message.get("tool_calls") or ()
        require(
            calls or isinstance(content, list) or text_of(content).strip(), f"message {at} is blank"
        )
        for call in calls:
            require(call["id"] not in seen, f"two calls have the id {call['id']}")
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"a tool is named {name!r}")
            require(_is_object(arguments), f"the arguments {arguments!r} are not a JSON object")
            seen.add(call["id"])
            unanswered.add(call["id"])
    require(not unanswered, f"the calls {sorted(unanswered)} have no result")
    require(messages and messages[-1]["role"] != "assistant", "it ends on an assistant message")
