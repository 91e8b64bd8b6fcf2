"""The plan, tool call, tool result loop. It is written once, and does no I/O."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from stepframe._content.values import snapshot
from stepframe._history.openai_messages import text_of, to_request_messages
from stepframe._history.rows import Row
from stepframe._loop.effects import Steps
from stepframe._loop.hooks import Step, run_hook
from stepframe._loop.record import record
from stepframe._loop.request import ask
from stepframe._loop.tool_calls import run_calls
from stepframe._loop.turn import PACER, Turn
from stepframe._models.options import checked_options
from stepframe._models.prepare import Draft
from stepframe._schemas.validation import check_schema
from stepframe._tools.handles import with_reader
from stepframe._tools.tool import checked_tools, current_specs
from stepframe._tools.written_calls import is_written_call
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.errors import LimitExceeded, OutputError
from stepframe._types.json import Json, copy_json
from stepframe._types.results import Reason, Result, ToolCall, ToolResult

# They shape the agent's answers, and would cut a hook's own request short.
_ANSWER_OPTIONS = ("stop", "max_tokens", "max_completion_tokens")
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
        return _already_done(turn)
    while True:
        if history.open and not (turn.execute and (yield from run_calls(turn, []))):
            return _done(turn, "paused")
        if limit is not None and steps >= limit:
            raise LimitExceeded(f"No answer after max_steps={limit}. Call chat() to carry on.")
        steps += 1
        step, finish, row = yield from _step(turn, is_repair=repairs > 0)

        if step._verdict == "stop":
            history.cancel_open("the turn was stopped.")
            return _done(turn, "stopped", row)
        if step._verdict == "again":
            steps = 0
            _carry_on(turn, step._message)
        elif finish in ("length", "refusal"):
            return _cut_short(turn, finish, row)
        elif finish == "pause_turn":
            _carry_on(turn, None)
        elif step.tool_calls:
            wrote_call = False
        elif not output and is_written_call(step.text, turn.turn_settings.offered):
            history.swap(row, replace(row, status="error"))
            if wrote_call:
                raise OutputError(
                    "The model keeps writing its tool call as text, so nothing was run. Check that "
                    "the server has a tool-call parser for this model. The reply is in .text.",
                    text=step.text,
                )
            wrote_call = True
            _carry_on(turn, NOT_A_CALL)
            yield {
                "type": "retry",
                "step": turn.step,
                "reason": "it is a tool call written as text",
            }
        else:
            try:
                return _done(turn, "stop", row, *(output.read(step.text) if output else ()))
            except ValueError as error:
                problem = str(error)
            history.swap(row, replace(row, status="error"))
            if (repairs := repairs + 1) > turn.settings.repairs:
                raise OutputError(f"The answer is invalid: {problem}. See .text.", text=step.text)
            _carry_on(turn, f"That answer is invalid: {problem}. Give only the corrected JSON.")
            yield {"type": "retry", "step": turn.step, "reason": problem}
        yield from turn.save()


def run_by_hand(turn: Turn, results: list[ToolResult]) -> Steps[list[Json]]:
    yield from run_calls(turn, results)
    return []


def _step(turn: Turn, is_repair: bool) -> Steps[tuple[Step, str | None, Row]]:
    history, settings, turn_settings = turn.history, turn.settings, turn.turn_settings
    turn.ledger.check()
    turn.step += 1
    specs = current_specs(turn.tools)
    history.read_back()
    messages = to_request_messages(history.rows, history.limit)
    specs, options = with_reader(specs, history), settings.options | turn_settings.options
    step = Step(turn.step, messages, specs, options, history.notes, partial(_aside, turn, options))
    choice = turn_settings.tool_choice
    if hooks := turn.hooks["before_step"]:
        step.tools, step.options = [spec.copy() for spec in specs], copy_json(options)
        step.question = _question(turn, messages)
        for hook in hooks:
            yield from run_hook("before_step", hook, step)
        choice = checked_choice(step.options.pop("tool_choice", choice))
        specs, options = current_specs(checked_tools(step.tools)), checked_options(step.options)
        for spec in specs:
            if not (spec.signature and spec.input_schema == spec.signature.schema):
                check_schema(spec.input_schema, f"The tool {spec.name!r}")
    if choice not in ("none", "required") and all(spec.name != choice for spec in specs):
        choice = "auto"

    draft = Draft(step.messages, [spec.definition() for spec in specs], options, choice)
    draft.output, draft.is_repair, draft.citations = (
        turn_settings.output,
        is_repair,
        settings.citations,
    )
    if settings.citations:
        draft.failed_calls = {row.call_id for row in history.rows if row.status != "ok"}
    draft.caching, draft.shared_prefix = settings.prompt_caching, PACER.get() is not None
    answer = yield from ask(turn, draft)
    turn_settings.offered = {} if choice == "none" else {spec.name: spec for spec in specs}
    if turn_settings.tool_choice != "none":
        turn_settings.tool_choice = "auto"
    rows = record(turn, answer)

    step.text, step.usage, step._answered = answer.reply.text, answer.usage, True
    calls = (row for row in rows if row.role == "tool")
    step.tool_calls = [
        ToolCall(row.content["name"], copy_json(row.arguments), row.call_id) for row in calls
    ]
    try:
        for hook in turn.hooks["after_step"]:
            yield from run_hook("after_step", hook, step)
    except Exception:  # the hook might have stopped these calls, so they must not run later
        history.cancel_open("a check failed before the call could run.")
        raise
    return step, answer.reply.finish, rows[0]


def _question(turn: Turn, messages: list[Json]) -> Json | None:
    """A repair, or `step.again`, adds further user messages to a turn."""
    added = sum(row.role == "user" and row.turn == turn.number for row in turn.history.rows)
    return next(iter([m for m in messages if m["role"] == "user"][-(added or 1) :]), None)


def _aside(turn: Turn, options: Json, messages: list[Json]) -> Steps[str]:
    plain_options = {name: value for name, value in options.items() if name not in _ANSWER_OPTIONS}
    reply = (yield from ask(turn, Draft(messages, [], plain_options), aside=True)).reply
    if reply.finish != "stop":
        raise OutputError(
            f"A hook's own request ended with {reply.finish!r}.",
            text=reply.text,
            reason=str(reply.finish),
        )
    return reply.text


def _carry_on(turn: Turn, message: object) -> None:
    if message is not None:
        turn.history.append(Row("user", message, turn=turn.number))
    turn.history.ended = False


def _cut_short(turn: Turn, reason: str, row: Row) -> list[Json]:
    last = _done(turn, "length" if reason == "length" else "refusal", row)
    if turn.turn_settings.output or not turn.live:
        problem = "was cut off. Raise max_tokens" if reason == "length" else "was a refusal"
        raise OutputError(f"The answer {problem}. See .text.", text=row.content, reason=reason)
    return last


def _already_done(turn: Turn) -> list[Json]:
    """The last answer again, for a caller who resumes without knowing how far the turn got."""
    rows, output = turn.history.rows, turn.turn_settings.output
    if not rows or rows[-1].role != "assistant" or rows[-1].status != "ok":
        return _done(turn, "stop")
    text = text_of(rows[-1].content)
    try:
        return _done(turn, "stop", rows[-1], *(output.read(text) if output else ()))[-1:]
    except ValueError as error:
        raise OutputError(f"The last answer is invalid: {error}.", text=text) from None


def _done(
    turn: Turn,
    reason: Reason,
    row: Row | None = None,
    output: object = None,
    as_json: object = None,
) -> list[Json]:
    if reason != "paused":
        turn.history.ended = True
    text = text_of(row.content) if row and row.role == "assistant" else ""
    cited = snapshot(row.citations or []) if row else []
    citations = [c for c in cited if text[c["start"] : c["end"]] == c["text"]]  # unless edited
    result = Result(text, output, citations, turn.ledger.usage.copy(), reason)
    keys = {"reason": reason, "text": text, "output": as_json, "usage": result.usage.copy()}
    return [
        *({"type": "citation", "step": turn.step, **citation} for citation in copy_json(citations)),
        DeltaWithValue(result, type="done", step=turn.step, **keys),
    ]


def checked_choice(choice: object) -> str:
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name")
    if not isinstance(choice, str):
        raise TypeError('tool_choice is "auto", "none", "required", or the name of a tool.')
    return choice
