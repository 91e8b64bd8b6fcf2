"""Running a slice of rows as one task of an executor."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any

from stepframe._values.errors import StepframeError
from stepframe.batch._pace import Pace
from stepframe.batch._row import STOPPED, Outcome, Recipe
from stepframe.batch._waiting import wait_blocking


async def submit(executor: Executor, recipe: Recipe, messages: list[Any]) -> list[Outcome]:
    try:
        salt = os.urandom(8)  # Dask would run equal slices only once
        return await asyncio.wrap_future(executor.submit(run_slice, recipe, messages, salt))
    except Exception as error:
        fatal = StepframeError(
            f"The executor could not run a slice of rows: {error!r}. If a worker died, call again "
            "with a working executor and the same checkpoint. A process pool needs make_agent "
            "and json_mode to be defined at the top level of a module."
        )
        fatal.__cause__ = error
        return [Outcome("skipped", STOPPED, fatal=fatal) for _ in messages]


def run_slice(recipe: Recipe, messages: list[Any], salt: bytes) -> list[Outcome]:
    pace = _pace_of(recipe.batch)

    async def rows() -> list[Outcome]:
        return await asyncio.gather(*(recipe.run(message, pace) for message in messages))

    # A terminal sends Ctrl-C to the workers too. The caller decides what it means.
    return wait_blocking(rows(), lambda signal: None)


@lru_cache(maxsize=16)
def _pace_of(batch: bytes) -> Pace:
    """What a worker has learnt of the rate limit lasts from one slice to the next."""
    return Pace()
