"""Starting rows and taking in their outcomes. Budget, checkpoint and progress stay here.

`run_batch` gives every row the same agent. A caller that needs more builds a `Batch` itself:

    batch = Batch(inputs, arguments, plan_of, copies=6)
    wait_blocking(batch.run(), batch.interrupt)  # or: await wait_async(...)
    frame, kept = batch.results(), batch.kept

Each input then becomes `copies` rows, one after another, with the input's label in the index.
`plan_of(item, copy)` gives the `RowPlan` of each. It may be called more than once for a row, and
is called with `None` if there are no inputs.

- `make_agent` builds the row's agent. Give the same object for all rows of one kind, since the
  checkpoint and the budget learn about each one once.
- `salt` is text that joins the row's key in the checkpoint.
- `keep(result, agent)` may be async. It runs where the row ran, once the row is `ok`. Its JSON
  value goes in `batch.kept`, by row, and in the checkpoint; any other row has `None`. An exception
  in it stops the batch, and `results()` raises it. What its own agents spend counts in the budget.
- `item` is a digest of what `keep` knows besides the message. A stored answer goes to the row with
  the same one, and for any other row it is a change.
- `repeat` numbers the rows that are meant to get different replies to the same request.

`batch.work` has the tokens, cost, time and calls of each row that ran.

With an executor a plan is pickled, so build `keep` with `functools.partial`.
"""

from __future__ import annotations

import asyncio
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from typing import Any

import pandas as pd

from stepframe._agent import Agent
from stepframe._content.rendering import user_content
from stepframe._turns import conversation_of, output_of
from stepframe._types.errors import StepframeError
from stepframe.batch._arguments import BatchArguments, checked_arguments
from stepframe.batch._budget import Budget, size_class
from stepframe.batch._checkpoint import Checkpoint, agent_key, conversation_name, row_key
from stepframe.batch._executor import submit
from stepframe.batch._first_request import digest
from stepframe.batch._inputs import Inputs
from stepframe.batch._rate_limit import RateLimiter
from stepframe.batch._results import ResultTable
from stepframe.batch._resume import Resume
from stepframe.batch._row import STOPPED, BatchRow, Outcome, RowPlan, RowRunner, failed, new_agent

with warnings.catch_warnings():  # a notebook without ipywidgets gets the text bar, which is fine
    warnings.simplefilter("ignore")
    from tqdm.auto import tqdm

BLANK = "The input is missing or blank."
SAME_FAILURES = 25  # with no success among them, they are not the fault of their rows


