"""Running the open calls: announce, check, claim, run, settle.

A tool starts only after its row says `interrupted` in the history and in the store. Every
failure of a call becomes a result for the model; a hook's failure stops the turn.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from stepframe._content.values import SCALARS, UNSHOWN, json_text, snapshot, to_jsonable
from stepframe._history.history import OpenCall
from stepframe._history.rows import MAY_HAVE_RUN, Row
from stepframe._loop import effects
from stepframe._loop.effects import Steps, ToolRun
from stepframe._loop.hooks import run_hook
from stepframe._loop.turn import Span, Turn, TurnSettings
from stepframe._tools.arguments import to_python, validate
from stepframe._tools.handles import READER_SPEC, Scope
from stepframe._tools.tool import ToolSpec, current_specs
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.errors import CancelToolCall, HistoryError, PauseToolCall, SchemaError
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe._types.results import Status, ToolCall, ToolResult
from stepframe._types.usage import Ledger

WITHHELD = "The tool ran, but its result was withheld. Do not call it again for the same purpose."


@dataclass(eq=False)
class ActiveCall:
    row: Row
    state: OpenCall
    spec: ToolSpec | None
    job: ToolRun | None = None
    result: ToolResult | None = None
    ledger: Ledger | None = None  # a sub-agent's
    span: Span | None = None
    began: float = 0.0
    asked: str = ""  # the arguments before the hooks, as JSON
    hooked: bool = False  # `after_call` has begun

    def delta(self, kind: str, **keys: Any) -> Json:
        row = self.row
        return {"type": kind, "step": row.step or 0, "id": row.call_id, "name": row.tool, **keys}


def run_calls(turn: Turn, results: list[ToolResult]) -> Steps[bool]:
    """Run the open calls in order. False means that one waits for a decision."""
    history = turn.history
    while group := _next_group(turn):
        for call in group:
            yield call.delta("tool_call", arguments=call.state.raw, plan=call.state.plan)
        ready: list[ActiveCall] = []
        for call in group:
            history.read_back()  # the consumer, or a hook, may have edited or dropped the row
            if call.row.call_id in history.open:
                if not (yield from _check(turn, call)):
                    break
                ready.append(call)
        yield from _run(turn, [call for call in ready if call.job])
        yield from turn.save()
        for call in ready:
            if result := call.result:
                results.append(result)
                shown = call.row.rendered(history.limit)
                ran_with = call.state.raw if shown.arguments == call.asked else shown.arguments
                keys = {"arguments": ran_with, "response": shown.text, "status": call.row.status}
                yield DeltaWithValue(call.row.response, **call.delta("tool_response", **keys))
    return not history.open


def _next_group(turn: Turn) -> list[ActiveCall]:
    history = turn.history
    history.read_back()
    group: list[ActiveCall] = []
    for call_id, state in takewhile(lambda item: not item[1].is_waiting, history.open.items()):
        row = history.row(call_id)
        assert row is not None
        spec = (
            None
            if state.problem
            else find_tool(turn.turn_settings, turn.tools, row.content["name"])
        )
        together = turn.settings.parallel_tools or (spec is not None and spec.parallel)
        if together or not group:
            group.append(ActiveCall(row, state, spec))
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


def _check(turn: Turn, running: ActiveCall) -> Steps[bool]:
    """Give the call a job, or a result in place of one. False if it pauses."""
    history, state, spec = turn.history, running.state, running.spec
    call_id = running.row.call_id
    row = running.row = history.row(call_id) or running.row
    running.asked = json_text(row.arguments)

    def refuse(status: Status, why: str) -> bool:
        if call_id in history.open:
            running.row = history.mark(call_id, status, why)
            running.result = ToolResult(row.content["name"], why, call_id, status)
        return True

    if state.problem or spec is None:
        return refuse("error", f"Error: {state.problem}")
    try:
        validate(row.arguments, spec, state.schema or {}, bool(turn.hooks["before_call"]))
    except SchemaError:
        raise
    except ValueError as error:
        return refuse("error", f"Error: invalid arguments for {spec.name}: {error}")

    call, pause = ToolCall(spec.name, snapshot(row.arguments), call_id), None
    for hook in turn.hooks["before_call"]:
        try:
            yield from run_hook("before_call", hook, spec.copy(), call)
        except PauseToolCall as raised:
            pause = pause or str(raised) or "A hook asked for approval."
        except CancelToolCall as raised:
            return refuse("cancelled", f"Cancelled: {raised}")
    try:
        arguments = to_python(call.arguments, spec, history)
    except ValueError as error:
        return refuse("error", f"Error: invalid arguments for {spec.name}: {error}")

    if spec.needs_approval or pause or state.approved is not None:
        wanted = json_text(call.arguments)
        if wanted != state.approved and call_id in history.open:
            state.shown, state.approved = wanted, None
            history.mark(call_id, "needs_approval", pause)
            return False
    function, twin = spec.function, spec.async_function
    if spec.takes_scope:
        scope = Scope(history, running_ledger := Ledger(turn.ledger))
        running.ledger = running_ledger
        function, twin = partial(function, scope), twin and partial(twin, scope)
    running.job = ToolRun(function, arguments, spec.timeout, twin, spec.is_generator)
    running.row = replace(row, arguments=snapshot(call.arguments))
    return True


def _run(turn: Turn, group: list[ActiveCall]) -> Steps[None]:
    history = turn.history
    history.read_back()
    group = [call for call in group if call.row.call_id in history.open]
    if not group:
        return
    before = [(history.row(call.row.call_id), call.state) for call in group]
    for call in group:
        call.row = history.mark(
            call.row.call_id, "interrupted", MAY_HAVE_RUN, arguments=call.row.arguments
        )
    try:
        taken = yield from turn.save([call.state.key for call in group])
    except BaseException:  # nothing has started, so the calls stay open
        history.reopen([(row, state) for row, state in before if row])
        raise
    jobs: dict[ToolRun, ActiveCall] = {}
    for call in group:
        history.started.add(call.state.key)
        if call.state.key in taken or call.job is None:
            call.result = ToolResult(
                call.row.content["name"], MAY_HAVE_RUN, call.row.call_id, "interrupted"
            )
            continue
        jobs[call.job], call.began = call, time.perf_counter()
        if turn.span:
            call.span = turn.span.child("tool", spec=call.spec, row=call.row)
            call.job.context.run(call.span.activate)
    failure: Exception | None = None
    try:
        yield effects.StartTools(list(jobs))
        while jobs:
            job, progress = yield effects.WaitForTool()
            if progress is not effects.FINISHED:
                yield jobs[job].delta("tool_progress", progress=_progress(progress))
                continue
            try:
                yield from _settle(turn, jobs[job], job)
            except Exception as error:  # the others' results are still kept
                failure = failure or error
            if jobs.pop(job) and jobs and not failure:
                yield from turn.save()
    finally:
        for job, call in jobs.items():
            _salvage(turn, call, job)
    if failure:
        raise failure


def _settle(turn: Turn, running: ActiveCall, job: ToolRun) -> Steps[None]:
    row, spec = running.row, running.spec
    assert spec is not None
    result = ToolResult(spec.name, job.output, row.call_id, "ok", job.error)
    if job.timed_out:
        result.status, result.output = (
            "interrupted",
            f"Timed out after {job.timeout:g} s. {MAY_HAVE_RUN}",
        )
        result.exception = TimeoutError(result.output)
    elif isinstance(job.error, CancelToolCall):
        result.status, result.output = "cancelled", f"Cancelled: {job.error}"
    elif job.error is not None:
        log().error("The tool %s failed", spec.name, exc_info=job.error)
        result.status, result.output = "error", f"Error: {type(job.error).__name__}: {job.error}"
    running.hooked = True
    try:
        for hook in turn.hooks["after_call"]:
            call = ToolCall(spec.name, snapshot(row.arguments), row.call_id)
            yield from run_hook("after_call", hook, spec.copy(), call, result)
    except Exception:
        _keep(turn, running, ToolResult(spec.name, WITHHELD, row.call_id, "error"))
        raise
    running.result = result
    if type(result.output) in SCALARS:
        _keep(turn, running, result)
    else:  # copying a table or drawing a figure takes a while
        yield effects.Block(partial(_keep, turn, running, result))


def _keep(turn: Turn, running: ActiveCall, result: ToolResult) -> None:
    old = running.row
    cells: Json = {"seconds": (old.seconds or 0) + time.perf_counter() - running.began}
    if running.ledger and (spent := running.ledger.usage)["requests"]:
        for key in ("prompt_tokens", "completion_tokens", "usd"):
            own, theirs = getattr(old, key), spent[key]
            cells[key] = None if theirs is None else (own or 0) + theirs
    try:
        row = replace(old, response=snapshot(result.output), status=result.status, **cells)
        text = row.rendered(turn.history.limit).text
        if not isinstance(row.response, str) and (lost := UNSHOWN.search(text)):
            log().warning(
                "The tool %s returned a %s, which cannot be shown to the model. Return a dict or "
                "a dataclass, or give the class a __repr__.",
                *(result.name, lost[1]),
            )
    except Exception as error:
        log().exception("The result of %s cannot be shown", result.name)
        result.output = f"Error: the tool ran, but its result cannot be shown ({error!r:.200})."
        result.status = "error"
        row = replace(old, response=result.output, status="error", **cells)
    turn.history.swap(old, row)
    running.row, running.job = row, None
    if running.span:
        running.span.end(result.exception, row=row)


def _salvage(turn: Turn, running: ActiveCall, job: ToolRun) -> None:
    """The turn is stopping. Keep a finished result, if that needs no waiting."""
    if job.done and not running.hooked and isinstance(job.error, Exception | None):
        steps = _settle(turn, running, job)
        with suppress(Exception):
            if isinstance(effect := next(steps), effects.Await):
                effect.awaitable.close()  # type: ignore[attr-defined]  # the hook can no longer run
        steps.close()
    if running.job:
        unknown = ToolResult(running.row.content["name"], MAY_HAVE_RUN, status="interrupted")
        _keep(turn, running, running.result or unknown)


def _progress(value: Any) -> Any:
    """JSON values. A sub-agent's delta already is, and keeps its lazy keys."""
    return value if type(value).__module__ == DeltaWithValue.__module__ else to_jsonable(value)
