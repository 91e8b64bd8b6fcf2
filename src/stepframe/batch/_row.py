"""Running one row, here or on a worker."""

from __future__ import annotations

import asyncio
import inspect
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from stepframe._agent import Agent
from stepframe._content.values import to_jsonable
from stepframe._loop.endings import WHERE_TEXT_IS
from stepframe._loop.request import LONGEST_HINT
from stepframe._loop.turn import PACER, WATCHER, Turn
from stepframe._models.prepare import Draft
from stepframe._models.reply import Reply
from stepframe._turns import conversation_of
from stepframe._types.errors import (
    AuthError,
    LimitExceeded,
    ModelError,
    OutputError,
    RateLimitError,
    UnknownPrice,
)
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe._types.results import Result
from stepframe._types.usage import PAYERS, Ledger, add_usd
from stepframe.batch._first_request import FirstRequest, RequestDigest
from stepframe.batch._rate_limit import NotStarted, RateLimiter, RowLimiter
from stepframe.batch._row_session import RowSession, Unreachable
from stepframe.batch._waiting import in_thread

STOPPED = "The batch stopped before this row was done."


class RowPlan(NamedTuple):
    """How one row is run. `_batch.py` describes it."""

    make_agent: Callable[[], Agent]
    salt: str = ""
    keep: Callable[[Result[Any], Agent], Any] | None = None
    repeat: int = 0
    item: str | None = None


class BatchRow(NamedTuple):
    at: int
    message: Any
    plan: RowPlan
    key: str  # in the checkpoint
    digest: str  # of the message
    twin: int  # how many earlier inputs have the same message
    size: int = 0  # its class, if there is a budget
    conversation: str = ""  # the name of its session in the checkpoint
    paid: float | None = None  # what that session had spent, if the caller found one


# For a recording: the batch's id, the row that is running, and the replies that the row has had.
RUNNING: ContextVar[tuple[bytes, BatchRow, set[str]] | None] = ContextVar(
    "stepframe_row", default=None
)


@dataclass(slots=True)
class Outcome:
    status: Literal["ok", "error", "paused", "skipped"]
    error: str | None = None
    text: str | None = None
    output: Any = None  # as JSON values
    usd: float | None = 0.0
    spent: float = 0.0  # the part whose price is known
    kept: Any = None  # what the plan's `keep` gave
    item: str | None = None  # the plan's
    work: Json | None = None  # what the agent used, with replayed replies as they were recorded
    fatal: BaseException | None = None  # it would fail every other row too
    request: RequestDigest | None = None
    conversation: str | None = None  # if one is stored; `usd` then includes its earlier tries
    spent_in_conversation: float = 0.0


def failed(error: BaseException) -> Outcome:
    log().debug("A row of the batch failed", exc_info=error)
    return Outcome("error", f"{type(error).__name__}: {error}")


def new_agent(make_agent: Callable[[], Agent]) -> Agent:
    if not callable(make_agent):
        raise TypeError("make_agent must build a new agent, as in lambda: Agent(...).")
    agent = make_agent()
    if not isinstance(agent, Agent):
        raise TypeError(f"make_agent must return an Agent, not a {type(agent).__name__}.")
    if conversation_of(agent).state.ledger.above:
        raise ValueError(
            "make_agent returned an agent that has already had a row. It must build a new "
            "one on each call, as in lambda: Agent(...)."
        )
    return agent


class RowWatcher:
    """Joins the row's turn to the checkpoint, and notices spending that the cap cannot see."""

    def __init__(self, first: FirstRequest | None, session: RowSession | None, capped: bool):
        self.unpriced: UnknownPrice | None = None
        self._first, self._session, self._capped = first, session, capped

    def began(self, turn: Turn) -> None:
        if self._first and self._session:
            self._first.began(turn)
            if turn is self._first.turn and self._session.spent is not None:
                self._session.attach(turn)

    def asking(self, turn: Turn, draft: Draft, aside: bool) -> Callable[[Reply], None] | None:
        if self.unpriced:
            raise self.unpriced
        if not (self._first and (session := self._session)):
            return None
        keep = self._first.asking(turn, draft, aside)
        if aside or turn is not self._first.turn:
            return keep
        return lambda reply: session.expect_claim(turn) if reply.calls else None

    def failed(self, error: BaseException) -> None:
        if self._capped and isinstance(error, UnknownPrice):
            self.unpriced = error


