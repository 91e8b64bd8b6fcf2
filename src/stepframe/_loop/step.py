"""One step: `before_step`, the request, the reply's rows, and `after_step`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from stepframe._history.history import SMALL
from stepframe._history.openai_messages import to_request_messages
from stepframe._history.rows import Row
from stepframe._loop.effects import Block, Steps
from stepframe._loop.hooks import SideRequest, Step, run_hook
from stepframe._loop.record import record
from stepframe._loop.request import ask
from stepframe._loop.turn import PACER, Turn
from stepframe._models.options import Options, checked_options
from stepframe._models.prepare import Draft, add_to_system
from stepframe._schemas.validation import check_schema
from stepframe._tools.read_result import with_reader
from stepframe._tools.tool import (
    ToolSpec,
    checked_choice,
    checked_tools,
    current_instructions,
    current_specs,
)
from stepframe._types.errors import OutputError
from stepframe._types.json import Json, copy_json, fix_surrogates
from stepframe._types.results import ToolCall

# They shape the agent's answers, and would cut a hook's own request short.
_ANSWER_OPTIONS = ("stop", "max_tokens", "max_completion_tokens")


def take_step(turn: Turn, is_repair: bool) -> Steps[tuple[Step, str | None, Row]]:
    """Gives the step, why its reply ended, and its first row."""
    history, settings, turn_settings = turn.history, turn.settings, turn.turn_settings
    turn.ledger.check()
    if settings.tables.is_unread:
        yield Block(settings.tables.read)
    turn.step += 1
    specs = current_specs(turn.tools)
    unsent = history.checked(SMALL).unsent()
    for earlier_answer in unsent[1:]:  # the hook is about to be asked again
        history.update(earlier_answer, status="cancelled")
    rows = history.rows
    if unsent:
        rows = [*rows[: -len(unsent)], replace(unsent[0], status="ok")]
    messages = to_request_messages(rows, history.limit)
    for text in current_instructions(turn.tools):
        add_to_system(messages, text)
    if settings.tables.text:
        add_to_system(messages, settings.tables.text)
    specs = with_reader(specs, rows, bool(history.named_tables))
    options = Options(settings.options | turn_settings.options)
    side_request = partial(_side_request, turn, options)
    step = Step(turn.step, messages, specs, options, history.notes, side_request)
    choice, earlier = turn_settings.tool_choice, messages[:-1]
    if turn.hooks["before_step"]:
        yield from _before_step(turn, step, rows)
        if step._verdict == "stop":
            row = Row("assistant", _text_of(step), turn=turn.number, step=turn.step)
            history.append(row)
            return step, None, row
        choice = checked_choice(step.options.pop("tool_choice", choice))
        specs, options = _edited_tools(step), checked_options(step.options)
    if unsent:
        history.update(unsent[0], status="ok")
    if choice not in ("none", "required") and all(spec.name != choice for spec in specs):
        choice = "auto"

    draft = Draft(step.messages, [spec.definition() for spec in specs], options, choice)
    draft.earlier = earlier
    draft.output, draft.is_repair = turn_settings.output, is_repair
    draft.caching, draft.shared_prefix = settings.prompt_caching, PACER.get() is not None
    if settings.citations:
        draft.citations = True
        draft.failed_calls = {row.call_id for row in rows if row.status != "ok"}
    answer = yield from ask(turn, draft)
    ours = {spec.name: spec for spec in specs if not spec.is_providers}
    turn_settings.offered = {} if choice == "none" else ours
    if turn_settings.tool_choice != "none":
        turn_settings.tool_choice = "auto"
    reply = record(turn, answer)

    step.text, step.usage, step._answered = answer.reply.text, answer.usage, True
    step.tool_calls = [
        ToolCall(row.content["name"], copy_json(row.arguments), row.call_id)
        for row in reply
        if row.role == "tool"
    ]
    first = (yield from _after_step(turn, step, reply[0])) if turn.hooks["after_step"] else reply[0]
    return step, answer.reply.finish, first


def _before_step(turn: Turn, step: Step, rows: list[Row]) -> Steps[None]:
    step.tools = [spec.copy() for spec in step.tools]
    step.options = copy_json(dict(step.options))
    # A repair, or `step.again`, adds further user messages to a turn.
    added = sum((row.role, row.turn, row.status) == ("user", turn.number, "ok") for row in rows)
    said = [message for message in step.messages if message["role"] == "user"]
    step.question = next(iter(said[-(added or 1) :]), None)
    for hook in turn.hooks["before_step"]:
        yield from run_hook("before_step", hook, step)
        if step._verdict == "stop":  # a later hook might send the message somewhere
            return


def _edited_tools(step: Step) -> list[ToolSpec]:
    specs = current_specs(checked_tools(step.tools))
    for spec in specs:
        if not (spec.signature and spec.input_schema == spec.signature.schema):
            check_schema(spec.input_schema, f"The tool {spec.name!r}")
    return specs


def _after_step(turn: Turn, step: Step, row: Row) -> Steps[Row]:
    """A reply that the hooks have not passed is never returned, sent again or acted on."""
    written = step.text
    try:
        for hook in turn.hooks["after_step"]:
            try:
                yield from run_hook("after_step", hook, step)
            finally:
                if step.text != written:
                    row = _rewrite(turn, row, written := _text_of(step))
    except BaseException:
        turn.history.cancel_open("a check failed before the call could run.")
        if row.role == "assistant":
            turn.history.update(row, status="cancelled")
        raise
    return row


def _rewrite(turn: Turn, row: Row, text: str) -> Row:
    history = turn.history
    for call in list(history.open.values())[:1]:
        call.plan = text
    if row.role != "assistant":  # the reply had calls and no text
        plan = Row("assistant", text, turn=row.turn, step=row.step, model=row.model)
        history.insert(plan, before=row)
        return plan
    kept = [c for c in row.citations or () if text[c["start"] : c["end"]] == c["text"]]
    return history.rewrite(row, content=text, citations=kept or None)


def _text_of(step: Step) -> str:
    if not isinstance(step.text, str):
        raise TypeError(f"step.text must be a string, not {type(step.text).__name__}.")
    return fix_surrogates(step.text)


def _side_request(turn: Turn, options: Json, messages: list[Json]) -> SideRequest:
    def steps() -> Steps[str]:
        own = Options((name, options[name]) for name in options if name not in _ANSWER_OPTIONS)
        reply = (yield from ask(turn, Draft(messages, [], own, earlier=messages), aside=True)).reply
        if reply.finish != "stop":
            problem = f"The reply to step.ask() is incomplete: it ended with {reply.finish!r}."
            raise OutputError(problem, text=reply.text, reason=str(reply.finish))
        return reply.text

    return SideRequest(steps(), turn.perform)
