"""One run: apply the client's answers, carry the turn on, and say how it ended."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from ag_ui import core
from ag_ui.core import BaseEvent, ResumeEntry, RunAgentInput

from stepframe._agent import Agent, conversation_of
from stepframe._loop import pauses
from stepframe._loop.pauses import Waiting
from stepframe._types.errors import HistoryError, LimitExceeded
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe._types.results import ToolCall
from stepframe.ag_ui._events import Events, snapshot
from stepframe.ag_ui._input import Input, interrupt_id, note_message_id

MayApprove = Callable[[ToolCall, Json], Awaitable[Any]]

FAILED = "The agent could not finish. Please try again."
_ERRORS = {  # fixed, since a provider's or a database's own words may hold anything
    "failed": FAILED,
    "conflict": "This conversation is in use, or could not be stored. Please try again.",
    "limit": "This conversation has reached a limit.",
    "decision_needed": "A call waits for a decision, so the message was not taken.",
    "length": "The answer was cut off.",
    "refusal": "The model refused to answer.",
}
_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


async def run(
    agent: Agent, given: RunAgentInput, taken: Input, may_approve: MayApprove | None
) -> AsyncGenerator[BaseEvent, None]:
    history = conversation_of(agent).history
    ids: Json = {"thread_id": given.thread_id, "run_id": given.run_id}
    events = Events(history, answered=taken.results)
    # A client that brings nothing new has repeated a request or reloaded its page.
    events.is_stale = not (taken.message or taken.decisions or taken.results)
    yield core.RunStartedEvent(**ids)
    try:
        refusals = {}
        for call, entry in taken.decisions:
            refusals[call.id] = await _decide(agent, call, entry, may_approve)
            events.is_stale |= isinstance(entry.payload, dict) and "editedArgs" in entry.payload
        for call_id, result in taken.results.items():
            await asyncio.to_thread(Agent.respond, agent, call_id, result)
        # A new message would cancel what was just approved, so that runs first.
        both = taken.decisions and taken.message
        for message in (None, taken.message) if both else (taken.message,):
            if message:
                if not await asyncio.to_thread(_clear_the_way, agent):
                    ending = "decision_needed"
                    break
                note_message_id(history, taken.message_id)
            async with aclosing(agent.achat(message, tools=taken.tools)) as deltas:
                async for delta in deltas:
                    for event in await events.of(delta):
                        yield event
            ending = events.reason
    except Exception as error:
        log().exception("An AG-UI run failed")
        kinds = {HistoryError: "conflict", LimitExceeded: "limit"}
        ending = kinds.get(type(error), "failed")
    for event in events.close():
        yield event
    if events.is_stale and ending != "conflict":
        yield await asyncio.to_thread(snapshot, history)
    if ending in _ERRORS:
        yield core.RunErrorEvent(message=_ERRORS[ending], code=ending)
    else:
        waiting = [call for call in pauses.open_calls(history) if call.call.status != "pending"]
        yield core.RunFinishedEvent(**ids, outcome=_outcome(waiting, refusals))


async def _decide(
    agent: Agent, call: Waiting, entry: ResumeEntry, may_approve: MayApprove | None
) -> str | None:
    """Gives the reason if the answer does not count. The call then still waits."""
    answer = entry.payload if isinstance(entry.payload, dict) else {}
    if entry.status == "cancelled" or answer.get("approved") is False:
        await asyncio.to_thread(Agent.reject, agent, call.id)
        return None
    if answer.get("approved") is not True:
        return 'The answer must be {"approved": true} or {"approved": false}.'
    shown, edited = call.tool_call(), answer.get("editedArgs")
    if may_approve and edited is not None:
        conversation = conversation_of(agent)
        spec = call.spec(conversation.settings.tools, conversation.state.turn_settings)
        try:  # first, so that `may_approve` judges the values that would run
            edited = pauses.checked_arguments(call, edited, spec)
        except (TypeError, ValueError) as error:
            return str(error)
    arguments = shown.arguments if edited is None else edited
    if not (may_approve and await may_approve(call.tool_call(), arguments)):
        return "You may not approve this call."
    await asyncio.to_thread(Agent.approve, agent, shown, edited)
    return None


def _clear_the_way(agent: Agent) -> bool:
    """A user who writes again has passed over the client's open calls, but not an approval."""
    waiting = list(pauses.open_calls(conversation_of(agent).history))
    if any(call.call.status == "needs_approval" for call in waiting):
        return False
    for call in waiting:
        if call.call.needs_response:
            Agent.reject(agent, call.id, "The user sent a new message instead.")
    return True


def _outcome(waiting: list[Waiting], refusals: dict[str, str | None]) -> Any:
    interrupts = [
        core.Interrupt(
            id=interrupt_id(call),
            reason="tool_call",
            tool_call_id=call.id,
            message=refusals.get(call.id) or call.summary()["why"] or f"Allow {call.name}?",
            response_schema=_ANSWER,
            metadata={"name": call.name, "arguments": call.tool_call().arguments},
        )
        for call in waiting
        if not call.call.needs_response
    ]
    if interrupts:
        return core.RunFinishedInterruptOutcome(interrupts=interrupts)
    return core.RunFinishedSuccessOutcome(pending_tool_call_ids=[c.id for c in waiting] or None)
