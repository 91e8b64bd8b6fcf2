"""What `setup` and `chat` accept, and checking it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, cast

from stepframe._loop.hooks import HOOKS, AfterCall, BeforeCall, StepHook, checked_hooks
from stepframe._loop.state import State
from stepframe._loop.tool_calls import find_tool
from stepframe._loop.turn import Route, Settings, TurnSettings
from stepframe._models.litellm.model import LiteLLMModel
from stepframe._models.model import Model, implements
from stepframe._models.options import PORTABLE, Options, checked_options
from stepframe._models.pricing import CODE_FEE, SEARCH_FEE
from stepframe._schemas.output import Output
from stepframe._tools.named_tables import NamedTables
from stepframe._tools.tool import AnyTool, checked_choice, checked_tools, current_specs
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json

DEFAULT_MODEL = "gpt-6-luna"
_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_FEES = {"search": SEARCH_FEE, "code": CODE_FEE}


class ModelParameters(TypedDict, total=False):
    """LiteLLM's usual parameters. Any other works too; for a type checker, put it in `options`."""

    api_key: str | None
    api_base: str | None
    base_url: str | None
    api_version: str | None
    base_model: str | None
    custom_llm_provider: str | None
    organization: str | None
    headers: Mapping[str, str] | None
    extra_headers: Mapping[str, str] | None
    extra_body: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    max_tokens: int | None
    max_completion_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[Any, float] | None
    logprobs: bool | None
    top_logprobs: int | None
    reasoning_effort: str | Mapping[str, Any] | None
    thinking: Mapping[str, Any] | None
    verbosity: str | None
    parallel_tool_calls: bool | None
    service_tier: str | None
    store: bool | None
    user: str | None
    safety_identifier: str | None
    safety_settings: Sequence[Mapping[str, Any]] | None
    prompt_cache_key: str | None
    web_search_options: Mapping[str, Any] | None
    num_ctx: int | None
    drop_params: bool | None
    additional_drop_params: Sequence[str] | None
    allowed_openai_params: Sequence[str] | None
    caching: bool | None
    mock_response: Any
    finish_reasons: Mapping[str, str] | None
    input_cost_per_token: float | None
    output_cost_per_token: float | None
    ssl_verify: bool | str | None
    azure_ad_token: str | None
    aws_access_key_id: str | None
    aws_secret_access_key: str | None
    aws_session_token: str | None
    aws_profile_name: str | None
    aws_region_name: str | None
    vertex_project: str | None
    vertex_location: str | None
    vertex_credentials: str | Mapping[str, Any] | None


class SetupArguments(ModelParameters, total=False):
    """The keywords of `Agent(...)` and `Agent.setup`, which describes them."""

    tools: Iterable[AnyTool] | None
    tables: Mapping[str, Any] | None
    before_call: BeforeCall | Sequence[BeforeCall] | None
    after_call: AfterCall | Sequence[AfterCall] | None
    before_step: StepHook | Sequence[StepHook] | None
    after_step: StepHook | Sequence[StepHook] | None
    parallel_tools: bool
    max_steps: int | None
    max_usd: float | None
    prices: Mapping[str, float] | None
    retries: int
    repairs: int
    timeout: float | None
    fallback_models: Sequence[str | Model | Json] | None
    citations: bool
    prompt_caching: bool
    max_result_chars: int
    db: str | os.PathLike[str] | None
    session: str | None
    options: Mapping[str, Any] | None


class TurnArguments(TypedDict, total=False):
    """The keywords of `Agent.chat` besides `json_mode`. That method describes them."""

    model: str | Model | Json | None
    tools: Iterable[AnyTool] | None
    tool_choice: str | Json | None
    stop_words: Sequence[str] | None
    before_call: BeforeCall | Sequence[BeforeCall] | None
    after_call: AfterCall | Sequence[AfterCall] | None
    execute_tools: bool
    options: Mapping[str, Any] | None


