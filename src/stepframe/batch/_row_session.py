"""A row's own conversation in the checkpoint, from which it carries on without repeating a tool.

Rules:
- Nothing is written until the row's first call is about to start.
- The session is the only record of what the row had spent by its last write.
- The final answer is not written here. It goes in the checkpoint, which then drops the session.
"""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache

from stepframe._agent import Agent
from stepframe._loop.turn import Turn
from stepframe._storage import store as stores
from stepframe._storage.session import Session
from stepframe._storage.store import Store
from stepframe._turns import conversation_of
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json
from stepframe._types.logs import log
from stepframe._types.usage import Ledger
from stepframe.batch._first_request import FirstRequest, RequestDigest
from stepframe.batch._rate_limit import NotStarted, RateLimiter

NOTE = "run_batch"


class Unreachable(HistoryError):
    """This worker cannot read the checkpoint, so its other rows would fail too."""


def noted(notes: Json) -> tuple[Ledger, RequestDigest]:
    """What a stored row has spent, and the digest of its first request."""
    return Ledger.from_state(notes[NOTE]["usage"]), RequestDigest.from_state(notes[NOTE]["request"])


@cache
def _warn_once(db: str) -> None:
    log().warning(
        "This worker does not have the checkpoint %s, so a row that fails here will run its tools "
        "again. On a cluster, use a postgresql:// checkpoint.",
        db,
    )


class RowSession:
    def __init__(
        self, db: str, name: str, agent: Agent, ledger: Ledger, first: FirstRequest
    ) -> None:
        self.name = name
        self.spent: float | None = None  # by the stored conversation, if there is one
        self._db, self._ledger, self._first = db, ledger, first
        self._conversation = conversation_of(agent)
        self._session: Session | None = None
        self._is_attached = self._is_claim_next = False
        self._lock = threading.RLock()  # parallel sub-agents write from their own threads

    async def take_up(self, is_expected: bool, pace: RateLimiter) -> bool:
        """Restore the stored conversation, if there is one. A dead worker's hold is waited out."""
        deadline = time.monotonic() + stores.LEASE * 1.25
        while store := await asyncio.to_thread(self._find):
            try:
                await asyncio.to_thread(store.hold)
            except HistoryError as error:
                if time.monotonic() > deadline:
                    raise HistoryError(f"Another batch may be running this row. {error}") from None
                if pace.closed:
                    raise NotStarted from None
                await asyncio.sleep(stores.LEASE / 24)
                is_expected = True
            else:
                await asyncio.to_thread(self._restore, store)
                return True
        if is_expected:
            raise HistoryError(
                "This row has run a tool, and its conversation is not in the checkpoint as this "
                "worker sees it. If another batch has finished the row, call again. On a cluster, "
                "use a checkpoint that every worker can reach."
            )
        return False

    def _is_here(self) -> bool:
        return "://" in self._db or os.path.exists(self._db)

    def _find(self) -> Store | None:
        try:
            store = Store(self._db, self.name)
            return store if self._is_here() and store.read() else None
        except (HistoryError, ImportError) as error:
            raise Unreachable(f"A worker cannot read the checkpoint. {error}") from None

    def _restore(self, store: Store) -> None:
        state = self._conversation.state
        if any(row.role != "system" for row in state.history.rows):
            self._conversation.session = None  # the agent's own session must not be overwritten
        self._session = Session(store, state)
        total, self._first.digest = noted(state.history.notes)
        self._ledger.usage, self._ledger.spent = total.usage, total.spent
        self.spent = total.spent

    def expect_claim(self, turn: Turn) -> None:
        """The reply has calls. The write that claims them will store the reply too."""
        self.attach(turn)
        self._is_claim_next = True

    def attach(self, turn: Turn) -> None:
        """From now on, save this turn here as well as in any session of the agent's own.

        Saving takes a thread, so a row is spared that until it has a call.
        """
        if self._is_attached:
            return
        self._is_attached = True
        own: Callable[..., set[str]] | None = turn.store

        def save(claims: Sequence[str] = ()) -> set[str]:
            refused = own(claims) if own else set()
            can_wait, self._is_claim_next = self._is_claim_next, False
            if claims or (self._session and not can_wait):
                self._write()
            return refused

        turn.store = save

    def _write(self) -> None:
        """It needs no claims, since the revision alone keeps two workers from both going on."""
        state = self._conversation.state
        with self._lock:
            if self._session is None:
                if not self._is_here():
                    return _warn_once(self._db)
                store = Store(self._db, self.name)
                store.hold()  # this fails if a worker that was thought dead has got there first
                self._session = Session(store, state)
            usage = self._ledger.state()
            state.history.notes[NOTE] = {"usage": usage, "request": list(self._first.digest or ())}
            self._session.write()
            self.spent = usage["spent"]

    async def close(self, is_answered: bool) -> None:
        if self._session:
            await asyncio.to_thread(self._close, self._session, is_answered)

    def _close(self, session: Session, is_answered: bool) -> None:
        history = self._conversation.state.history
        try:
            if not is_answered:
                if not history.unfinished:  # it was cut off or refused, and must be asked again
                    history.update(history.rows[-1], status="error")
                    history.ended = False
                self._write()
        except HistoryError as error:  # what was written before is still true
            log().warning("The end of a row's conversation was not stored. %s", error)
        finally:
            session.store.release()
