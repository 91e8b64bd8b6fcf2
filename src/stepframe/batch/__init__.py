"""Run an agent over every row of a table. Nothing heavy is imported until a batch runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from stepframe._agent import Agent, JsonMode, Path

__all__ = ["arun_batch", "run_batch"]


def run_batch(
    make_agent: Callable[[], Agent],
    inputs: Iterable[Any],
    *,
    prompt: Callable[[Any], Any] | None = None,
    json_mode: JsonMode = False,
    concurrency: int = 8,
    max_usd: float | None = None,
    checkpoint: Path | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Give each input to a fresh agent, and return the answers on the inputs' index.

    The columns are `text` or the output's fields, then `status`, `error` and `usd`. A row that
    fails does not stop the others. Ctrl-C, or a fault that would fail every row, lets the rows
    in flight finish, and the exception has the table as `results`.

    Args:
        make_agent: An `Agent` subclass, or a function that returns a new agent on each call.
        inputs: A list, a Series or a DataFrame. A missing or blank one is skipped.
        prompt: Turns an item, or a row as a dict, into the message. A DataFrame needs it.
        json_mode: A schema, a Pydantic class, or True for the agent's `structured_outputs()`.
        concurrency: Rows in flight, over all workers.
        max_usd: A cap on the whole batch, rows in flight and rows in the checkpoint included.
        checkpoint: A SQLite path or a `postgresql://` URL. The same call then resumes.
        executor: Runs the rows elsewhere: a process pool, or Dask's `client.get_executor()`.
        workers: How many tasks `executor` runs at once. The default is a standard pool's own
            size, or else this machine's number of cores.
        progress: Show a bar with rows, failures and dollars.
    """
    from stepframe.batch._batch import Batch
    from stepframe.batch._waiting import wait_blocking

    limits = (concurrency, max_usd, checkpoint, executor, workers, progress)
    batch = Batch(make_agent, inputs, prompt, json_mode, *limits)
    wait_blocking(batch.run(), batch.interrupt)
    return batch.results()


async def arun_batch(
    make_agent: Callable[[], Agent],
    inputs: Iterable[Any],
    *,
    prompt: Callable[[Any], Any] | None = None,
    json_mode: JsonMode = False,
    concurrency: int = 8,
    max_usd: float | None = None,
    checkpoint: Path | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`run_batch` for `await`. Cancelling it is like Ctrl-C: the rows in flight finish first."""
    from stepframe.batch._batch import Batch
    from stepframe.batch._waiting import wait_async

    limits = (concurrency, max_usd, checkpoint, executor, workers, progress)
    batch = Batch(make_agent, inputs, prompt, json_mode, *limits)
    await wait_async(batch.run(), batch.interrupt)
    return batch.results()
