"""Running a group of checked calls: claim, run, settle.

A tool starts only after its row says `interrupted` in the history and in the store. If the
turn stops first, the claim is withdrawn, and the call is open again with its approval.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from stepframe._content.values import SCALARS, UNSHOWN, snapshot, to_jsonable
from stepframe._history.calls import Claim, OpenCall, SubConversation
from stepframe._history.rows import MAY_HAVE_RUN, Row
from stepframe._loop import effects, sub_agents
from stepframe._loop.effects import Steps, ToolRun
from stepframe._loop.hooks import run_hook
from stepframe._loop.sub_agents import RunTurn
from stepframe._loop.tracing import Span
from stepframe._loop.turn import Turn
from stepframe._models.secrets import redact_credentials
from stepframe._tools.tool import ToolSpec
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.errors import CancelToolCall, HistoryError
from stepframe._types.logs import log
from stepframe._types.results import ToolCall, ToolResult

WITHHELD = "The tool ran, but its result was withheld. Do not call it again for the same purpose."
_STOPPED = "The turn stopped before this call could start."


@dataclass(eq=False)
class ActiveCall:
    row: Row
    spec: ToolSpec | None
    state: OpenCall = field(default_factory=lambda: OpenCall("{}", None))
    run: ToolRun | None = None
    conversation: SubConversation | None = None  # of a sub-agent that has yet to start
    claim: Claim | None = None
    is_refused: bool = False  # its claim was withdrawn before its tool could start
    result: ToolResult | None = None
    span: Span | None = None
    began: float | None = None
    hooked: bool = False  # `after_call` has begun
    is_kept: bool = False  # its row is final
    keeping: threading.RLock = field(default_factory=threading.RLock)


def run_group(turn: Turn, group: list[ActiveCall], run_turn: RunTurn) -> Steps[None]:
    still_open = turn.history.checked().open
    group = [call for call in group if call.row.call_id in still_open]
    runs: dict[ToolRun, ActiveCall] = {}
    failure: Exception | None = None
    try:
        for call in (yield from _claim(turn, group)):
            runs[_ready(turn, call, run_turn)] = call
        if runs:
            yield effects.StartTools(list(runs))
        while runs:
            run, progress = yield effects.WaitForTool()
            if progress is not effects.FINISHED:
                yield runs[run].row.delta("tool_progress", progress=_progress(progress))
                continue
            try:
                yield from _settle(turn, runs[run], run)
                if len(runs) > 1:
                    yield from turn.save()
            except Exception as error:  # the others' results are still kept
                failure = failure or error
            del runs[run]
    finally:
        turn.history.withdraw(call.claim for call in group if call.claim)
        for run, call in runs.items():
            _salvage(turn, call, run)
    if failure:
        raise failure


def _claim(turn: Turn, group: list[ActiveCall]) -> Steps[list[ActiveCall]]:
    """Record that the calls have begun. Gives those that no one else had begun before."""
    history = turn.history
    new = [call for call in group if not call.state.sub_agent]
    for call in new:
        call_id, arguments = call.row.call_id, call.row.arguments
        with history.lock:
            call.claim = Claim(history.row(call_id) or call.row, call.state)
            history.claims[call.state.key] = call.claim
            if call.conversation:
                call.state.sub_agent = call.conversation
                call.row = history.mark(call_id, "pending", arguments=arguments)
            else:
                call.row = history.mark(call_id, "interrupted", MAY_HAVE_RUN, arguments=arguments)
    taken = (yield from turn.save([call.state.key for call in new])) if new else set()
    for call in new:
        is_taken, call_id = call.state.key in taken, call.row.call_id
        if (is_taken or call.conversation) and not _may_start(turn, call):
            raise HistoryError(_STOPPED)
        if is_taken:
            call.result = ToolResult(str(call.row.tool), MAY_HAVE_RUN, call_id, "interrupted")
            if call.conversation:
                history.mark(call_id, "interrupted", MAY_HAVE_RUN)
    return [call for call in group if not call.result]


def _may_start(turn: Turn, call: ActiveCall) -> bool:
    assert call.claim is not None
    call.is_refused = turn.is_abandoned() or not turn.history.start(call.claim)
    return not call.is_refused


def _ready(turn: Turn, call: ActiveCall, run_turn: RunTurn) -> ToolRun:
    spec, run = call.spec, call.run
    assert spec is not None
    if (conversation := call.state.sub_agent) and spec.sub_agent:
        steps = sub_agents.carry_on(turn, call.row, conversation, spec.sub_agent(), run_turn)
        run = ToolRun(lambda: steps, spec.timeout, is_generator=True, is_turn=True)
    assert run is not None
    if not run.is_turn:
        call.run, run.may_start = None, partial(_may_start, turn, call)  # and no cycle
    call.began = time.perf_counter()
    if turn.span:
        call.span = turn.span.child("tool", spec=spec, row=call.row)
        run.context.run(call.span.activate)
    return run


def _settle(turn: Turn, call: ActiveCall, run: ToolRun) -> Steps[None]:
    if run.timed_out and call.claim:
        turn.history.start(call.claim)  # if it has yet to start, it never will
    elif call.is_refused:
        raise HistoryError(_STOPPED)
    name = str(call.row.tool)
    result = ToolResult(name, run.output, call.row.call_id, "ok", run.error)
    conversation = call.state.sub_agent
    if conversation and not run.timed_out:
        if sub_agents.can_be_cured(run.error) if run.error else run.output["reason"] == "paused":
            _leave_open(turn, call, run.error)
            if run.error:
                raise run.error
            return
    if run.timed_out:
        result.output = f"Timed out after {run.timeout:g} s. {MAY_HAVE_RUN}"
        result.status, result.exception = "interrupted", TimeoutError(result.output)
    elif isinstance(run.error, CancelToolCall):
        result.status, result.output = "cancelled", f"Cancelled: {run.error}"
    elif run.error is not None:
        log().error("The tool %s failed", name, exc_info=run.error)
        said = redact_credentials(str(run.error))
        result.status, result.output = "error", f"Error: {type(run.error).__name__}: {said}"
    if conversation:
        _finish_sub_agent(turn, call, conversation, result)
    yield from after_call(turn, call, result)


def _finish_sub_agent(
    turn: Turn, call: ActiveCall, conversation: SubConversation, result: ToolResult
) -> None:
    """The call stays open until `_keep`, so stopping in `after_call` loses none of its work."""
    history, call_id = turn.history, call.row.call_id
    if result.status == "ok" and result.output["reason"] == "stop" and result.output["text"]:
        text = result.output["text"]
        result.output = sub_agents.answer_with_tables(text, conversation, history, call_id)
    else:
        sub_agents.abandon(conversation)
        report = conversation.report()
        said = result.output["text"] if result.status == "ok" else result.output
        result.output = "\n".join(filter(None, (said, report)))
        if report and result.status == "cancelled":
            result.status = "interrupted"
    call.row = replace(call.row, **conversation.costs())


def _leave_open(turn: Turn, call: ActiveCall, error: BaseException | None) -> None:
    """A sub-agent has paused or been stopped, and can carry on later."""
    conversation, call_id = call.state.sub_agent, call.row.call_id
    assert conversation is not None
    if call_id in turn.history.open:
        report, seconds = conversation.report() or None, _seconds(call)
        call.row = turn.history.mark(call_id, call.state.status, report, seconds=seconds)
    _finish(call, error)


def after_call(turn: Turn, call: ActiveCall, result: ToolResult) -> Steps[None]:
    """Show the result to the hooks, then put it in the call's row."""
    row, spec = call.row, call.spec
    assert spec is not None
    call.hooked = bool(turn.hooks["after_call"])
    try:
        for hook in turn.hooks["after_call"]:
            ran = ToolCall(spec.name, snapshot(row.arguments), row.call_id)
            yield from run_hook("after_call", hook, spec.copy(), ran, result)
    except Exception:
        _keep(turn, call, ToolResult(spec.name, WITHHELD, row.call_id, "error"))
        raise
    call.result = result
    if type(result.output) in SCALARS:
        _keep(turn, call, result)
    else:  # copying a table or drawing a figure takes a while
        yield effects.Block(partial(_keep, turn, call, result))


