"""Who may change a conversation: one turn at a time, or an edit from outside."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from stepframe._history.history import History
from stepframe._loop.effects import Block, Steps
from stepframe._loop.state import State
from stepframe._loop.turn import Settings, Turn
from stepframe._runtime.drivers import BUSY, Driver
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json
from stepframe._types.logs import log

if TYPE_CHECKING:
    from stepframe._storage.session import Session

D = TypeVar("D", bound=Driver)
Plan = Callable[[], tuple[Turn, Steps[list[Json]]]]


class Conversation:
    session: Session | None = None

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings, self.state = settings, state
        self._driver: Driver | None = None
        self._lock = threading.RLock()
        self._pid = os.getpid()  # of the process that last used it

    @property
    def history(self) -> History:
        return self.state.history.checked()

    def keep_in(self, session: Session) -> None:
        self.session = session
        weakref.finalize(self, _close_at_exit, weakref.ref(self))

    def start(self, driver: type[D], plan: Plan) -> D:
        """`plan` checks the turn against the state, once no other turn can change that."""
        with self._lock:
            self._pid = os.getpid()
            # The new turn inherits the last one's hold, as the store would block an event loop.
            self._close_turn(release=False)
            try:
                turn, steps = plan()
            except BaseException:
                if self.session:
                    self.session.release()
                raise
            if session := self.session:
                turn.store, turn.session = session.write, session.store.session
                started = driver(self._holding(session, steps), session.release)
            else:
                started = driver(steps)
            self._driver = started
            return started

    def _holding(self, session: Session, steps: Steps[list[Json]]) -> Steps[list[Json]]:
        """A method, so that the turn keeps the conversation alive if the agent is dropped."""
        yield Block(session.store.hold)
        return (yield from steps)

    @contextmanager
    def editing(self, close_turn: bool = False, inside_turn: bool = False) -> Iterator[None]:
        """A change from outside the loop. With a store, it is stored before this returns.

        `inside_turn` allows it from a tool or a hook.
        """
        with self._lock:
            if close_turn:
                self._close_turn()
            driver, session = self._driver, self.session
            in_turn = driver is not None and driver.begun and not driver.closed
            if in_turn and driver and driver.lock.locked():
                if not inside_turn:
                    raise HistoryError(BUSY)
                yield  # the turn stores it
                return
            if session and not in_turn:
                session.store.hold()
            try:
                yield
            finally:
                if session:
                    session.write() if in_turn else session.release()

    def store_edits(self) -> None:
        self._pid = os.getpid()
        is_idle = self._driver is None or self._driver.closed
        if self.session and self.state.history.edited and is_idle:
            with self.editing():
                pass

    def close(self) -> None:
        self._close_turn()
        if self.session and self.history.edited:
            self.store_edits()

    def _close_turn(self, release: bool = True) -> None:
        """Close a turn that waits for its consumer. One that is working is an error."""
        if self._driver:
            self._driver.interrupt(release)
            self._driver = None

    def __del__(self) -> None:
        """An edit in place gives no signal, so the last one is stored when the agent goes."""
        if self.session:
            if view := self.state.history.view:
                view.revive(self.state.history)
            self.session.outside_transactions(self._close_quietly)

    def _close_quietly(self) -> None:
        if self._pid != os.getpid():
            return  # a forked child's unused copy; storing its edits would make the parent stale
        try:
            self.close()
        except Exception:
            log().exception("The last edits were not stored")


def _close_at_exit(reference: Callable[[], Conversation | None]) -> None:
    """While the interpreter is still whole; `__del__` would come too late, or never."""
    if conversation := reference():
        conversation._close_quietly()
        conversation.session = None
