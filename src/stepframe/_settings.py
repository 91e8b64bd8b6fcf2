"""Checking the arguments of `setup` and `chat`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from stepframe._loop.hooks import checked_hooks
from stepframe._loop.loop import checked_choice
from stepframe._loop.tool_calls import find_tool
from stepframe._loop.turn import Route, TurnSettings
from stepframe._models.options import checked_options
from stepframe._runtime.conversation import Conversation
from stepframe._tools.tool import checked_tools, current_specs
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json

DEFAULT_MODEL = "gpt-6-luna"
_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}


def checked_number(
    name: str, value: Any, least: float, whole: bool = True, none: bool = False
) -> Any:
    if value is None and none:
        return None
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float):
        kind = "a whole number" if whole else "a number"
        raise TypeError(f"{name} must be {kind}{' or None' * none}, not {value!r}.")
    if not value >= least:
        raise ValueError(f"{name} must be at least {least:g}, not {value!r}.")
    return value


def checked_routes(model: Any, prices: Any, fallbacks: Any) -> list[Route]:
    if not isinstance(fallbacks, list | tuple | None):
        raise TypeError("fallback_models must be a list.")
    model = (os.environ.get("STEPFRAME_MODEL") or DEFAULT_MODEL) if model is None else model
    routes = [Route(_checked_model(model), {}, _checked_prices(prices))]
    for fallback in fallbacks or ():
        own = dict(fallback) if isinstance(fallback, dict) else {"model": fallback}
        model, prices = (
            _checked_model(own.pop("model", None)),
            _checked_prices(own.pop("prices", None)),
        )
        routes.append(Route(model, checked_options(own), prices))
    return routes


def _checked_model(model: Any) -> Any:
    if isinstance(model, str) and model.strip():
        from stepframe._models.litellm.model import LiteLLMModel

        return LiteLLMModel(model.strip())
    if not (hasattr(model, "name") and (hasattr(model, "stream") or hasattr(model, "astream"))):
        raise TypeError(
            'A model is a LiteLLM name such as "anthropic/claude-haiku-4-5", or an object such as '
            f"OpenAICompatible(...); got a {type(model).__name__}."
        )
    return model


def _checked_prices(prices: Any) -> Json | None:
    if prices is None:
        return None
    if not isinstance(prices, dict) or not {"input", "output"} <= prices.keys() <= _RATES.keys():
        raise ValueError(
            'prices must be {"input": ..., "output": ...} in USD per million tokens, and may also '
            'have "cached" and "cache_write".'
        )
    return {
        _RATES[name]: checked_number(f"prices[{name!r}]", usd, 0, whole=False) / 1e6
        for name, usd in prices.items()
    }


def checked_turn_settings(
    tools: Any, output: Any, tool_choice: Any, stop_words: Any, options: Any, **hooks: Any
) -> TurnSettings:
    stop = [stop_words] if isinstance(stop_words, str) else stop_words
    if stop and not (isinstance(stop, list | tuple) and all(isinstance(w, str) for w in stop)):
        raise TypeError("stop_words must be a list of strings.")
    return TurnSettings(
        tools=None if tools is None else checked_tools(tools),
        hooks={
            kind: checked_hooks(kind, given) for kind, given in hooks.items() if given is not None
        },
        output=output,
        tool_choice=checked_choice("auto" if tool_choice is None else tool_choice),
        options=checked_options(options, {"stop": list(stop)} if stop else None),
    )


def settled_turn_settings(
    conversation: Conversation, given: TurnSettings, resuming: bool
) -> TurnSettings:
    """What a turn runs with. One that carries on keeps whatever is not given again."""
    settings, history = conversation.settings, conversation.history
    turn_settings = _carried_on(conversation, given) if resuming and history.unfinished else given
    tools = settings.tools if turn_settings.tools is None else turn_settings.tools
    turn_settings.tool_names = [spec.name for spec in current_specs(tools)]
    choice = given.tool_choice
    if choice not in ("auto", "none") and choice not in [
        *turn_settings.tool_names,
        "required" * bool(tools),
    ]:
        raise ValueError(
            f"tool_choice={choice!r} fits none of the tools: {turn_settings.tool_names}."
        )
    for call_id, call in history.open.items() if resuming else ():
        if not call.problem and (row := history.row(call_id)):
            find_tool(turn_settings, tools, row.content["name"])
    return turn_settings


def _carried_on(conversation: Conversation, given: TurnSettings) -> TurnSettings:
    old = conversation.turn_settings
    if lost := [kind for kind in old.lost.get("hooks", ()) if kind not in given.hooks]:
        raise HistoryError(
            f"This turn began with chat({lost[0]}=...), and hooks are not saved. Pass it again, or "
            f"pass {lost[0]}=[] to go on without it."
        )
    tools = old.tools if given.tools is None else given.tools
    if tools is None and "tools" in old.lost:
        known = {
            spec.name: spec.implementation for spec in current_specs(conversation.settings.tools)
        }
        if missing := [name for name in old.lost["tools"] if name not in known]:
            raise HistoryError(
                f"This turn began with the tool {missing[0]!r}, and tools are not saved. Pass it "
                "again, as in chat(tools=[...])."
            )
        tools = checked_tools([known[name] for name in old.lost["tools"]])
    return replace(
        old,
        tools=tools,
        hooks=old.hooks | given.hooks,
        output=given.output or old.output,
        tool_choice=old.tool_choice if given.tool_choice == "auto" else given.tool_choice,
        options=old.options | given.options,
        offered=dict(old.offered) if given.tools is None else {},
        lost={},
    )
