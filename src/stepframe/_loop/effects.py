"""What the loop asks of its driver. An effect is a driver method's name and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepframe._types.json import Json

T = TypeVar("T")
Effect = tuple[str, tuple[Any, ...]]
Steps = Generator[Json | Effect, Any, T]  # a dict is a delta, and a tuple is an effect

READ: Effect = ("read", ())  # the open stream's next chunk, or None
CLOSE: Effect = ("close_stream", ())
WAIT: Effect = ("wait", ())  # a started job, with its progress or FINISHED
FINISHED = object()


@dataclass(eq=False)
class ToolRun:
    """One run of a tool. The driver fills in `output` or `error`, then sets `done`."""

    function: Callable[..., Any]
    arguments: Json
    timeout: float | None = None
    async_function: Callable[..., Any] | None = None
    is_generator: bool = False
    context: Context = field(default_factory=copy_context)
    done: bool = False
    timed_out: bool = False
    output: Any = None
    error: BaseException | None = None


def open_stream(model: Any, request: Json) -> Effect:
    return "open_stream", (model, request)


def start(jobs: list[ToolRun]) -> Effect:
    return "start", (jobs,)


def sleep(seconds: float) -> Effect:
    return "sleep", (seconds,)


def resolve(awaitable: Any) -> Effect:
    return "resolve", (awaitable,)


def block(function: Callable[[], Any]) -> Effect:
    """Slow work that must stay off an event loop. It finishes even if the turn is cancelled."""
    return "block", (function,)
