"""The open calls, in order: announce, check, run, report.

Every failure of a call becomes a result for the model. A hook's failure stops the turn.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from stepframe._content.values import json_text, snapshot
from stepframe._history.rows import Row
from stepframe._loop import sub_agents
from stepframe._loop.effects import Steps, ToolRun
from stepframe._loop.hooks import run_hook
from stepframe._loop.sub_agents import RunTurn
from stepframe._loop.tool_runs import ActiveCall, after_call, run_group
from stepframe._loop.turn import Turn, TurnSettings
from stepframe._tools.arguments import to_python, validate
from stepframe._tools.context import ToolContext
from stepframe._tools.read_result import READER_SPEC
from stepframe._tools.tool import ToolSpec, current_specs
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.errors import CancelToolCall, HistoryError, PauseToolCall, SchemaError
from stepframe._types.json import Json, parse
from stepframe._types.results import Status, ToolCall, ToolResult


def run_calls(turn: Turn, results: list[ToolResult], run_turn: RunTurn) -> Steps[bool]:
    """Run the open calls. False means that one waits for a decision.

    `run_turn` is the loop itself, for sub-agents.
    """
    history = turn.history
    while group := _next_group(turn):
        for call in group:
            resumed, call.state.announced = (
                call.state.announced,
                call.state.announced or turn.reports,
            )
            arguments = call.state.arguments_text(call.row)
            yield _announcement(call.row, arguments, call.state.plan, resumed)
        ready: list[ActiveCall] = []
        for call in group:
            # The consumer, or a hook, may have edited or dropped the row.
            if call.row.call_id in history.checked().open:
                if not (call.state.sub_agent or (yield from _check(turn, call))):
                    break
                ready.append(call)
        yield from run_group(turn, [call for call in ready if not call.result], run_turn)
        yield from turn.save()
        results += [call.result for call in ready if call.result]
        yield from report_results(turn)
    return not history.open


def report_results(turn: Turn) -> Steps[None]:
    """Give each closed call its one `tool_response`, in the order of the calls."""
    history = turn.history
    for call_id in sorted(history.unreported, key=lambda call_id: history.find(call_id) or 0):
        closed, row = history.unreported.get(call_id), history.row(call_id)
        if closed and row and closed.needs_hooks:
            yield from _show_to_hooks(turn, row)
            row = history.row(call_id)
        if closed is None or (closed.announced and not turn.reports):
            continue
        if row:
            rendered = row.rendered(history.limit)
            arguments = closed.arguments or rendered.arguments
            if not closed.announced:
                closed.announced = turn.reports
                yield _announcement(row, arguments, "", resumed=False)
        history.unreported.pop(call_id, None)
        if row:
            keys = {"arguments": arguments, "response": rendered.text, "status": row.status}
            yield DeltaWithValue(row.response, **row.delta("tool_response", **keys))


def _announcement(row: Row, arguments: str, plan: str, resumed: bool) -> Json:
    return row.delta("tool_call", arguments=arguments, plan=plan, resumed=resumed)


def _show_to_hooks(turn: Turn, row: Row) -> Steps[None]:
    """Let `after_call` see a result that no run gave, before the model does."""
    closed, name = turn.history.unreported[row.call_id], row.content["name"]
    if turn.hooks["after_call"]:
        try:
            spec = find_tool(turn.turn_settings, turn.tools, name)
        except HistoryError:  # any open call can be answered, also one to a tool that is gone
            spec = ToolSpec(name, "", {"type": "object", "properties": {}}, None, str)
        result = ToolResult(name, snapshot(row.response), row.call_id, row.status)
        try:
            yield from after_call(turn, ActiveCall(row, spec), result)
        except Exception:  # the result is withheld, so there is nothing left to show them
            closed.needs_hooks = False
            raise
    closed.needs_hooks = False
    yield from turn.save()


def _next_group(turn: Turn) -> list[ActiveCall]:
    group: list[ActiveCall] = []
    open_rows = turn.history.checked().open.items()
    for call_id, state in takewhile(lambda item: item[1].status == "pending", open_rows):
        row = turn.history.row(call_id)
        assert row is not None
        name = row.content["name"]
        spec = None if state.problem else find_tool(turn.turn_settings, turn.tools, name)
        if state.sub_agent and not (spec and spec.sub_agent):
            raise HistoryError(
                f"The tool {name!r} was an agent when its call began, and is not one now. Pass "
                "that agent's as_tool(...) again, or reject the call."
            )
        together = turn.settings.parallel_tools or (spec is not None and spec.parallel)
        if together or not group:
            group.append(ActiveCall(row, spec, state))
        if not together:
            break
    return group


def find_tool(turn_settings: TurnSettings, tools: list[Any], name: str) -> ToolSpec:
    offered = turn_settings.offered
    if name not in offered:  # the turn was loaded, or given other tools
        offered.update({spec.name: spec for spec in [READER_SPEC, *current_specs(tools)]})
    if name not in offered:
        raise HistoryError(
            f"An open call needs the tool {name!r}, which this agent does not have. Pass it in "
            "tools=[...], or reject the call."
        )
    return offered[name]


def _check(turn: Turn, active: ActiveCall) -> Steps[bool]:
    """Make the call ready to run, or give it a result in place of that. False if it pauses."""
    history, state, spec, call_id = turn.history, active.state, active.spec, active.row.call_id
    row = active.row = history.row(call_id) or active.row

    def refuse(status: Status, why: str) -> bool:
        if call_id in history.open:
            active.row = history.mark(call_id, status, why)
            active.result = ToolResult(row.content["name"], why, call_id, status)
        return True

    if state.problem or spec is None:
        return refuse("error", f"Error: {state.problem}")
    # A paused row holds what the hooks made of the arguments. They must not change it twice.
    is_theirs = state.asked is not None and json_text(row.arguments) == state.shown
    given = parse(state.asked or "") if is_theirs else row.arguments
    try:
        validate(given, spec, state.schema or {}, bool(turn.hooks["before_call"]))
    except SchemaError:
        raise
    except ValueError as error:
        return refuse("error", f"Error: invalid arguments for {spec.name}: {error}")

    call, why = ToolCall(spec.name, snapshot(given), call_id), None
    for hook in turn.hooks["before_call"]:
        try:
            yield from run_hook("before_call", hook, spec.copy(), call)
        except PauseToolCall as raised:
            why = why or str(raised) or "A hook asked for approval."
        except CancelToolCall as raised:
            return refuse("cancelled", f"Cancelled: {raised}")
    active.row = replace(row, arguments=snapshot(call.arguments))
    try:
        _prepare(turn, active, spec, to_python(call.arguments, spec, history))
    except ValueError as error:
        return refuse("error", f"Error: invalid arguments for {spec.name}: {error}")

    if call_id not in history.open:
        return True
    if spec.needs_approval or why or state.approved is not None:
        if (wanted := json_text(call.arguments)) != state.approved:
            state.shown, state.asked, state.approved = wanted, json_text(given), None
            history.mark(call_id, "needs_approval", why, arguments=active.row.arguments)
            return False
    if spec.external:
        state.needs_response = True
        history.mark(call_id, "needs_response", arguments=active.row.arguments)
    return not spec.external


def _prepare(turn: Turn, active: ActiveCall, spec: ToolSpec, arguments: Json) -> None:
    if spec.sub_agent:
        message = arguments.get("message")
        active.conversation = sub_agents.new_conversation(
            spec.sub_agent(), turn.history, active.row, message
        )
        return
    if spec.context_parameter:
        usage, call_id = turn.ledger.usage.copy(), active.row.call_id
        arguments[spec.context_parameter] = ToolContext(call_id, turn.session, usage, turn.history)
    active.run = ToolRun(partial(spec.function, **arguments), spec.timeout, spec.is_generator)
