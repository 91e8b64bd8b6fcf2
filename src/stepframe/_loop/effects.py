"""What the loop asks of its driver.

The loop is a generator. It yields a delta, which the driver passes to the user, or an effect,
which the driver performs. The effect's result is sent back, and its exception is thrown back.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepframe._models.model import Model
from stepframe._types.json import Json

T = TypeVar("T")

FINISHED = object()  # in place of a tool's progress, once it has ended


@dataclass(eq=False)
class ToolRun:
    """One run of a tool. The driver fills in `output` or `error`, then sets `done`."""

    function: Callable[[], Any]
    timeout: float | None = None
    is_generator: bool = False
    is_turn: bool = False  # the function gives a sub-agent's steps, which need a driver
    may_start: Callable[[], bool] = lambda: True  # asked once, just before the tool's own code
    wind_down: Callable[[], None] = lambda: None  # closes a sub-agent's steps, from outside
    context: Context = field(default_factory=copy_context)
    done: bool = False
    timed_out: bool = False
    output: Any = None
    error: BaseException | None = None


class Effect:
    __slots__ = ()


@dataclass(slots=True)
class OpenStream(Effect):
    model: Model
    request: Json = field(repr=False)


class ReadChunk(Effect):
    """Gives the open stream's next chunk, or `None` at its end."""


class CloseStream(Effect):
    pass


@dataclass(slots=True)
class Sleep(Effect):
    seconds: float


@dataclass(slots=True)
class Await(Effect):
    awaitable: Awaitable[Any]


@dataclass(slots=True)
class Block(Effect):
    """Slow work that must stay off an event loop. It finishes even if the turn is cancelled."""

    function: Callable[[], Any]


@dataclass(slots=True)
class StartTools(Effect):
    runs: list[ToolRun]


class WaitForTool(Effect):
    """Gives a started run, with its next progress or `FINISHED`."""


Steps = Generator[Json | Effect, Any, T]
