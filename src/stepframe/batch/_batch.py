"""Starting rows and taking in their outcomes. Budget, checkpoint and progress stay here."""

from __future__ import annotations

import asyncio
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

import pandas as pd

from stepframe._agent import Agent, output_of
from stepframe._settings import checked_number
from stepframe._types.errors import StepframeError
from stepframe.batch._budget import Budget
from stepframe.batch._checkpoint import Checkpoint
from stepframe.batch._executor import submit
from stepframe.batch._inputs import Inputs
from stepframe.batch._rate_limit import RateLimiter
from stepframe.batch._results import ResultTable
from stepframe.batch._row import STOPPED, Outcome, RowRunner, failed

with warnings.catch_warnings():  # a notebook without ipywidgets gets the text bar, which is fine
    warnings.simplefilter("ignore")
    from tqdm.auto import tqdm

SAME_FAILURES = 25  # with no success among them, they are not the fault of their rows


class BatchRow(NamedTuple):
    at: int
    message: Any
    key: str  # in the checkpoint


class Batch:
    def __init__(
        self,
        make_agent: Any,
        inputs: Any,
        prompt: Any,
        json_mode: Any,
        concurrency: int,
        max_usd: float | None,
        checkpoint: Any,
        executor: Executor | None,
        workers: int | None,
        progress: bool,
    ) -> None:
        if not callable(make_agent):
            raise TypeError("make_agent must build a new agent, as in lambda: Agent(...).")
        if not isinstance(executor, Executor | None):
            raise TypeError("executor must be an Executor, such as Dask's client.get_executor().")
        if checked_number("workers", workers, 1, none=True) and executor is None:
            raise ValueError("workers is the size of an executor. Without one, set concurrency.")
        self._inputs, self._executor = Inputs(inputs, prompt), executor
        self._concurrency = self._lanes = checked_number("concurrency", concurrency, 1)
        if executor is not None:
            self._lanes = workers or getattr(executor, "_max_workers", os.cpu_count() or 1)
        self._budget = Budget(checked_number("max_usd", max_usd, 0, whole=False, none=True))
        self._runner = RowRunner(make_agent, json_mode, max_usd)
        agent = self._runner.agent()
        output = output_of(agent, json_mode)
        self._first_agent: Agent | None = agent
        self._table = ResultTable(self._inputs.index, output)
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, agent, output)
        self._pace, self._shows_progress = RateLimiter(), progress
        self._bar: Any = None
        self._flying: dict[asyncio.Task[list[Outcome]], list[BatchRow]] = {}
        self._landed: asyncio.Queue[asyncio.Task[list[Outcome]]] = asyncio.Queue()
        self._error: BaseException | None = None
        self._alike: list[str | None] | None = []  # the errors so far, until two rows differ

    async def run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                if self._checkpoint:
                    stack.push_async_callback(self._checkpoint.close)
                    await self._resume(self._checkpoint)
                rows, left = len(self._inputs.index), self._table.status.count(None)
                if self._shows_progress:
                    shown: Any = {"unit": "row", "postfix": self._summary(), "miniters": 1}
                    self._bar = stack.enter_context(tqdm(total=rows, initial=rows - left, **shown))
                await self._run_rows(slice_size=-(-min(self._concurrency, left) // self._lanes))
        except BaseException as error:
            self._stop(error)

    def interrupt(self, signal: BaseException) -> None:
        if self._error is not None:
            for task in self._flying:
                task.cancel()
        elif self._flying and self._shows_progress:
            tqdm.write("Finishing the rows in flight. Interrupt again to abandon them.", sys.stderr)
        self._stop(signal)

    def results(self) -> pd.DataFrame:
        if self._error is not None:
            vars(self._error)["results"] = self._table.frame(STOPPED)
            raise self._error
        cap = f"max_usd={self._budget.max_usd}"
        frame = self._table.frame(f"Not reached within {cap}.")
        if left := self._table.status.count(None):
            advice = " Raise it and call again to carry on." if self._checkpoint else ""
            notice = UserWarning(
                f"{left:,} of {len(frame):,} rows were skipped: the batch has spent "
                f"${self._budget.spent:.6g} of {cap}.{advice}"
            )
            vars(notice)["results"] = frame  # in case warnings are errors
            warnings.warn(notice, stacklevel=3)
        return frame

    def _stop(self, error: BaseException) -> None:
        self._error, self._pace.closed = self._error or error, True

    async def _resume(self, checkpoint: Checkpoint) -> None:
        """All of it comes first, so that the budget knows what was spent on later rows."""
        if not (found := await checkpoint.open()):
            return
        for job in self._jobs():
            earlier = found.get(job.key)
            while earlier and self._table.status[job.at] is None:  # equal rows get an answer each
                if (outcome := earlier.pop(0)).status == "ok":
                    self._record(job.at, outcome)
                    self._alike = None
                else:
                    self._budget.add(outcome)
                    self._table.charge(job.at, outcome.usd)
            await asyncio.sleep(0)

    def _jobs(self) -> Iterator[BatchRow]:
        """The rows that are still open. Those with no message are settled on the way."""
        for at, item in self._inputs:
            if self._error is not None:
                return
            if self._table.status[at] is not None:
                continue
            try:
                if (message := self._inputs.message(item)) is None:
                    self._record(at, Outcome("skipped", "The input is missing or blank."))
                    continue
                key = self._checkpoint.key(message) if self._checkpoint else ""
            except Exception as error:
                self._record(at, failed(error))
            else:
                yield BatchRow(at, message, key)

    async def _run_rows(self, slice_size: int) -> None:
        jobs, flying = self._jobs(), 0
        job = next(jobs, None)
        while True:
            while len(self._flying) < self._lanes:
                chosen: list[BatchRow] = []
                while job and len(chosen) < slice_size and self._admits(flying):
                    chosen.append(job)
                    job, flying = next(jobs, None), flying + 1
                if not chosen:
                    break
                task = asyncio.create_task(self._work([one.message for one in chosen]))
                task.add_done_callback(self._landed.put_nowait)
                self._flying[task] = chosen
            if not self._flying:
                break
            flying -= await self._take_in()
        if job and self._alike and len(self._alike) >= SAME_FAILURES:
            raise StepframeError(
                f"The first {len(self._alike)} rows all failed in the same way, so the rest "
                f"were not tried. If only they are at fault, drop them. {self._alike[0]}"
            )

    def _admits(self, flying: int) -> bool:
        is_sound = self._error is None and len(self._alike or ()) < SAME_FAILURES
        return is_sound and flying < self._concurrency and self._budget.admits(flying)

    async def _work(self, messages: list[Any]) -> list[Outcome]:
        if self._executor is not None:
            return await submit(self._executor, self._runner, messages)
        agent, self._first_agent = self._first_agent, None
        return [await self._runner.run(messages[0], self._pace, agent)]

    async def _take_in(self) -> int:
        """Record and store all that has landed. No row takes their place until they are stored."""
        tasks = [await self._landed.get()]
        tasks += [self._landed.get_nowait() for _ in range(self._landed.qsize())]
        done: list[tuple[str, Outcome]] = []
        for task in tasks:
            jobs = self._flying.pop(task)
            outcomes = [Outcome("skipped", STOPPED)] * len(jobs) if task.cancelled() else None
            for job, outcome in zip(jobs, outcomes or task.result(), strict=True):
                self._record(job.at, outcome)
                self._watch(outcome)
                done.append((job.key, outcome))
        try:
            if self._checkpoint:
                await self._checkpoint.add(done)
        except Exception as error:  # the rows in flight still belong in `results`
            self._stop(error)
        return len(done)

    def _record(self, at: int, outcome: Outcome) -> None:
        self._table.add(at, outcome)
        self._budget.add(outcome)
        if self._bar is not None:
            self._bar.set_postfix_str(self._summary(), refresh=False)
            self._bar.update()

    def _summary(self) -> str:
        cost = f"${self._budget.spent:,.4f}" if self._table.is_priced else "price unknown"
        return f"{self._table.failures} failed, {cost}"

    def _watch(self, outcome: Outcome) -> None:
        """Look out for a fault that would fail every row."""
        if outcome.fatal is not None:
            self._stop(outcome.fatal)
        elif self._alike is not None:
            self._alike.append(outcome.error)
            if outcome.status != "error" or outcome.error != self._alike[0]:
                self._alike = None
