"""An agent as another agent's tool: the same loop, on a conversation that the call keeps.

The call stays open until the sub-agent has answered or has failed for good. So a pause, a limit
or a crash inside it is the caller's too, and carrying on repeats nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepframe._content.rendering import render_result, user_content
from stepframe._content.tables import describe
from stepframe._history.calls import COSTS, SubConversation
from stepframe._history.history import History
from stepframe._history.rows import Row
from stepframe._history.saving import fork
from stepframe._loop.effects import Steps
from stepframe._loop.hooks import Hook
from stepframe._loop.turn import Settings, Turn, TurnSettings
from stepframe._tools.tables import tables_in
from stepframe._tools.tool import ToolSpec
from stepframe._types.errors import (
    AuthError,
    HistoryError,
    LimitExceeded,
    ModelError,
    RateLimitError,
)
from stepframe._types.json import Json
from stepframe._types.usage import Ledger
from stepframe.schema import Str, tool_def_gen

RunTurn = Callable[[Turn], Steps[list[Json]]]


@dataclass
class SubAgent:
    """What each of its conversations starts from."""

    settings: Settings
    hooks: dict[str, list[Hook]]
    history: History  # for its system message, its tables and its limit
    ledger: Ledger


def sub_agent_tool(
    name: str, description: str, agent: object, current: Callable[[], SubAgent]
) -> ToolSpec:
    message = Str("message", "The whole task. The agent sees nothing else of this conversation.")
    schema = tool_def_gen(name, description, [message], ["message"])["function"]["parameters"]
    return ToolSpec(name, description, schema, agent, current, sub_agent=current)


def new_conversation(agent: SubAgent, caller: History, row: Row, message: Any) -> SubConversation:
    """Raises `ValueError` for a blank message."""
    rows = agent.history.checked().rows
    system = rows[: next((at for at, one in enumerate(rows) if one.role != "system"), len(rows))]
    history, content = History(system, agent.history.limit, caller.started), user_content(message)
    if given := _handed_over(content, caller, agent):
        described = ("".join(describe(t, name, history.limit)[:2]) for name, t in given.items())
        content = "\n\n".join([message, *described])
    is_guarded = bool(agent.hooks["before_step"])
    history.append(Row("user", content, turn=1, status="pending" if is_guarded else "ok"))
    return SubConversation(history, Ledger(), {name: getattr(row, name) for name in COSTS})


def carry_on(
    caller: Turn, row: Row, conversation: SubConversation, agent: SubAgent, run_turn: RunTurn
) -> Steps[list[Json]]:
    """The steps that take the sub-agent's conversation to its end, or to its next pause."""
    history = conversation.history
    history.limit = agent.history.limit
    history.ids |= caller.history.ids  # one id in both would give two tables one handle
    given = _handed_over(row.arguments.get("message"), caller.history, agent)
    history.named_tables = agent.history.named_tables | given
    conversation.ledger.count_towards(agent.ledger, caller.ledger)
    conversation.turn_settings = conversation.turn_settings or TurnSettings()
    turn = Turn(
        agent.settings,
        conversation.turn_settings,
        agent.hooks,
        history,
        conversation.ledger,
        caller.perform,
        store=caller.store,
        session=caller.session,
        is_abandoned=lambda: conversation.history is not history or caller.is_abandoned(),
    )
    turn.number, turn.step = history.position

    def steps() -> Steps[list[Json]]:
        last = yield from run_turn(turn)
        yield from turn.save()
        return last

    return steps()


def abandon(conversation: SubConversation) -> None:
    """Its thread may still be running. From now on that can change nothing, and start no tool."""
    history = conversation.history
    with history.lock:
        history.withdraw(history.claims.values())
        for call in list(history.open.values()):
            if call.sub_agent:
                abandon(call.sub_agent)
        conversation.history = fork(history)


def can_be_cured(error: BaseException) -> bool:
    """Whether waiting, a new key or a higher cap would let the sub-agent carry on."""
    if isinstance(error, ModelError):
        is_account = isinstance(error, AuthError | RateLimitError) or error.status == 402
        return error.retryable or is_account
    if isinstance(error, LimitExceeded):
        return error.limit == "max_usd"
    return isinstance(error, HistoryError)


def answer_with_tables(
    text: str, conversation: SubConversation, caller: History, call_id: str
) -> Any:
    """The answer, followed by the tables that it names, under the handles that they now get."""
    known = tables_in(caller)
    own = {k: v for k, v in tables_in(conversation.history).items() if known.get(k) is not v}
    named = _named_in(text, {k: v for k, v in own.items() if re.fullmatch(r"table_\w{8}", k)})
    renamed = render_result(list(named.values()), call_id, caller.limit).kept
    for old, new in zip(named, renamed, strict=False):
        text = text.replace(old, new)
    return [text, *named.values()] if named else text


def _handed_over(message: Any, caller: History, agent: SubAgent) -> dict[str, Any]:
    """A name that the sub-agent has a table of its own for means that one."""
    own = {name.lower() for name in agent.history.named_tables}
    return {k: v for k, v in _named_in(message, tables_in(caller)).items() if k.lower() not in own}


def _named_in(text: Any, tables: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(text, str):
        return {}
    return {k: v for k, v in tables.items() if re.search(rf"(?<!\w){re.escape(k)}(?!\w)", text)}
