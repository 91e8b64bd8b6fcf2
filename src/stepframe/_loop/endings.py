"""The last deltas of a turn: its citations, then `done`."""

from __future__ import annotations

from stepframe._content.values import snapshot
from stepframe._history.openai_messages import text_of
from stepframe._history.rows import Row
from stepframe._loop.pauses import open_calls
from stepframe._loop.turn import Turn
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.errors import OutputError
from stepframe._types.json import Json, copy_json
from stepframe._types.results import Reason, Result

WHERE_TEXT_IS = "What the model wrote is in this error's text attribute."


def done(
    turn: Turn,
    reason: Reason,
    row: Row | None = None,
    output: object = None,
    as_json: object = None,
) -> list[Json]:
    pending = []
    if reason == "paused":
        pending = [call.summary() for call in open_calls(turn.history)]
    else:
        turn.history.ended = True
    text = text_of(row.content) if row and row.role == "assistant" else ""
    cited = snapshot(row.citations or []) if row else []
    citations = [c for c in cited if text[c["start"] : c["end"]] == c["text"]]  # unless edited
    result = Result(text, output, citations, turn.ledger.usage.copy(), reason)
    keys = {"reason": reason, "text": text, "output": as_json, "usage": result.usage.copy()}
    return [
        *({"type": "citation", "step": turn.step, **citation} for citation in copy_json(citations)),
        DeltaWithValue(result, type="done", step=turn.step, **keys, pending=pending),
    ]


def cut_short(turn: Turn, reason: str, row: Row) -> list[Json]:
    last = done(turn, "length" if reason == "length" else "refusal", row)
    if turn.turn_settings.output or not turn.live:
        problem = (
            "The answer was cut off by the token limit. Raise max_tokens to get all of it."
            if reason == "length"
            else "The model refused to answer."
        )
        raise OutputError(f"{problem} {WHERE_TEXT_IS}", text=row.content, reason=reason)
    return last


def already_done(turn: Turn) -> list[Json]:
    """The last answer again, for a caller who resumes without knowing how far the turn got."""
    rows, output = turn.history.rows, turn.turn_settings.output
    if not rows or rows[-1].role != "assistant" or rows[-1].status != "ok":
        return done(turn, "stop")
    text = text_of(rows[-1].content)
    try:
        return done(turn, "stop", rows[-1], *(output.read(text) if output else ()))[-1:]
    except ValueError as error:
        raise OutputError(f"The last answer is invalid: {error}.", text=text) from None
