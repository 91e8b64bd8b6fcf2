"""Running a slice of rows as one task of an executor."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import Executor
from functools import lru_cache

from stepframe._types.errors import StepframeError
from stepframe.batch._rate_limit import RateLimiter
from stepframe.batch._row import STOPPED, BatchRow, Outcome, RowRunner
from stepframe.batch._waiting import wait_blocking


async def submit(executor: Executor, runner: RowRunner, rows: list[BatchRow]) -> list[Outcome]:
    try:
        salt = os.urandom(8)  # Dask would run equal slices only once
        return await asyncio.wrap_future(executor.submit(run_slice, runner, rows, salt))
    except Exception as error:
        fatal = StepframeError(
            f"The executor could not run a slice of rows: {error!r}. If a worker died, call again "
            "with a working executor and the same checkpoint. A process pool needs make_agent "
            "and json_mode to be defined at the top level of a module."
        )
        fatal.__cause__ = error
        return [Outcome("skipped", STOPPED, fatal=fatal) for _ in rows]


def run_slice(runner: RowRunner, rows: list[BatchRow], salt: bytes) -> list[Outcome]:
    pace = _pace_of(runner.batch)

    async def run() -> list[Outcome]:
        return await asyncio.gather(*(runner.run(row, pace) for row in rows))

    # A terminal sends Ctrl-C to the workers too. The caller decides what it means.
    return wait_blocking(run(), lambda signal: None)


@lru_cache(maxsize=16)
def _pace_of(batch: bytes) -> RateLimiter:
    """What a worker has learnt of the rate limit lasts from one slice to the next."""
    return RateLimiter()
