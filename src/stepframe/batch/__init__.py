"""Run an agent over every row of a table. Nothing heavy is imported until a batch runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from stepframe.batch._arguments import BatchArguments

if TYPE_CHECKING:
    import pandas as pd

    from stepframe._agent import Agent

__all__ = ["arun_batch", "run_batch"]


def run_batch(
    make_agent: Callable[[], Agent], inputs: Iterable[Any], **arguments: Unpack[BatchArguments]
) -> pd.DataFrame:
    """Give each input to a fresh agent, and return the answers on the inputs' index.

    The columns are `text` or the output's fields, then `status`, `error` and `usd`. A row that
    fails does not stop the others. Ctrl-C, or a fault that would fail every row, lets the rows
    in flight finish, and the exception has the table as `results`.

    Args:
        make_agent: An `Agent` subclass, or a function that returns a new agent on each call.
        inputs: A list, a Series or a DataFrame. A missing or blank one is skipped.

    Keyword Args:
        prompt (Callable): Turns an item, or a row as a dict, into the message. A DataFrame
            needs it.
        json_mode (object): A schema, a type, or True for the agent's `structured_outputs()`.
        concurrency (int): Rows in flight, over all workers. The default is 8.
        max_usd (float): A cap on the whole batch, rows in the checkpoint included.
        checkpoint (str | Path): A SQLite path or a `postgresql://` URL. The same call then resumes.
        on_change (str): What to do with a checkpoint's rows if the agent has changed since:
            "redo" or "keep". Without it, such a change is a `HistoryError`.
        executor (Executor): Runs the rows elsewhere: a process pool, or Dask's executor.
        workers (int): How many tasks `executor` runs at once. The default is a standard pool's own
            size, or else this machine's number of cores.
        progress (bool): Show a bar with rows, failures and dollars. The default is True.
    """
    from stepframe.batch._batch import Batch
    from stepframe.batch._waiting import wait_blocking

    batch = Batch.of(make_agent, inputs, arguments)
    wait_blocking(batch.run(), batch.interrupt)
    return batch.results()


async def arun_batch(
    make_agent: Callable[[], Agent], inputs: Iterable[Any], **arguments: Unpack[BatchArguments]
) -> pd.DataFrame:
    """`run_batch` for `await`. Cancelling it is like Ctrl-C: the rows in flight finish first."""
    from stepframe.batch._batch import Batch
    from stepframe.batch._waiting import wait_async

    batch = Batch.of(make_agent, inputs, arguments)
    await wait_async(batch.run(), batch.interrupt)
    return batch.results()
