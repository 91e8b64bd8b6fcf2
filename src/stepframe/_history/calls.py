"""What the history keeps about a call besides its row."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepframe._content.values import json_text
from stepframe._history.rows import OPEN, Row
from stepframe._types.json import Json, dumps, parse, shorten
from stepframe._types.results import Status
from stepframe._types.usage import Ledger

if TYPE_CHECKING:
    from stepframe._history.history import History

COSTS = ("prompt_tokens", "completion_tokens", "usd")
UNCHECKED = "Its result is withheld, since the agent was stopped before it had checked that."


@dataclass
class OpenCall:
    """A call that may still run: it has not started, or it is a sub-agent that can carry on."""

    raw: str  # the arguments as the model wrote them
    schema: Json | None  # as it was sent for that step
    problem: str | None = None  # why it cannot run at all
    plan: str = ""
    shown: str | None = None  # the arguments that a person was asked about
    asked: str | None = None  # those from which the hooks made `shown`
    approved: str | None = None
    key: str = field(default_factory=lambda: os.urandom(16).hex())  # ids repeat; this does not
    announced: bool = False  # by a `tool_call` delta
    needs_response: bool = False
    sub_agent: SubConversation | None = None

    @property
    def status(self) -> Status:
        """Anything but `pending` holds this call back, and those that follow it."""
        if self.sub_agent:
            first = next(iter(self.sub_agent.history.open.values()), None)
            return first.status if first else "pending"
        if self.needs_response:
            return "needs_response"
        return "needs_approval" if self.shown is not None and self.approved is None else "pending"

    def arguments_text(self, row: Row) -> str:
        """The row's arguments, in the model's own spelling while they are unchanged."""
        text = json_text(row.arguments)
        return self.raw if self.problem or dumps(parse(self.raw)) == text else text


@dataclass(eq=False)
class Claim:
    """A call that is marked as begun, and what it was before, in case its tool never starts."""

    row: Row
    call: OpenCall


@dataclass
class ClosedCall:
    """A call whose `tool_response` delta is still to come."""

    announced: bool
    needs_hooks: bool = False  # its result came from no run, and `after_call` has not seen it
    arguments: str | None = None  # not saved, since an edit of the row could not reach it


@dataclass
class SubConversation:
    """A sub-agent's conversation. It is kept with the call until the call has its result."""

    history: History
    ledger: Ledger
    own_costs: Json  # of the call's row, before the sub-agent added to them
    turn_settings: Any = None

    def costs(self) -> Json:
        """The row's cost cells."""
        spent: Json = dict(self.ledger.usage)
        if not spent["requests"]:
            return {}
        cells = {
            k: None if spent[k] is None else (self.own_costs[k] or 0) + spent[k] for k in COSTS
        }
        return {**cells, "tool_usd": spent["usd"]}

    def calls_made(self) -> list[str]:
        """A line for each call that ran or may have, so that the caller does not repeat it."""
        history, lines = self.history, []
        for row in history.rows:
            call = history.open.get(row.call_id)
            if call and call.sub_agent:
                lines += [f"{row.tool}/{line}" for line in call.sub_agent.calls_made()]
            elif row.role == "tool" and row.status not in (*OPEN, "cancelled"):
                rendering = row.rendered(history.limit)
                closed = history.unreported.get(row.call_id)
                text = UNCHECKED if closed and closed.needs_hooks else rendering.text
                lines.append(f"{row.tool}({rendering.arguments}) [{row.status}]: {text}")
        return lines

    def report(self) -> str:
        if not (lines := self.calls_made()):
            return ""
        room = max(self.history.limit // len(lines) - 10, 500)
        listed = "".join(f"\n- {shorten(line, room)}" for line in lines)
        return f"The agent had already made these calls. Do not have them repeated.{listed}"
