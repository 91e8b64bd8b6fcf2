"""The keywords of `run_batch` and `arun_batch`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from stepframe._settings import checked_cap, checked_number

if TYPE_CHECKING:
    from concurrent.futures import Executor


class BatchArguments(TypedDict, total=False):
    """The keywords of `run_batch`, which describes them."""

    prompt: Callable[[Any], Any] | None
    json_mode: object
    concurrency: int
    max_usd: float | None
    checkpoint: str | os.PathLike[str] | None
    on_change: Literal["redo", "keep"] | None
    executor: Executor | None
    workers: int | None
    progress: bool


DEFAULTS = BatchArguments(
    prompt=None,
    json_mode=False,
    concurrency=8,
    max_usd=None,
    checkpoint=None,
    on_change=None,
    executor=None,
    workers=None,
    progress=True,
)


def checked_arguments(given: BatchArguments) -> BatchArguments:
    """Gives every keyword, with the defaults filled in."""
    from concurrent.futures import Executor

    for name in given.keys() - DEFAULTS.keys():
        raise TypeError(f"A batch has no argument {name!r}. An agent's settings go in make_agent.")
    arguments = DEFAULTS | given
    executor = arguments["executor"]
    if not isinstance(executor, Executor | None):
        raise TypeError("executor must be an Executor, such as Dask's client.get_executor().")
    if checked_number("workers", arguments["workers"], 1, none=True) and executor is None:
        raise ValueError("workers is the size of an executor. Without one, set concurrency.")
    if (on_change := arguments["on_change"]) not in (None, "redo", "keep"):
        raise ValueError(f'on_change must be "redo", "keep" or None, not {on_change!r}.')
    checked_number("concurrency", arguments["concurrency"], 1)
    checked_cap(arguments["max_usd"])
    return arguments
