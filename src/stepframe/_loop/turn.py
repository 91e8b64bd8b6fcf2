"""What one turn works with."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from stepframe._content.values import to_jsonable
from stepframe._history.history import History
from stepframe._history.rows import Row
from stepframe._loop import effects
from stepframe._loop.effects import Steps
from stepframe._loop.hooks import Hook
from stepframe._loop.tracing import Span
from stepframe._models.model import Model
from stepframe._models.options import SAVED
from stepframe._models.prepare import Draft
from stepframe._models.reply import Reply
from stepframe._schemas.output import Output
from stepframe._tools.named_tables import NamedTables
from stepframe._tools.tool import ToolSpec
from stepframe._types.errors import HistoryError, ModelError
from stepframe._types.json import Json
from stepframe._types.results import Status
from stepframe._types.usage import Ledger


@dataclass
class Route:
    """A model to try, with the parameters and prices that are its own."""

    model: Model
    options: Json = field(default_factory=dict, repr=False)
    prices: Json | None = None  # in the shape of a row of LiteLLM's table
    is_named: bool = False  # it was given as a LiteLLM name
    fees: Json = field(default_factory=dict)  # for the provider's own tools, in the same shape


@dataclass
class Settings:
    """The arguments of `setup`, checked."""

    name: str
    routes: list[Route]
    tools: list[Any]
    tables: NamedTables
    hooks: dict[str, list[Hook]]
    options: Json = field(repr=False)
    parallel_tools: bool
    max_steps: int | None
    max_usd: float | None
    retries: int
    repairs: int
    citations: bool
    prompt_caching: bool
    max_result_chars: int
    db: str | os.PathLike[str] | None = field(repr=False)
    session: str | None


@dataclass
class TurnSettings:
    """The arguments of `chat`. They last until the turn is finished, over any pauses."""

    route: Route | None = None
    tools: list[Any] | None = None
    tool_names: list[str] = field(default_factory=list)
    hooks: dict[str, list[Hook]] = field(default_factory=dict)
    output: Output | None = None
    tool_choice: str = "auto"
    options: Json = field(default_factory=dict, repr=False)
    offered: dict[str, ToolSpec] = field(default_factory=dict)  # in the latest request
    lost: Json = field(
        default_factory=dict
    )  # the model, tools and hooks that a load could not bring

    def state(self) -> Json:
        """What a saved turn keeps: no code and no secret, but the names of the code it needs."""
        tools = None if self.tools is None else self.tool_names
        model = self.lost.get("model")
        if route := self.route:
            by_name = route.is_named and not (route.options or route.prices or route.fees)
            model = {"name": route.model.name, "by_name": by_name}
        return {
            "model": model,
            "tools": self.lost.get("tools", tools),
            "hooks": sorted({*self.lost.get("hooks", ()), *self.hooks}),
            "output": self.output and {"name": self.output.name, "schema": self.output.schema},
            "tool_choice": self.tool_choice,
            "options": to_jsonable(
                {name: self.options[name] for name in self.options if name in SAVED}
            ),
        }

    @classmethod
    def from_state(cls, state: Json) -> TurnSettings:
        return cls(
            output=state["output"] and Output(**state["output"]),
            tool_choice=state["tool_choice"],
            options=dict(state["options"]),
            lost={
                **{
                    name: list(state[name])
                    for name in ("tools", "hooks")
                    if state[name] is not None
                },
                "model": state.get("model") and dict(state["model"]),
            },
        )


class Pacer(Protocol):
    """Lets many agents share one rate limit."""

    def delay(self) -> float:
        """Seconds to wait before asking again; 0 lets the request go."""

    def passed(self) -> None:
        """A request was answered."""

    def throttled(self, error: ModelError) -> bool:
        """A request met a rate limit. True tries again without using up a retry."""


PACER: ContextVar[Pacer | None] = ContextVar("stepframe_pacer", default=None)


class Watcher(Protocol):
    """Sees every turn and request in its context, those of hooks and tools included."""

    def began(self, turn: Turn) -> None:
        """A turn that is not a sub-agent's is about to change its history."""

    def asking(self, turn: Turn, draft: Draft, aside: bool) -> Callable[[Reply], None] | None:
        """A request is about to be sent. The function that this returns gets the reply."""

    def failed(self, error: BaseException) -> None:
        """A turn has raised, though a tool may yet catch that."""


WATCHER: ContextVar[Watcher | None] = ContextVar("stepframe_watcher", default=None)


@dataclass
class Turn:
    settings: Settings
    turn_settings: TurnSettings
    hooks: dict[str, list[Hook]]
    history: History
    ledger: Ledger
    perform: Callable[[Steps[Any]], Awaitable[Any]]  # runs steps for an async hook
    live: bool = False  # the consumer sees text as it comes, so it cannot be taken back
    execute: bool = True
    reports: bool = True  # its deltas stand for the turn's; false while calls are run by hand
    is_abandoned: Callable[[], bool] = lambda: False  # a sub-agent's, by its caller
    store: Callable[..., set[str]] | None = None  # writes; gives the claims that it refused
    session: str | None = None
    span: Span | None = None
    is_traced: bool = True
    number: int = 0
    step: int = 0

    @property
    def tools(self) -> list[Any]:
        return self.settings.tools if self.turn_settings.tools is None else self.turn_settings.tools

    def add_message(self, content: Any) -> None:
        """It is `pending`, and in no request, until `before_step` has let it through."""
        status: Status = "pending" if self.hooks["before_step"] else "ok"
        self.history.append(Row("user", content, turn=self.number, status=status))

    def save(self, claims: Sequence[str] = ()) -> Steps[set[str]]:
        if self.is_abandoned():
            raise HistoryError("The turn that started this sub-agent has stopped.")
        if (store := self.store) is None:
            return set()
        refused: set[str] = yield effects.Block(lambda: store(claims))
        return refused
