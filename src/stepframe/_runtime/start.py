"""Starting an agent's turns. `Agent` imports this, and the loop with it, on first use."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Literal

from stepframe._agent import Agent, _of
from stepframe._content.rendering import user_content
from stepframe._loop.hooks import HOOKS, Hook, checked_hooks
from stepframe._loop.loop import run_by_hand, run_turn
from stepframe._loop.turn import TurnSettings
from stepframe._runtime.drivers import AsyncDriver, SyncDriver
from stepframe._schemas.output import checked_output
from stepframe._settings import checked_turn_settings, settled_turn_settings
from stepframe._types.results import ToolResult

Mode = Literal["sync", "async"]
_DRIVERS: dict[Mode, Any] = {"sync": SyncDriver, "async": AsyncDriver}


def hooks_of(agent: Agent, *extra: dict[str, list[Hook]]) -> dict[str, list[Hook]]:
    """The overridden method, then the hooks given to `setup`, then those given for the turn."""
    chains = {}
    for kind in HOOKS:
        method = getattr(agent, kind)
        own = None if getattr(method, "__func__", None) is getattr(Agent, kind) else method
        given = (
            hook for hooks in (_of(agent).settings.hooks, *extra) for hook in hooks.get(kind, ())
        )
        chains[kind] = [*checked_hooks(kind, own), *given]
    return chains


def start(
    agent: Agent,
    mode: Mode,
    live: bool,
    message: Any,
    /,
    tools: Any = None,
    json_mode: Any = False,
    tool_choice: Any = "auto",
    stop_words: Any = None,
    before_call: Any = None,
    after_call: Any = None,
    execute_tools: bool = True,
    options: Any = None,
    **unknown: Any,
) -> Any:
    for name in unknown:
        raise TypeError(
            f"run() has no argument {name!r}. LiteLLM parameters go in options={{...}}."
        )
    conversation = _of(agent)
    content = None if message is None else user_content(message)
    output = None
    if json_mode is not False and json_mode is not None:
        output = checked_output(agent.structured_outputs() if json_mode is True else json_mode)
    hooks = {"before_call": before_call, "after_call": after_call}
    given = checked_turn_settings(tools, output, tool_choice, stop_words, options, **hooks)

    def plan() -> tuple[TurnSettings, dict[str, list[Hook]]]:
        turn_settings = settled_turn_settings(conversation, given, resuming=content is None)
        return turn_settings, hooks_of(agent, turn_settings.hooks)

    return conversation.start(
        _DRIVERS[mode], run_turn, plan, content, live=live, execute=execute_tools
    )


def start_by_hand(
    agent: Agent, mode: Mode, results: list[ToolResult], before: Any, after: Any
) -> Any:
    conversation = _of(agent)
    given = checked_turn_settings(
        None, None, "auto", None, None, before_call=before, after_call=after
    )

    def plan() -> tuple[TurnSettings, dict[str, list[Hook]]]:
        # These hooks add to the turn's own, unless they take the place of those that a load lost.
        lost = conversation.turn_settings.lost.get("hooks", ())
        found = {kind: chain for kind, chain in given.hooks.items() if kind in lost}
        added = {kind: chain for kind, chain in given.hooks.items() if kind not in lost}
        turn_settings = settled_turn_settings(
            conversation, replace(given, hooks=found), resuming=True
        )
        return turn_settings, hooks_of(agent, turn_settings.hooks, added)

    return conversation.start(
        _DRIVERS[mode], partial(run_by_hand, results=results), plan, live=False
    )