def _keep(turn: Turn, call: ActiveCall, result: ToolResult) -> None:
    with call.keeping:  # a cancelled turn may have left a thread doing this
        if call.is_kept:
            return
        history, row = turn.history, _row_with(turn, call, result)
        with history.lock:
            if call.state.sub_agent and row.call_id in history.open:
                history.mark(row.call_id, row.status, row.response)
            history.swap(call.row, row)
        call.row = row
        _finish(call, result.exception)


def _row_with(turn: Turn, call: ActiveCall, result: ToolResult) -> Row:
    old, seconds = call.row, _seconds(call)
    try:
        row = replace(old, response=snapshot(result.output), status=result.status, seconds=seconds)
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
        row = replace(old, response=result.output, status="error", seconds=seconds)
    return row


def _finish(call: ActiveCall, error: BaseException | None) -> None:
    call.is_kept = True
    if call.span:
        call.span.end(error, row=call.row)


def _seconds(call: ActiveCall) -> float | None:
    if call.began is None:
        return call.row.seconds
    return (call.row.seconds or 0) + time.perf_counter() - call.began


def _salvage(turn: Turn, call: ActiveCall, run: ToolRun) -> None:
    """The turn is stopping. Keep a finished result, if that needs no waiting."""
    if call.claim and call.state.key not in turn.history.started:
        return _finish(call, None)  # it is open again
    if call.state.sub_agent and not (call.result or call.is_kept):
        run.wind_down()
        sub_agents.abandon(call.state.sub_agent)
        return _leave_open(turn, call, None)
    is_settled = call.hooked or call.result or call.is_kept
    if run.done and not is_settled and isinstance(run.error, Exception | None):
        steps = _settle(turn, call, run)
        with suppress(Exception):
            if isinstance(effect := next(steps), effects.Await):
                effect.awaitable.close()  # type: ignore[attr-defined]  # the hook can no longer run
        steps.close()
    if not call.is_kept:
        unknown = ToolResult(str(call.row.tool), MAY_HAVE_RUN, status="interrupted")
        _keep(turn, call, call.result or unknown)


def _progress(value: Any) -> Any:
    """JSON values. A sub-agent's delta already is, and keeps its lazy keys."""
    return value if type(value).__module__ == DeltaWithValue.__module__ else to_jsonable(value)
