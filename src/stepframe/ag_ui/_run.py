"""One run: apply the client's answers, carry the turn on, and say how it ended."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from ag_ui import core
from ag_ui.core import BaseEvent, ResumeEntry, RunAgentInput

from stepframe._agent import Agent
from stepframe._loop import pauses
from stepframe._loop.pauses import Waiting
from stepframe._turns import conversation_of, hooks_of
from stepframe._types.errors import HistoryError, LimitExceeded
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe._types.results import ToolCall
from stepframe.ag_ui._events import Events
from stepframe.ag_ui._input import Input, interrupt_id, note_message_id
from stepframe.ag_ui._messages import ClientMessages, waiting_calls

MayApprove = Callable[[ToolCall, Json], Awaitable[Any]]

FAILED = "The agent could not finish. Please try again."
_ERRORS = {  # fixed, since a provider's or a database's own words may hold anything
    "failed": FAILED,
    "conflict": "This conversation is in use, or could not be stored. Please try again.",
    "limit": "This conversation has reached a limit.",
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
    state = conversation_of(agent).state
    ids: Json = {"thread_id": given.thread_id, "run_id": given.run_id}
    client = ClientMessages(state.history, given.messages, bool(hooks_of(agent)["after_step"]))
    events, refusals = Events(state, client), {}
    yield core.RunStartedEvent(**ids)
    try:
        for call, entry in taken.decisions:
            refusals[call.id] = await _decide(agent, call, entry, may_approve)
        # A request with no messages is a page that has just loaded, and it only reads.
        if given.messages or given.resume:
            async with aclosing(_turns(agent, taken, client, events)) as stream:
                async for event in stream:
                    yield event
        ending = events.reason
    except Exception as error:
        log().exception("An AG-UI run failed")
        kinds = {HistoryError: "conflict", LimitExceeded: "limit"}
        ending = next((code for kind, code in kinds.items() if isinstance(error, kind)), "failed")
    for event in events.close():
        yield event
    if ending != "conflict":  # or our own copy may be out of date
        for event in await asyncio.to_thread(client.corrections, taken.message_id):
            yield event
    if ending in _ERRORS:
        yield core.RunErrorEvent(message=_ERRORS[ending], code=ending)
    else:
        yield core.RunFinishedEvent(**ids, outcome=_outcome(waiting_calls(state.history), refusals))


async def _turns(
    agent: Agent, taken: Input, client: ClientMessages, events: Events
) -> AsyncGenerator[BaseEvent, None]:
    history = conversation_of(agent).history
    # A new message would cancel what has been approved, here or elsewhere, so that runs first.
    is_approved = any(call.call.approved for call in pauses.open_calls(history))
    for call_id, result in taken.results.items():
        await asyncio.to_thread(Agent.respond, agent, call_id, result)
    for call_id in taken.withdrawn:
        await asyncio.to_thread(Agent.reject, agent, call_id, "The tool is no longer available.")
    for message in (None, taken.message) if is_approved and taken.message else (taken.message,):
        if message and not await asyncio.to_thread(_clear_the_way, agent):
            return  # the client sends the message again with its decision
        for event in await asyncio.to_thread(client.corrections, taken.message_id):
            yield event
        if message:
            note_message_id(history, taken.message_id)
        async with aclosing(agent.achat(message, tools=taken.tools)) as deltas:
            async for delta in deltas:
                for event in await events.of(delta):
                    yield event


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
