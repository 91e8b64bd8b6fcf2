"""Rows to OpenAI-style messages, and back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from stepframe._content.images import from_data_url
from stepframe._history.rows import MAY_HAVE_RUN, OPEN, Row, checked_row
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, copy_json, parse


def to_messages(rows: list[Row], limit: int) -> list[Json]:
    """New dicts, which a hook may edit. An assistant's `provider_data` rides along on it."""
    messages: list[Json] = []
    reply: Json | None = None  # the assistant message that further calls may join
    last: Row | None = None
    for row in _sendable(rows):
        if row.role != "tool":
            content = (
                row.content
                if isinstance(row.content, str)
                else copy_json(row.rendered(limit).parts)
            )
            if row.role == "assistant" and _is_void(last):
                messages.pop()
            messages.append({"role": row.role, "content": content})
            reply = messages[-1] if row.role == "assistant" else None
        else:
            if _is_void(last):
                messages.pop()
                reply = None
            if reply is None or last is None or (row.turn, row.step) != (last.turn, last.step):
                messages.append(reply := {"role": "assistant", "content": None})
            rendering, call_id = row.rendered(limit), row.content["id"]
            function = {"name": row.content["name"], "arguments": rendering.arguments}
            call = {"id": call_id, "type": "function", "function": function}
            reply.setdefault("tool_calls", []).append(call)
            content = rendering.text
            if row.response is None and row.status != "ok":
                content = "This call has not run yet." if row.status in OPEN else MAY_HAVE_RUN
            if rendering.parts:
                content = [{"type": "text", "text": content}, *copy_json(rendering.parts)]
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        if reply is not None and row.provider_data:
            reply["provider_data"] = row.provider_data
        last = row
    return messages


def to_request_messages(rows: list[Row], limit: int) -> list[Json]:
    """As `to_messages`, less a last answer that broke off: the model gives it again, whole."""
    messages = to_messages(rows, limit)
    return messages[:-1] if rows and _is_void(rows[-1]) else messages


def _sendable(rows: list[Row]) -> Iterator[Row]:
    """Leave out what a hook refused or has yet to pass, and what it answered to that."""
    is_held_back = False
    for row in rows:
        is_held_back = (row.role, row.status) == ("user", "pending") or (
            is_held_back and row.role == "assistant" and row.model is None
        )
        if row.role == "tool" or not (is_held_back or row.status == "cancelled"):
            yield row


def _is_void(row: Row | None) -> bool:
    return row is not None and row.role == "assistant" and row.status in ("partial", "error")


def from_messages(messages: list[Any]) -> list[Row]:
    rows: list[Row] = []
    waiting: dict[str, list[Row]] = {}
    turn = step = 0
    for number, given in enumerate(messages):
        where = f"Message {number}"
        message = copy_json(given.model_dump() if hasattr(given, "model_dump") else given)
        if not isinstance(message, dict) or "role" not in message:
            raise HistoryError(f'{where} must be a dict with a "role", not {given!r:.80}.')
        role = "system" if message["role"] == "developer" else message["role"]
        content = message.get("content") or message.get("refusal")
        if role == "tool":
            if not (calls := waiting.get(str(message.get("tool_call_id")))):
                call_id = message.get("tool_call_id")
                raise HistoryError(f"{where} answers {call_id!r}, the id of no earlier call.")
            row = calls.pop(0)
            row.status, row.response = "ok", _result(message.get("content"), where)
            continue
        turn, step = (turn + 1, 0) if role == "user" else (turn, step + (role == "assistant"))
        place = {"turn": turn, "step": step if role == "assistant" else None}
        if content or not message.get("tool_calls"):
            rows.append(checked_row({"role": role, "content": content, **place}, where))
        fresh: dict[str, list[Row]] = {}
        for call in message.get("tool_calls") or ():
            rows.append(checked_row({**_call_cells(call, where), **place}, where))
            fresh.setdefault(rows[-1].call_id, []).append(rows[-1])
        waiting.update(fresh)
    return rows


def _call_cells(call: Any, where: str) -> Json:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise HistoryError(f'{where} has a tool call with no "function".')
    arguments = function.get("arguments")
    if isinstance(arguments, str) and arguments.strip():
        try:
            arguments = parse(arguments)
        except ValueError:  # real logs hold such calls, and some servers refuse them for ever
            arguments = {"unparsed": arguments}
    return {
        "role": "tool",
        "content": {"name": function.get("name"), "id": call.get("id")},
        "arguments": arguments,
        "response": MAY_HAVE_RUN,
        "status": "interrupted",
    }


def _result(content: Any, where: str) -> Any:
    if not isinstance(content, list):
        return content
    try:
        parts = [
            part["text"] if part["type"] == "text" else from_data_url(part["image_url"]["url"])
            for part in content
        ]
    except (KeyError, TypeError, ValueError, OSError):
        raise HistoryError(
            f"{where} has a part that is neither text nor an inline image."
        ) from None
    return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def text_of(content: Any) -> str:
    """The text in a message's content, or in a row's."""
    if not isinstance(content, list):
        return content or ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))
