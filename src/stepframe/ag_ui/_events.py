"""Deltas as AG-UI's events, and the history as its messages. Both use the same ids."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from typing import Any

from ag_ui import core
from ag_ui.core import BaseEvent

from stepframe._content.values import SCALARS
from stepframe._history.history import History
from stepframe._history.openai_messages import text_of
from stepframe._history.rows import OPEN, Row
from stepframe._loop.pauses import open_calls
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.json import Json, fix_surrogates
from stepframe.ag_ui._input import message_ids
from stepframe.display._transcript import result_blocks


class Events:
    def __init__(self, history: History, answered: Collection[str]) -> None:
        self.is_stale = False  # the client's messages differ from the history
        self.reason = ""
        self._history, self._answered = history, answered
        self._open = ("", "")  # the kind and the id of the message that is streaming
        self._streamed: dict[str, list[str]] = {}
        self._citations: list[Json] = []
        # Those that an earlier run showed. They are a sub-agent's, so no delta of ours ends them.
        self._nested = {call.id for call in open_calls(history) if call.caller}

    async def of(self, delta: Any) -> list[BaseEvent]:
        kind, reply = delta["type"], _reply_id(self._history.position[0], delta["step"])
        if kind in ("text", "reasoning"):
            return self._piece(kind, reply, delta["delta"])
        events = self.close()
        if kind == "tool_call" and not delta["resumed"]:
            events += _call(delta["id"], delta["name"], delta["arguments"], reply)
        elif kind == "tool_progress" and not _is_sub_agents(delta["progress"]):
            value = {"toolCallId": delta["id"], "progress": delta["progress"]}
            events.append(core.CustomEvent(name="tool_progress", value=value))
        elif kind == "tool_response" and delta["id"] not in self._answered:
            events += await _result(delta)
        elif kind == "citation":
            self._citations.append(delta)
        elif kind == "done":
            events += self._done(delta, reply)
        self.is_stale |= kind == "retry"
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
        self._streamed.setdefault(message_id, []).append(piece)
        return [*events, core.TextMessageContentEvent(message_id=message_id, delta=piece)]

    def _done(self, delta: Json, reply: str) -> list[BaseEvent]:
        self.reason, events = delta["reason"], []
        if self.reason == "stopped" and delta["text"] and reply not in self._streamed:
            events = self._piece("text", reply, delta["text"]) + self.close()  # a guard's answer
        if self._citations:
            cited, self._citations = _citations(reply, delta["text"], self._citations), []
            events.append(_as_event(cited))
        rows = [row for row in self._history.rows if row.role == "assistant"]
        kept = {_reply_id(row.turn, row.step): row.content for row in rows}
        self.is_stale |= any(kept.get(k) != "".join(text) for k, text in self._streamed.items())
        waiting = [call for call in open_calls(self._history) if call.call.status != "pending"]
        for call in waiting:
            if call.caller and call.id not in self._nested:
                events += _call(call.id, call.name, call.arguments, f"reply-{call.id}")
            self.is_stale |= call.call.arguments_text(call.row) != call.call.raw  # a hook's edit
        self.is_stale |= bool(self._nested - {call.id for call in waiting})
        return events


def snapshot(history: History) -> BaseEvent:
    """What the user may see: no system message, no void answer, and no message of a hook's."""
    messages: dict[str, Any] = {}
    user_ids = message_ids(history)

    def add_call(reply: str, call_id: str, name: str, arguments: str) -> None:
        message = messages.setdefault(reply, core.AssistantMessage(id=reply))
        call = core.ToolCall(id=call_id, function=core.FunctionCall(name=name, arguments=arguments))
        message.tool_calls = [*(message.tool_calls or ()), call]

    for row in history.rows:
        reply = _reply_id(row.turn, row.step)
        text = "" if row.role == "tool" else fix_surrogates(text_of(row.content))
        if row.role == "user":
            own_id = user_ids[row.turn]
            messages.setdefault(own_id, core.UserMessage(id=own_id, content=text))
        elif row.role == "assistant" and row.status in ("ok", "partial"):
            messages[reply] = core.AssistantMessage(id=reply, content=text)
            if row.citations:
                cited = _citations(reply, text, row.citations)
                messages[cited.id] = cited
        elif row.role == "tool":
            rendered = row.rendered(history.limit)
            add_call(reply, row.call_id, str(row.tool), rendered.arguments)
            if row.status not in OPEN:
                messages.update((one.id, one) for one in _result_messages(row, rendered.text))
    for call in open_calls(history):
        if call.caller and call.call.status != "pending":
            add_call(f"reply-{call.id}", call.id, call.name, call.arguments)
    return core.MessagesSnapshotEvent(messages=list(messages.values()))


def _reply_id(turn: int | None, step: int | None) -> str:
    return f"reply-{turn}-{step}"


def _call(call_id: str, name: str, arguments: str, reply: str) -> list[BaseEvent]:
    return [
        core.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=name, parent_message_id=reply),
        core.ToolCallArgsEvent(tool_call_id=call_id, delta=arguments),
        core.ToolCallEndEvent(tool_call_id=call_id),
    ]


async def _result(delta: DeltaWithValue) -> list[BaseEvent]:
    call_id = delta["id"]
    result = core.ToolCallResultEvent(
        message_id=f"result-{call_id}", tool_call_id=call_id, content=delta["response"], role="tool"
    )
    if type(delta.value) in SCALARS:
        return [result]
    return [result, *map(_as_event, await asyncio.to_thread(_activities, call_id, delta.value))]


def _result_messages(row: Row, text: str) -> list[Any]:
    result = core.ToolMessage(id=f"result-{row.call_id}", tool_call_id=row.call_id, content=text)
    result.error = None if row.status == "ok" else row.status
    return [result, *_activities(row.call_id, row.response)]


def _activities(call_id: str, value: Any) -> list[core.ActivityMessage]:
    """The tables and images in a result."""
    blocks = [block for block in result_blocks(value, "ok") if block.kind in ("table", "image")]
    found = []
    for number, block in enumerate(blocks):
        content = {"url": block.media}
        if block.kind == "table":
            header, *rows = ([fix_surrogates(cell) for cell in row] for row in block.media)
            content = {"caption": block.text, "columns": header, "rows": rows}
        found.append(
            _activity(f"result-{call_id}-{number}", block.kind, toolCallId=call_id, **content)
        )
    return found


def _citations(reply: str, text: str, citations: list[Any]) -> core.ActivityMessage:
    def position(offset: int) -> int:  # JavaScript counts UTF-16 units
        return len(text[:offset].encode("utf-16-le")) // 2

    cited = [
        {
            **{"start": position(one["start"]), "end": position(one["end"])},
            **{"text": one["text"], "by": one["by"]},
            "sources": [
                {k: v for k, v in s.items() if k not in ("arguments", "response")}
                for s in one["sources"]
            ],
        }
        for one in citations
    ]
    return _activity(f"{reply}-citations", "citations", messageId=reply, citations=cited)


def _activity(message_id: str, kind: str, **content: Any) -> core.ActivityMessage:
    return core.ActivityMessage(id=message_id, activity_type=kind, content=content)


def _as_event(message: core.ActivityMessage) -> BaseEvent:
    return core.ActivitySnapshotEvent(
        message_id=message.id, activity_type=message.activity_type, content=message.content
    )


def _is_sub_agents(progress: Any) -> bool:
    """Its conversation is not the user's, and a hook may yet change its answer."""
    return isinstance(progress, dict) and progress.keys() >= {"type", "step"}
