"""The plan, tool call, tool result loop. It is written once, and does no I/O."""

from __future__ import annotations

from typing import Any

from stepframe._history.rows import Row
from stepframe._loop import endings, tracing
from stepframe._loop.effects import Steps
from stepframe._loop.hooks import Step
from stepframe._loop.state import State
from stepframe._loop.step import take_step
from stepframe._loop.tool_calls import report_results, run_calls
from stepframe._loop.turn import WATCHER, Turn
from stepframe._tools.written_calls import is_written_call
from stepframe._types.errors import LimitExceeded, OutputError, UnknownPrice
from stepframe._types.json import Json
from stepframe._types.results import ToolResult
from stepframe._types.usage import PAYERS, Ledger

NOT_A_CALL = (
    "That was a tool call written as text, so nothing was run. To use the tool, make a real tool "
    "call. Otherwise answer in words."
)


def run_turn(turn: Turn) -> Steps[list[Json]]:
    """Carry the history on to the end of its turn. Returns the last deltas, ending with `done`."""
    history, output, limit = turn.history, turn.turn_settings.output, turn.settings.max_steps
    steps = repairs = 0
    wrote_call = False
    if not history.unfinished:
        return endings.already_done(turn)
    yield from report_results(turn)
    while True:
        if history.open and not (turn.execute and (yield from run_calls(turn, [], run_traced))):
            return endings.done(turn, "paused")
        if limit is not None and steps >= limit:
            raise LimitExceeded(
                f"The model gave no answer within max_steps={limit}. Call chat() to carry on."
            )
        steps += 1
        step, finish, row = yield from take_step(turn, is_repair=repairs > 0)

        if step._verdict == "stop" and step.text == step._refused:  # it is void all the same
            _void(turn, row)
            return endings.done(turn, "stopped")
        if step._verdict == "stop":
            history.cancel_open("the turn was stopped.")
            return endings.done(turn, "stopped", row)
        if step._verdict == "retry":
            repairs += 1
            yield _ask_again(turn, step, row, step._message, repairs, "Answer again.")
        elif step._verdict == "again":
            steps = 0
            _carry_on(turn, step._message)
        elif finish in ("length", "refusal"):
            return endings.cut_short(turn, finish, row)
        elif finish == "pause_turn":
            _carry_on(turn, None)
        elif step.tool_calls:
            wrote_call = False
        elif not output and is_written_call(step.text, turn.turn_settings.offered):
            yield _ask_for_real_call(turn, step, row, is_repeat=wrote_call)
            wrote_call = True
        else:
            try:
                return endings.done(turn, "stop", row, *(output.read(step.text) if output else ()))
            except ValueError as error:
                problem = str(error)
            repairs += 1
            yield _ask_again(turn, step, row, problem, repairs, "Give only the corrected JSON.")
        yield from turn.save()


def run_by_hand(turn: Turn, results: list[ToolResult]) -> Steps[list[Json]]:
    yield from report_results(turn)
    yield from run_calls(turn, results, run_traced)
    return []


def run_traced(turn: Turn, steps: Steps[list[Json]] | None = None) -> Steps[list[Json]]:
    """Run the turn, or these steps of it, inside its span."""
    root = tracing.root if turn.is_traced else None
    span = turn.span = root and root.child("turn", turn=turn)
    try:
        yield from turn.save()
        last = yield from steps or run_turn(turn)
    except BaseException as error:
        if span:
            span.end(error, usage=turn.ledger.usage)
        if watcher := WATCHER.get():
            watcher.failed(error)
        raise
    if span:
        span.end(usage=turn.ledger.usage, last=last)
    return last


def begin_turn(
    state: State, turn: Turn, message: Any, steps: Steps[list[Json]] | None = None
) -> Steps[list[Json]]:
    """Start a turn with the user's message or, with none, take up the latest one."""
    if watcher := WATCHER.get():
        watcher.began(turn)
    history, earlier = state.history.checked(), (state.turn_settings, state.turn_ledger)
    state.turn_settings, undo = turn.turn_settings, history.checkpoint()
    turn.number, turn.step = history.position
    if message is not None:
        history.cancel_open("the user sent a new message.")
        history.unreported = {k: call for k, call in history.unreported.items() if call.needs_hooks}
        for refused in history.unsent():
            history.update(refused, status="cancelled")
        turn.number, turn.step = turn.number + 1, 0
        turn.add_message(message)
    if message is not None or not history.unfinished:
        turn.ledger = state.turn_ledger = Ledger()
    turn.ledger.count_towards(state.ledger, *PAYERS.get())
    try:
        return (yield from run_traced(turn, steps))
    except BaseException as error:
        # A missing key or a wrong option is bad input, which leaves the history as it was.
        unsent = isinstance(error, UnknownPrice) or getattr(error, "sent", True) is False
        if message is not None and unsent and not turn.ledger.usage["requests"]:
            undo()
            state.turn_settings, state.turn_ledger = earlier
        raise


def _carry_on(turn: Turn, message: Any) -> None:
    if message is not None:
        turn.add_message(message)
    turn.history.ended = False


def _void(turn: Turn, row: Row) -> None:
    turn.history.cancel_open("the reply that made this call was refused.")
    if row.role == "assistant":
        turn.history.update(row, status="error")


def _ask_again(turn: Turn, step: Step, row: Row, problem: str, repairs: int, advice: str) -> Json:
    _void(turn, row)
    sentence = problem.rstrip(".")
    if repairs > turn.settings.repairs:
        raise OutputError(
            f"The answer is invalid: {sentence}. {endings.WHERE_TEXT_IS}", text=step.text
        )
    _carry_on(turn, f"That answer is invalid: {sentence}. {advice}")
    return {"type": "retry", "step": turn.step, "reason": problem}


def _ask_for_real_call(turn: Turn, step: Step, row: Row, is_repeat: bool) -> Json:
    _void(turn, row)
    if is_repeat:
        raise OutputError(
            "The model keeps writing its tool call as text, so nothing was run. Check that the "
            f"server has a tool-call parser for this model. {endings.WHERE_TEXT_IS}",
            text=step.text,
        )
    _carry_on(turn, NOT_A_CALL)
    return {"type": "retry", "step": turn.step, "reason": "it is a tool call written as text"}
