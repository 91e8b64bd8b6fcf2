"""Deltas as AG-UI's events. They use the ids that the history's messages have."""

from __future__ import annotations

import asyncio
from itertools import takewhile
from typing import Any

from ag_ui import core
from ag_ui.core import BaseEvent

from stepframe._content.values import SCALARS
from stepframe._history.openai_messages import text_of
from stepframe._loop.state import State
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.json import Json, parse
from stepframe.ag_ui import _activities
from stepframe.ag_ui._messages import (
    ClientMessages,
    parent_id,
    reply_id,
    result_message,
    waiting_calls,
)


class Events:
    def __init__(self, state: State, client: ClientMessages) -> None:
        self.reason = ""
        self._state, self._history, self._client = state, state.history, client
        self._open = ("", "")  # the kind and the id of the message that is streaming
        self._citations: list[Json] = []

    async def of(self, delta: Any) -> list[BaseEvent]:
        kind, reply = delta["type"], reply_id(self._history.position[0], delta["step"])
        if kind in ("text", "reasoning"):
            return [] if self._client.is_guarded else self._piece(kind, reply, delta["delta"])
        if kind == "provider_tool":  # the reply's text may go on after it
            call = {**delta, "arguments": parse(delta["arguments"]), "files": delta.value}
            shown = _activities.of_provider_call(reply, call, self._client.is_guarded)
            return list(map(_as_event, shown))
        events = self.close()
        if kind in ("tool_call", "done"):
            events += self._whole_answers()
        if kind == "tool_call":
            spec = self._state.turn_settings.offered.get(delta["name"])
            if not (spec and spec.external):  # a client would run it before it has been checked
                events += self._call(delta["id"], delta["name"], delta["arguments"], reply)
        elif kind == "tool_progress" and not _is_sub_agents(delta["progress"]):
            value = {"toolCallId": delta["id"], "progress": delta["progress"]}
            events.append(core.CustomEvent(name="tool_progress", value=value))
        elif kind == "tool_response" and delta["id"] not in self._client.results:
            events += await self._result(delta)
        elif kind == "citation":
            self._citations.append(delta)
        elif kind == "done":
            events += self._done(delta, reply)
        return events

    def close(self) -> list[BaseEvent]:
        (kind, message_id), self._open = self._open, ("", "")
        if kind == "reasoning":
            ends = (core.ReasoningMessageEndEvent, core.ReasoningEndEvent)
            return [end(message_id=message_id) for end in ends]
        return [core.TextMessageEndEvent(message_id=message_id)] if kind else []

    def _piece(self, kind: str, reply: str, piece: str) -> list[BaseEvent]:
        message_id, events = reply if kind == "text" else f"{reply}-reasoning", []
        if self._open != (kind, message_id):
            events, self._open = self.close(), (kind, message_id)
            if kind == "text":
                events.append(core.TextMessageStartEvent(message_id=message_id, role="assistant"))
            else:
                events.append(core.ReasoningStartEvent(message_id=message_id))
                events.append(core.ReasoningMessageStartEvent(message_id=message_id))
        if kind == "reasoning":
            return [*events, core.ReasoningMessageContentEvent(message_id=message_id, delta=piece)]
        self._client.texts.setdefault(message_id, []).append(piece)
        return [*events, core.TextMessageContentEvent(message_id=message_id, delta=piece)]

    def _whole_answers(self) -> list[BaseEvent]:
        """This turn's text that did not stream: a guard wrote it, or had to pass it first."""
        turn, events = self._history.position[0], []
        rows = list(takewhile(lambda row: row.turn == turn, reversed(self._history.rows)))
        for row in reversed(rows):
            reply = reply_id(row.turn, row.step)
            if (row.role, row.status) == ("assistant", "ok") and reply not in self._client.texts:
                if text := text_of(row.content):
                    events += self._piece("text", reply, text) + self.close()
        return events

    def _call(self, call_id: str, name: str, arguments: str, reply: str) -> list[BaseEvent]:
        if call_id in self._client.calls:
            return []
        self._client.calls[call_id] = arguments
        self._client.texts.setdefault(reply, [])
        start = core.ToolCallStartEvent(
            tool_call_id=call_id, tool_call_name=name, parent_message_id=reply
        )
        given = core.ToolCallArgsEvent(tool_call_id=call_id, delta=arguments)
        return [start, given, core.ToolCallEndEvent(tool_call_id=call_id)]

    async def _result(self, delta: DeltaWithValue) -> list[BaseEvent]:
        call_id, row = delta["id"], self._history.row(delta["id"])
        if row is None:
            return []
        events = self._call(
            call_id, delta["name"], delta["arguments"], reply_id(row.turn, row.step)
        )
        result = result_message(call_id, delta["status"], delta["response"])
        self._client.results[call_id] = result.content
        fields = result.model_dump(include={"tool_call_id", "content", "role", "metadata"})
        events.append(core.ToolCallResultEvent(message_id=result.id, **fields))
        if type(delta.value) in SCALARS:
            return events
        activities = await asyncio.to_thread(_activities.of_result, call_id, delta.value)
        return [*events, *map(_as_event, activities)]

    def _done(self, delta: Json, reply: str) -> list[BaseEvent]:
        self.reason, events = delta["reason"], []
        if cited := self._citations:
            events.append(_as_event(_activities.of_citations(reply, delta["text"], cited)))
            self._citations = []
        for call in waiting_calls(self._history):
            events += self._call(call.id, call.name, call.arguments, parent_id(call))
        return events


def _as_event(message: core.ActivityMessage) -> BaseEvent:
    return core.ActivitySnapshotEvent(
        message_id=message.id, activity_type=message.activity_type, content=message.content
    )


def _is_sub_agents(progress: Any) -> bool:
    """Its conversation is not the user's, and a hook may yet change its answer."""
    return isinstance(progress, dict) and progress.keys() >= {"type", "step"}
