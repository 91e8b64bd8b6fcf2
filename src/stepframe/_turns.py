"""Starting a turn: an agent's conversation, hooks and arguments, put together for a driver."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar, cast

from stepframe._content.rendering import user_content
from stepframe._loop import pauses
from stepframe._loop.effects import Steps
from stepframe._loop.hooks import HOOKS, Hook, checked_hooks
from stepframe._loop.loop import begin_turn, run_by_hand
from stepframe._loop.turn import Turn, TurnSettings
from stepframe._runtime.conversation import Conversation
from stepframe._runtime.drivers import Driver, perform
from stepframe._schemas.output import Output, checked_output
from stepframe._settings import (
    TurnArguments,
    checked_turn_settings,
    settled,
)
from stepframe._types.json import Json
from stepframe._types.results import ToolResult

D = TypeVar("D", bound=Driver)
JsonMode = object  # a bool, a schema, or any type, unions included
F = TypeVar("F")

_default_hooks: list[object] = []


def default_hook(method: F) -> F:
    """Marks a method that does nothing until it is overridden, so that no turn has to call it."""
    _default_hooks.append(method)
    return method


def conversation_of(agent: Any) -> Conversation:
    """The state has one attribute of its own, so that a subclass is free to use any other."""
    try:
        return cast(Conversation, vars(agent)["_stepframe"])
    except KeyError:
        raise TypeError(f"Call self.setup(...) in {type(agent).__name__}.__init__ first.") from None


def output_of(agent: Any, json_mode: JsonMode) -> Output | None:
    if json_mode is False or json_mode is None:
        return None
    return checked_output(agent.structured_outputs() if json_mode is True else json_mode)


def hooks_of(agent: Any, *extra: dict[str, list[Hook]]) -> dict[str, list[Hook]]:
    """The overridden method, then the hooks given to `setup`, then those given for the turn."""
    chains, given = {}, (conversation_of(agent).settings.hooks, *extra)
    for kind in HOOKS:
        method = getattr(agent, kind)
        own = None if getattr(method, "__func__", None) in _default_hooks else method
        passed = [hook for hooks in given for hook in hooks.get(kind, ())]
        chains[kind] = checked_hooks(kind, own) + passed
    return chains


def _new_turn(
    agent: Any, given: TurnSettings, resuming: bool, *hooks: dict[str, list[Hook]]
) -> Turn:
    conversation = conversation_of(agent)
    settings, state, history = conversation.settings, conversation.state, conversation.history
    if not resuming:
        pauses.refuse_new_message(history)
    turn_settings = settled(settings, state, given, resuming)
    chains = hooks_of(agent, turn_settings.hooks, *hooks)
    return Turn(settings, turn_settings, chains, history, state.turn_ledger, perform)


def start_turn(
    agent: Any,
    driver: type[D],
    message: Any,
    json_mode: JsonMode,
    arguments: TurnArguments,
    live: bool = False,
) -> D:
    conversation = conversation_of(agent)
    content = None if message is None else user_content(message)
    given = checked_turn_settings(output_of(agent, json_mode), arguments)

    def plan() -> tuple[Turn, Steps[list[Json]]]:
        turn = _new_turn(agent, given, resuming=content is None)
        turn.live, turn.execute = live, arguments.get("execute_tools", True)
        return turn, begin_turn(conversation.state, turn, content)

    return conversation.start(driver, plan)


def start_by_hand(
    agent: Any, driver: type[D], results: list[ToolResult], before: Any, after: Any
) -> D:
    state = conversation_of(agent).state
    given = checked_turn_settings(None, {"before_call": before, "after_call": after})

    def plan() -> tuple[Turn, Steps[list[Json]]]:
        # These hooks add to the turn's own, unless they take the place of those that a load lost.
        lost = state.turn_settings.lost.get("hooks", ())
        found = {kind: chain for kind, chain in given.hooks.items() if kind in lost}
        added = {kind: chain for kind, chain in given.hooks.items() if kind not in lost}
        turn = _new_turn(agent, replace(given, hooks=found), True, added)
        turn.reports = False
        return turn, begin_turn(state, turn, None, run_by_hand(turn, results))

    return conversation_of(agent).start(driver, plan)
