"""A history as rows and JSON values, and back. `docs/format.md` describes the result.

The rows of unfinished sub-agents follow the history's own, so one list holds them all.
"""

from __future__ import annotations

from dataclasses import replace

from stepframe._content.values import json_text
from stepframe._history.calls import ClosedCall, OpenCall, SubConversation
from stepframe._history.history import History
from stepframe._history.rows import Row
from stepframe._types.json import Json, copy_json, dumps, parse
from stepframe._types.usage import Ledger


def dump(history: History) -> tuple[list[Row], Json]:
    with history.lock:
        rows, calls = list(history.rows), {}
        for call_id, call in history.open.items():
            calls[call_id] = dict(vars(call))
            if sub_agent := call.sub_agent:
                its_rows, its_state = dump(sub_agent.history)
                rows += its_rows
                calls[call_id]["sub_agent"] = {
                    **its_state,
                    "rows": len(its_rows),
                    "usage": sub_agent.ledger.state(),
                    "own_costs": sub_agent.own_costs,
                }
        unreported = history.unreported.copy()
        return rows, {
            "open": calls,
            "unreported": {name: [c.announced, c.needs_hooks] for name, c in unreported.items()},
            "ended": history.ended,
            "notes": history.notes,
            "columns": [[name, dtype] for name, dtype in history.columns.items()],
        }


def own_rows(rows: list[Row], state: Json) -> list[Row]:
    """The rows without those of sub-agents."""
    sub_agents = (call.get("sub_agent") for call in state.get("open", {}).values())
    count = len(rows) - sum(sub_agent["rows"] for sub_agent in sub_agents if sub_agent)
    if count < 0:
        raise ValueError("a sub-agent's rows are missing")
    return rows[:count]


def restore(history: History, given: list[Row], state: Json) -> None:
    """Become what `dump` described."""
    rows, calls = own_rows(given, state), {}
    start = len(rows)
    for call_id, saved in state["open"].items():
        call = OpenCall(**saved)
        texts = (call.shown, call.asked, None if call.problem else call.raw)
        if not all(isinstance(parse(text or "{}"), dict) for text in texts):
            raise ValueError("a call's arguments are not an object")
        if inner := saved.get("sub_agent"):
            its_history = History([], history.limit, history.started)
            restore(its_history, given[start : start + inner["rows"]], inner)
            start += inner["rows"]
            ledger = Ledger.from_state(inner["usage"])
            call.sub_agent = SubConversation(its_history, ledger, dict(inner["own_costs"]))
        if "asked" not in saved:
            _from_version_1(call_id, call, rows)
        if call.sub_agent or call.key not in history.started:
            calls[call_id] = call
    unreported = state.get("unreported", {})
    history.unreported = {call_id: ClosedCall(*flags) for call_id, flags in unreported.items()}
    history.adopt(rows, calls)
    history.ended, history.notes = state["ended"], state["notes"]
    history.columns = dict(state["columns"])


def fork(history: History) -> History:
    """A copy that nothing done to the original can reach."""
    copy = History([], history.limit, history.started)
    rows, state = dump(history)
    restore(copy, rows, copy_json(state))
    return copy


def _from_version_1(call_id: str, call: OpenCall, rows: list[Row]) -> None:
    """There, a paused row held the model's arguments, and not what the hooks had made of them."""
    call.announced = call.shown is not None
    for at, row in enumerate(rows if call.shown and not call.problem else ()):
        if row.call_id == call_id and json_text(row.arguments) == dumps(parse(call.raw)):
            call.asked = call.raw
            if json_text(row.arguments) != call.shown:
                rows[at] = replace(row, arguments=parse(call.shown or "{}"))
