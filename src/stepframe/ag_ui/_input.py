"""The little that is taken from a client: a new message, answers to open calls, and its tools.

The store is the truth, so the rest of a request is ignored: earlier messages, system messages,
past results, state and context.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ag_ui.core import ResumeEntry, RunAgentInput

from stepframe._agent import Agent
from stepframe._content.files import File
from stepframe._content.rendering import READER, user_content
from stepframe._history.history import History
from stepframe._loop.pauses import Waiting, open_calls
from stepframe._schemas.validation import check_schema, subschemas
from stepframe._tools.tool import ToolSpec, current_specs
from stepframe._turns import conversation_of
from stepframe._types.json import copy_json

_IDS = "ag_ui_message_ids"  # in the conversation's notes: the client's id for each turn's message


@dataclass
class Input:
    message: Any  # None if the request has no new one
    message_id: str
    decisions: list[tuple[Waiting, ResumeEntry]]
    results: dict[str, Any]  # by the id of an external call
    tools: list[Any] | None
    withdrawn: list[str]  # the ids of queued calls to tools that the client no longer offers


def read_input(agent: Agent, given: RunAgentInput, client_tools: Collection[str]) -> Input:
    """Changes nothing. A `ValueError` says what is wrong with the request."""
    conversation = conversation_of(agent)
    waiting = list(open_calls(conversation.history))
    entries = {entry.interrupt_id: entry for entry in given.resume or ()}
    decisions = [
        (call, entries[interrupt_id(call)])
        for call in waiting
        if call.call.status == "needs_approval" and interrupt_id(call) in entries
    ]
    external = {call.id for call in waiting if call.call.needs_response}
    results = {
        message.tool_call_id: f"Error: {message.error}" if message.error else _content(message)
        for message in given.messages
        if message.role == "tool" and message.tool_call_id in external
    }
    said = [message for message in given.messages if message.role in ("user", "assistant")]
    message, message_id = None, ""
    if said and said[-1].role == "user":
        if said[-1].id not in message_ids(conversation.history).values():
            message, message_id = user_content(_content(said[-1])), said[-1].id
            if not 0 < len(message_id) <= 200:
                raise ValueError("A message's id must have 1 to 200 characters.")
    tools = _with_client_tools(conversation.settings.tools, given, client_tools)
    gone = set(client_tools) - {spec.name for spec in current_specs(tools or [])}
    queued = (call for call in waiting if call.call.status == "pending" and not call.caller)
    withdrawn = [call.id for call in queued if call.name in gone]
    return Input(message, message_id, decisions, results, tools, withdrawn)


def interrupt_id(call: Waiting) -> str:
    """It covers the arguments, so that a late answer cannot approve ones that nobody has seen."""
    return f"{call.id}:{hashlib.sha256(call.arguments.encode()).hexdigest()[:16]}"


def message_ids(history: History) -> dict[int | None, str]:
    """The id of each turn's message, by which a repeated request is known."""
    known = history.notes.get(_IDS, {})
    turns = (row.turn for row in history.rows if row.role == "user")
    return {turn: known.get(str(turn), f"user-{turn}") for turn in turns}


def note_message_id(history: History, message_id: str) -> None:
    """For the turn that is about to begin. The same write stores it and the message."""
    history.notes.setdefault(_IDS, {})[str(history.position[0] + 1)] = message_id


def _content(message: Any) -> Any:
    if isinstance(message.content, str):
        return message.content
    return [part.text if part.type == "text" else _file(part) for part in message.content]


def _file(part: Any) -> File:
    # With an address or an id, a visitor could have the provider read something with our rights.
    if getattr(getattr(part, "source", None), "type", None) != "data":
        raise ValueError("A file must be sent as data, not by its address or its id.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    data = base64.b64decode(part.source.value, validate=True)
    return File(data, media_type=part.source.mime_type, name=str(name)[:200] if name else None)


def _with_client_tools(
    own: list[Any], given: RunAgentInput, allowed: Collection[str]
) -> list[Any] | None:
    if not allowed:
        return None
    taken = {READER, *(spec.name for spec in current_specs(own))}
    offered = {t.name: t for t in given.tools or () if t.name in allowed and t.name not in taken}
    return [*own, *map(_external, offered.values())]


def _external(tool: Any) -> ToolSpec:
    if not isinstance(tool.parameters, dict | None):
        raise ValueError(f"The parameters of the tool {tool.name!r} must be a JSON Schema.")
    schema = {"properties": {}, **copy_json(tool.parameters or {}), "type": "object"}
    for node, _ in subschemas(schema):  # a visitor's pattern could keep the server busy for ever
        node.pop("pattern", None)
        node.pop("patternProperties", None)
    check_schema(schema, f"The tool {tool.name!r}")
    return ToolSpec(tool.name, tool.description, schema, tool, lambda **_: None, external=True)