def checked_settings(name: str, model: Any, arguments: SetupArguments) -> Settings:
    given: Json = dict(arguments)
    if (given.get("db") is None) != (given.get("session") is None):
        raise ValueError('db and session go together, as in setup(db="chats.db", session="name").')
    fallbacks = given.pop("fallback_models", None) or ()
    if isinstance(fallbacks, str) or not isinstance(fallbacks, Sequence):
        raise TypeError("fallback_models must be a list.")
    model = (os.environ.get("STEPFRAME_MODEL") or DEFAULT_MODEL) if model is None else model
    prices, fees = _checked_prices(given.pop("prices", None))
    first = Route(checked_model(model), {}, prices, fees=fees)
    timeout = checked_number("timeout", given.pop("timeout", 600), 0.001, whole=False, none=True)
    tools = given.pop("tools", None)
    return Settings(
        name=name,
        routes=[first, *map(_checked_route, fallbacks)],
        tools=checked_tools(() if tools is None else tools),
        tables=NamedTables(given.pop("tables", None)),
        hooks={kind: checked_hooks(kind, given.pop(kind, None)) for kind in HOOKS},
        parallel_tools=given.pop("parallel_tools", False),
        max_steps=checked_number("max_steps", given.pop("max_steps", 25), 1, none=True),
        max_usd=checked_cap(given.pop("max_usd", None)),
        retries=checked_number("retries", given.pop("retries", 2), 0),
        repairs=checked_number("repairs", given.pop("repairs", 2), 0),
        citations=given.pop("citations", False),
        prompt_caching=given.pop("prompt_caching", True),
        max_result_chars=checked_number(
            "max_result_chars", given.pop("max_result_chars", 50_000), 1
        ),
        db=given.pop("db", None),
        session=given.pop("session", None),
        options=checked_options({"timeout": timeout}, given.pop("options", None), given),
    )


def checked_turn_settings(output: Output | None, arguments: TurnArguments) -> TurnSettings:
    for name in ("options", "model"):  # in place, since the callers' frames hold this dict too
        if isinstance(value := arguments.get(name), dict):
            cast(Json, arguments)[name] = value = Options(value)
    for name in arguments.keys() - TurnArguments.__annotations__.keys():
        raise TypeError(
            f"A turn has no argument {name!r}. LiteLLM's parameters go in options={{...}}."
        )
    given: Json = {name: value for name, value in arguments.items() if value is not None}
    stop = given.get("stop_words")
    stop = [stop] if isinstance(stop, str) else stop
    if stop and not (isinstance(stop, Sequence) and all(isinstance(word, str) for word in stop)):
        raise TypeError("stop_words must be a list of strings.")
    options: Json = checked_options(given.get("options"), {"stop": list(stop)} if stop else None)
    if route := _checked_route(given["model"]) if "model" in given else None:
        # A key or an address given with this model must reach no other.
        route.options = {k: v for k, v in options.items() if k not in PORTABLE} | route.options
        options = {name: value for name, value in options.items() if name in PORTABLE}
    return TurnSettings(
        route=route,
        tools=checked_tools(given["tools"]) if "tools" in given else None,
        hooks={kind: checked_hooks(kind, given[kind]) for kind in HOOKS if kind in given},
        output=output,
        tool_choice=checked_choice(given.get("tool_choice", "auto")),
        options=options,
    )


def settled(settings: Settings, state: State, given: TurnSettings, resuming: bool) -> TurnSettings:
    """What a turn runs with. One that carries on keeps whatever is not given again."""
    history, old = state.history, state.turn_settings
    if not resuming:
        new = given
    elif history.unfinished:
        new = _resumed(settings, old, given)
    else:  # its last answer is given again, and read as it was
        stopped = history.rows[-1:] and not _reads(old.output, history.rows[-1].content)
        new = given if given.output or stopped else replace(given, output=old.output)
    tools = settings.tools if new.tools is None else new.tools
    new.tool_names = [spec.name for spec in current_specs(tools)]
    choice, choices = given.tool_choice, ["auto", "none", *new.tool_names]
    if choice not in choices and not (choice == "required" and tools):
        raise ValueError(f"tool_choice={choice!r} cannot be met. The tools are: {new.tool_names}.")
    for row, call in history.open_rows() if resuming else ():
        if not (call.problem or call.needs_response):
            find_tool(new, tools, row.content["name"])
    return new


