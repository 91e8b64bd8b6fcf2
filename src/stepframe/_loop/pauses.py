"""The calls that wait, at any depth of sub-agents, and what a person can decide about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stepframe._content.values import json_text, snapshot
from stepframe._history.calls import OpenCall
from stepframe._history.history import History
from stepframe._history.rows import Row, check_renderable
from stepframe._loop.turn import TurnSettings
from stepframe._schemas.validation import closed, problems
from stepframe._tools.arguments import read_arguments, to_python, validate
from stepframe._tools.tool import ToolSpec, current_specs
from stepframe._types.deltas import PendingCall
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, parse
from stepframe._types.results import ToolCall


@dataclass
class Waiting:
    history: History
    row: Row
    call: OpenCall
    caller: Waiting | None  # the call that started the sub-agent which made this one

    @property
    def id(self) -> str:
        """Unique, although a sub-agent's model may use the same ids as its caller's."""
        return f"{self.caller.id}/{self.row.call_id}" if self.caller else self.row.call_id

    @property
    def name(self) -> str:
        return str(self.row.tool)

    @property
    def agent(self) -> str | None:
        caller = self.caller
        return "/".join(filter(None, (caller.agent, caller.name))) if caller else None

    @property
    def arguments(self) -> str:
        return json_text(self.row.arguments)

    def tool_call(self) -> ToolCall:
        return ToolCall(self.name, parse(self.arguments), self.id, self.agent)

    def summary(self) -> PendingCall:
        has_reason = self.call.status != "pending" and isinstance(self.row.response, str)
        why = self.row.response if has_reason else None
        return PendingCall(id=self.id, name=self.name, arguments=self.arguments, why=why)

    def spec(self, tools: list[Any], turn_settings: TurnSettings) -> ToolSpec | None:
        """The call's tool, if this process has it. The arguments are the top agent's."""
        if self.caller and (sub_agent := self.caller.call.sub_agent):
            outer = self.caller.spec(tools, turn_settings)
            tools = outer.sub_agent().settings.tools if outer and outer.sub_agent else []
            turn_settings = sub_agent.turn_settings or TurnSettings()
        specs = current_specs(tools if turn_settings.tools is None else turn_settings.tools)
        named = (spec for spec in specs if spec.name == self.name)
        return turn_settings.offered.get(self.name) or next(named, None)


def open_calls(history: History, caller: Waiting | None = None) -> Iterator[Waiting]:
    """A sub-agent's open calls stand in the place of the call that started it."""
    for row, call in history.open_rows():
        waiting = Waiting(history, row, call, caller)
        inner = list(open_calls(call.sub_agent.history, waiting)) if call.sub_agent else []
        yield from inner or [waiting]


def refuse_new_message(history: History) -> None:
    for waiting in open_calls(history):
        if waiting.call.status != "pending":
            decide = (
                "agent.respond(call, result)"
                if waiting.call.needs_response
                else "agent.approve(call)"
            )
            raise HistoryError(
                f"The call {waiting.id!r} waits for a decision. Call {decide} or "
                "agent.reject(call, why) before you send a new message."
            )


def find_call(history: History, given: ToolCall | str) -> Waiting:
    call_id = given.tool_call_id if isinstance(given, ToolCall) else given
    if not isinstance(call_id, str):
        raise TypeError("Pass one of the calls in agent.pending, or its tool_call_id.")
    for waiting in open_calls(history):
        if waiting.id == call_id:
            return waiting
    raise HistoryError(
        f"No open call has the id {call_id!r}: it was decided, or it has run. agent.pending lists "
        "the open ones."
    )


def approve(waiting: Waiting, given: ToolCall | str) -> None:
    """Allow the arguments in the row, which must be those that the person saw."""
    call, arguments = waiting.call, waiting.arguments
    _check_approvable(waiting)
    if isinstance(given, ToolCall) and json_text(given.arguments) != json_text(parse(arguments)):
        raise HistoryError(
            f"The call's arguments are {arguments}, not those that you approved. Approve it as "
            "agent.pending shows it, or pass other ones as approve(call, arguments={...})."
        )
    if call.approved != arguments:
        call.asked = call.asked if call.shown == arguments else None
        call.shown = call.approved = arguments
        waiting.history.mark(waiting.row.call_id, "pending")
        _update_callers(waiting)


def checked_arguments(waiting: Waiting, given: Any, spec: ToolSpec | None) -> Json:
    """A person's arguments for the call, corrected and validated as the model's would be."""
    call, history = waiting.call, waiting.history
    _check_approvable(waiting)
    if not isinstance(given, Mapping):
        raise TypeError(f"arguments must be a dict, not {type(given).__name__}.")
    if call.schema is None or call.sub_agent:
        problem = "has already started" if call.sub_agent else "was never offered"
        raise HistoryError(f"The tool {waiting.name} {problem}, so its arguments cannot change.")
    try:
        arguments = read_arguments(json_text(given), spec)
        if spec:
            validate(arguments, spec, call.schema, with_types=False)
            to_python(arguments, spec, history)
        elif faults := problems(arguments, closed(call.schema)):
            raise ValueError(faults)
    except ValueError as error:
        raise ValueError(f"These arguments are invalid for {waiting.name}: {error}") from None
    return arguments


def approve_other(waiting: Waiting, given: Any, spec: ToolSpec | None) -> None:
    """Allow these arguments in place of the model's. Nothing changes unless they are valid."""
    call, history, arguments = (
        waiting.call,
        waiting.history,
        checked_arguments(waiting, given, spec),
    )
    call.raw = call.shown = call.approved = json_text(arguments)
    call.asked = call.problem = None
    history.mark(waiting.row.call_id, "pending", arguments=arguments)
    _update_callers(waiting)


def reject(waiting: Waiting, why: str) -> None:
    waiting.history.cancel(waiting.row.call_id, f"Rejected: {why}")
    _update_callers(waiting)


def respond(waiting: Waiting, result: Any) -> None:
    history, row, result = waiting.history, waiting.row, snapshot(result)
    check_renderable([Row("tool", row.content, row.arguments, result)], history.limit)
    history.mark(row.call_id, "ok", result)
    history.unreported[row.call_id].needs_hooks = True
    _update_callers(waiting)


def _check_approvable(waiting: Waiting) -> None:
    if waiting.call.needs_response:
        raise HistoryError(
            f"{waiting.name} is an external tool, so it needs a result and not an approval. Call "
            "agent.respond(call, result) or agent.reject(call, why)."
        )


def _update_callers(waiting: Waiting) -> None:
    caller = waiting.caller
    while caller:
        caller.history.mark(caller.row.call_id, caller.call.status, caller.row.response)
        caller = caller.caller