class Batch:
    def __init__(
        self,
        inputs: Any,
        arguments: BatchArguments,
        plan_of: Callable[[Any, int], RowPlan],
        copies: int = 1,
    ) -> None:
        given = checked_arguments(arguments)
        self._inputs, self._plan_of, self._copies = Inputs(inputs, given["prompt"]), plan_of, copies
        self._executor = executor = given["executor"]
        self._concurrency = self._lanes = given["concurrency"]
        if executor is not None:
            self._lanes = given["workers"] or getattr(executor, "_max_workers", os.cpu_count() or 1)
        self._budget = Budget(given["max_usd"])
        make_agent = plan_of(next(iter(self._inputs), (0, None))[1], 0).make_agent
        agent = new_agent(make_agent)
        self._first = make_agent  # so that its id stays unique
        self._unused = {id(make_agent): agent}  # built to be looked at; a row can still have it
        index = self._inputs.index if copies == 1 else self._inputs.index.repeat(copies)
        self._table = ResultTable(index, output_of(agent, given["json_mode"]))
        self.kept: list[Any] = [None] * len(index)
        self.work: list[Any] = [None] * len(index)
        self._messages: Counter[str] = Counter()  # by digest
        self._twins: dict[int, int] = {}  # by the input's position
        db = given["checkpoint"]
        self._checkpoint = None if db is None else Checkpoint(db, agent)
        place = self._checkpoint.place if self._checkpoint else None
        self._runner = RowRunner(given["json_mode"], given["max_usd"], place, executor is not None)
        self._on_change = given["on_change"]
        self._limit = conversation_of(agent).settings.max_result_chars
        self._unfinished: dict[tuple[int, str], tuple[str, float]] = {}  # a session and its spend
        self._kinds: dict[int, tuple[object, str]] = {}  # holding make_agent keeps its id unique
        self._pace, self._shows_progress = RateLimiter(), given["progress"]
        self._bar: Any = None
        self._flying: dict[asyncio.Task[list[Outcome]], list[BatchRow]] = {}
        self._landed: asyncio.Queue[asyncio.Task[list[Outcome]]] = asyncio.Queue()
        self._error: BaseException | None = None
        self._alike: list[str | None] | None = []  # the errors so far, until two rows differ

    @classmethod
    def of(cls, make_agent: Callable[[], Agent], inputs: Any, arguments: BatchArguments) -> Batch:
        plan = RowPlan(make_agent)
        return cls(inputs, arguments, lambda item, copy: plan)

    async def run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                if self._checkpoint:
                    stack.push_async_callback(self._checkpoint.close)
                    await self._resume(self._checkpoint)
                rows, left = len(self.kept), self._table.status.count(None)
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
            notice = "The rows in flight are finishing. Interrupt again to abandon them."
            tqdm.write(notice, sys.stderr)
        self._stop(signal)

    def results(self) -> pd.DataFrame:
        if self._error is not None:
            vars(self._error)["results"] = self._table.frame(STOPPED)
            raise self._error
        cap = f"max_usd={self._budget.max_usd}"
        frame = self._table.frame(f"The batch reached {cap} before this row could start.")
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
        resume = Resume(found, self._runner.json_mode, self._on_change)
        async for job, stored in resume.pairs(self._jobs(), self._concurrency):
            for earlier in stored.tries:
                self._charge(job.at, earlier.usd, earlier.spent)
                self._budget.learn(job, earlier)
            if stored.conversation:
                self._unfinished[job.at, job.key] = stored.conversation, stored.tries[-1].spent
            elif stored.answer:
                self._record(job.at, stored.answer)
                self._budget.learn(job, stored.answer)
                self._alike = None
        await asyncio.to_thread(checkpoint.drop, resume.outdated)

    def _jobs(self) -> Iterator[BatchRow]:
        """The rows that are still open. Those with no message are settled on the way."""
        for position, item in self._inputs:
            rows = range(position * self._copies, (position + 1) * self._copies)
            if not (rows_open := [at for at in rows if self._table.status[at] is None]):
                continue
            try:
                message = self._inputs.message(item)
                content = user_content(message) if self._checkpoint and message is not None else ""
                settled = Outcome("skipped", BLANK) if message is None else None
                said = digest(message)
                is_sized = self._budget.max_usd is not None and message is not None
                size = size_class(message, self._limit) if is_sized else 0
                if position not in self._twins:
                    self._twins[position] = self._messages[said]
                    self._messages[said] += 1
            except Exception as error:
                settled = failed(error)
            for at in rows_open:
                if self._error is not None:
                    return
                if settled:
                    self._record(at, settled)
                    continue
                plan = self._plan_of(item, at - rows.start)
                key = row_key(self._kind(plan), content, plan.salt) if self._checkpoint else ""
                yield BatchRow(at, message, plan, key, said, self._twins[position], size)

    def _kind(self, plan: RowPlan) -> str:
        if (kind := id(plan.make_agent)) not in self._kinds:
            if kind not in self._unused:
                self._unused[kind] = new_agent(plan.make_agent)
            self._kinds[kind] = (
                plan.make_agent,
                agent_key(self._unused[kind], self._runner.json_mode),
            )
        return self._kinds[kind][1]

    async def _run_rows(self, slice_size: int) -> None:
        jobs, flying = self._jobs(), 0
        job = next(jobs, None)
        while True:
            while len(self._flying) < self._lanes:
                chosen: list[BatchRow] = []
                while job and len(chosen) < slice_size and self._admits(flying):
                    chosen.append(self._with_conversation(job))
                    self._budget.start(job)
                    job, flying = next(jobs, None), flying + 1
                if not chosen:
                    break
                task = asyncio.create_task(self._work(chosen))
                task.add_done_callback(self._landed.put_nowait)
                self._flying[task] = chosen
            if not self._flying:
                break
            flying -= await self._take_in()
        if job and self._alike and len(self._alike) >= SAME_FAILURES:
            raise StepframeError(
                f"The first {len(self._alike)} rows all failed in the same way, so the rest "
                f"were not tried. If the fault is in those rows, leave them out. {self._alike[0]}"
            )

    def _with_conversation(self, job: BatchRow) -> BatchRow:
        if self._checkpoint is None:
            return job
        name, paid = self._unfinished.pop((job.at, job.key), None) or (None, None)
        return job._replace(conversation=name or conversation_name(job.key), paid=paid)

    def _admits(self, flying: int) -> bool:
        is_sound = self._error is None and len(self._alike or ()) < SAME_FAILURES
        return is_sound and flying < self._concurrency and self._budget.admits()

    async def _work(self, rows: list[BatchRow]) -> list[Outcome]:
        if self._executor is not None:
            return await submit(self._executor, self._runner, rows)
        agent = self._unused.pop(id(rows[0].plan.make_agent), None)
        return [await self._runner.run(rows[0], self._pace, agent)]

    async def _take_in(self) -> int:
        """Record and store all that has landed. No row takes their place until they are stored."""
        tasks = [await self._landed.get()]
        tasks += [self._landed.get_nowait() for _ in range(self._landed.qsize())]
        done: list[tuple[str, Outcome]] = []
        for task in tasks:
            jobs = self._flying.pop(task)
            outcomes = [Outcome("skipped", STOPPED)] * len(jobs) if task.cancelled() else None
            for job, outcome in zip(jobs, outcomes or task.result(), strict=True):
                if outcome.conversation and job.paid:  # the outcome includes it
                    self._charge(job.at, -job.paid, -job.paid)
                self._record(job.at, outcome)
                self._budget.land(job)
                self._budget.learn(job, outcome)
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
        self.kept[at], self.work[at] = outcome.kept, outcome.work
        self._budget.spent += outcome.spent
        if self._bar is not None:
            self._bar.set_postfix_str(self._summary(), refresh=False)
            self._bar.update()

    def _charge(self, at: int, usd: float | None, spent: float) -> None:
        self._table.charge(at, usd)
        self._budget.spent += spent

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