def _reads(output: Output | None, text: Any) -> bool:
    try:
        return bool(output and isinstance(text, str) and output.read(text))
    except ValueError:
        return False


def _resumed(settings: Settings, old: TurnSettings, given: TurnSettings) -> TurnSettings:
    if lost := [kind for kind in old.lost.get("hooks", ()) if kind not in given.hooks]:
        raise HistoryError(
            f"This turn began with chat({lost[0]}=...), and hooks are not saved. Pass it again, or "
            f"pass {lost[0]}=[] to go on without it."
        )
    tools = old.tools if given.tools is None else given.tools
    if tools is None and "tools" in old.lost:
        known: Json = {}
        for item in settings.tools:  # a Tool stays one, so that its schema can still change
            specs = current_specs([item])
            known |= {spec.name: item if len(specs) == 1 else spec for spec in specs}
        if missing := [name for name in old.lost["tools"] if name not in known]:
            raise HistoryError(
                f"This turn began with the tool {missing[0]!r}, and tools are not saved. Pass it "
                "again, as in chat(tools=[...])."
            )
        tools = [known[name] for name in old.lost["tools"]]
    route = given.route or old.route
    if route is None and (model := old.lost.get("model")):
        if not model["by_name"]:
            raise HistoryError(
                f"This turn began with the model {model['name']!r}, whose settings are not saved. "
                "Pass it again, as in chat(model=...)."
            )
        route = _checked_route(model["name"])
    return replace(
        old,
        route=route,
        tools=tools,
        hooks=old.hooks | given.hooks,
        output=given.output or old.output,
        tool_choice=old.tool_choice if given.tool_choice == "auto" else given.tool_choice,
        options=old.options | given.options,
        offered=dict(old.offered) if given.tools is None else {},
        lost={},
    )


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


def checked_cap(usd: Any) -> float | None:
    return checked_number("max_usd", usd, 0, whole=False, none=True)  # type: ignore[no-any-return]


def _checked_route(given: Any) -> Route:
    """A fallback, or a turn's model: a name, a `Model`, or a dict with its own parameters."""
    own = dict(given) if isinstance(given, dict) else {"model": given}
    model, (prices, fees) = own.pop("model", None), _checked_prices(own.pop("prices", None))
    return Route(checked_model(model), checked_options(own), prices, isinstance(model, str), fees)


def checked_model(model: Any) -> Any:
    if isinstance(model, str) and model.strip():
        return LiteLLMModel(model.strip())
    if not (hasattr(model, "name") and any(implements(model, x) for x in ("stream", "astream"))):
        raise TypeError(
            'A model is a LiteLLM name such as "anthropic/claude-haiku-4-5", or an object such as '
            f"OpenAICompatible(...); it cannot be a {type(model).__name__}."
        )
    return model


def _checked_prices(prices: Any) -> tuple[Json | None, Json]:
    """The rates for tokens, and the fees for the provider's own tools."""
    if prices is None:
        return None, {}
    rates = set(prices) - set(_FEES) if isinstance(prices, Mapping) and prices else None
    if rates is None or (rates and not {"input", "output"} <= rates <= set(_RATES)):
        raise ValueError(
            'prices must be {"input": ..., "output": ...} in USD per million tokens, and may also '
            'have "cached" and "cache_write". With or without those, it may have "search" and '
            '"code", in USD for each search and each container.'
        )
    usd = {k: checked_number(f"prices[{k!r}]", v, 0, whole=False) for k, v in prices.items()}
    fees = {_FEES[name]: usd[name] for name in usd if name in _FEES}
    return {_RATES[name]: usd[name] / 1e6 for name in usd if name in rates} or None, fees