@dataclass
class RowRunner:
    """All that a worker needs besides the rows."""

    json_mode: Any
    max_usd: float | None
    checkpoint: str | None
    is_remote: bool  # an executor may run a row again without telling the caller
    batch: bytes = field(default_factory=lambda: os.urandom(8))

    async def run(self, row: BatchRow, pace: RateLimiter, agent: Agent | None = None) -> Outcome:
        """Never raises. It needs a task of its own, since it sets the context's pacer."""
        # The cap makes an unknown price an error, and ends a row that would never stop.
        ledger, ready = Ledger(*PAYERS.get(), max_usd=self.max_usd), None
        first, session, is_answered = None, None, False
        PAYERS.set((ledger,))
        WATCHER.set(None)
        PACER.set(RowLimiter(pace))
        RUNNING.set((self.batch, row, set()))
        began = time.perf_counter()
        try:
            ready = new_agent(row.plan.make_agent) if agent is None else agent
            conversation_of(ready).state.ledger.above.add(ledger)
            if self.checkpoint:
                first = FirstRequest(row.message)
                session = RowSession(self.checkpoint, row.conversation, ready, ledger, first)
                is_stored = row.paid is not None
                if (is_stored or self.is_remote) and await session.take_up(is_stored, pace):
                    row = row._replace(message=None)
            WATCHER.set(RowWatcher(first, session, self.max_usd is not None))
            outcome = await self._answer(ready, row, ledger, began, first)
            is_answered = outcome.status != "paused"
        except (NotStarted, asyncio.CancelledError):
            outcome = Outcome("skipped", STOPPED)
        except BaseException as error:  # sys.exit() in a tool must not end the event loop
            outcome = failed(error)
            if isinstance(error, OutputError) and self.json_mode in (False, None):
                outcome.text = error.text
            elif isinstance(error, OutputError):  # it was paid for, and has no column to go in
                outcome.error = f"{outcome.error}".replace(
                    WHERE_TEXT_IS, f"The model wrote: {error.text}"
                )
            elif isinstance(error, LimitExceeded) and 0 < (self.max_usd or 0) <= ledger.spent:
                outcome.error = f"This row alone used up the batch's max_usd={self.max_usd}."
            if ready is None or _fails_every_row(error, pace):
                outcome.fatal, pace.closed = error, True
        outcome.work = outcome.work or _work(ready, ledger, began)
        outcome.usd = add_usd(outcome.usd, ledger.usage["usd"])
        if first and session:
            await session.close(is_answered)
            outcome.request = first.digest
            if session.spent is not None:
                outcome.conversation, outcome.spent_in_conversation = session.name, session.spent
        outcome.spent += ledger.spent
        return outcome

    async def _answer(
        self, agent: Agent, row: BatchRow, ledger: Ledger, began: float, first: FirstRequest | None
    ) -> Outcome:
        result = await agent.arun(row.message, json_mode=self.json_mode)
        if result.reason == "paused":
            return Outcome("paused", f"The call to {agent.pending[0].name} waits for a decision.")
        if first:
            first.answered(result.text)
        output = result.output
        if (
            (wanted := conversation_of(agent).state.turn_settings.output)
            and wanted.type
            and result.reason == "stop"
        ):
            output = wanted.type.dump(output)
        outcome, work = Outcome("ok", None, result.text, output), _work(agent, ledger, began)
        if row.plan.keep:
            PAYERS.set((judges := Ledger(*ledger.above, max_usd=self.max_usd),))
            conversation_of(agent).state.ledger.above ^= {ledger, judges}  # it may be asked more
            try:
                outcome.kept = await _kept(row.plan.keep, result, agent)
            except Exception as error:
                outcome = replace(failed(error), fatal=error)
            outcome.usd, outcome.spent = judges.usage["usd"], judges.spent
        outcome.work, outcome.item = work, row.plan.item
        return outcome


def _work(agent: Agent | None, ledger: Ledger, began: float) -> Json:
    rows = [] if agent is None else conversation_of(agent).state.history.rows
    return {
        "usd": add_usd(ledger.usage["usd"], ledger.replayed_usd),
        "prompt_tokens": ledger.usage["prompt_tokens"],
        "completion_tokens": ledger.usage["completion_tokens"],
        "seconds": time.perf_counter() - began + ledger.replayed_seconds,
        "calls": sum(row.role == "tool" and row.model is not None for row in rows),
    }


async def _kept(keep: Callable[..., Any], result: Result[Any], agent: Agent) -> Any:
    """A plain function may block, as a judge's `run` does, so it gets a thread."""
    if inspect.iscoroutinefunction(keep):
        value = keep(result, agent)
    else:
        value = await in_thread(keep, result, agent)
    return to_jsonable(await value if inspect.isawaitable(value) else value)


def _fails_every_row(error: BaseException, pace: RateLimiter) -> bool:
    if isinstance(error, RateLimitError):
        return pace.is_hopeless or not error.retryable or (error.retry_after or 0) > LONGEST_HINT
    if isinstance(error, ModelError):
        is_misset = not error.sent and not pace.passes  # later, it is this row's own message
        return isinstance(error, AuthError) or error.status in (402, 404) or is_misset
    return isinstance(error, UnknownPrice | Unreachable) or not isinstance(error, Exception)
