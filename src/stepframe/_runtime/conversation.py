"""Who may change a conversation: one turn at a time, or an edit from outside."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from stepframe._history.history import ANY_SIZE, MEDIUM, SMALL, History
from stepframe._loop.effects import Block, Steps
from stepframe._loop.state import State
from stepframe._loop.turn import Settings, Turn
from stepframe._runtime.drivers import BUSY, Driver
from stepframe._runtime.hold import Hold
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
        """With the user's edits. Those inside large values wait until the turn is over."""
        return self.state.history.checked(SMALL if self._in_turn else ANY_SIZE)

    @property
    def _in_turn(self) -> bool:
        driver = self._driver
        return driver is not None and driver.begun and not driver.closed

    def keep_in(self, session: Session) -> None:
        self.session = session
        weakref.finalize(self, _close_at_exit, weakref.ref(self))

    def start(self, driver: type[D], plan: Plan) -> D:
        """`plan` checks the turn against the state, once no other turn can change that."""
        with self._lock:
            self._pid = os.getpid()
            if self._driver:
                self._driver.interrupt()
            # The new turn inherits the last one's hold, as the store would block an event loop.
            hold = Hold(self.session) if self.session else None
            try:
                turn, steps = plan()
                if self.session and hold:
                    turn.store, turn.session = self.session.write, self.session.store.session
                    steps = self._holding(hold, steps)
                started = self._driver = driver(steps, hold)
            except BaseException:
                if hold:
                    hold.release(quietly=True)
                raise
            return started

    def _holding(self, hold: Hold, steps: Steps[list[Json]]) -> Steps[list[Json]]:
        """A method, so that the turn keeps the conversation alive if the agent is dropped."""
        yield Block(hold.take)
        return (yield from steps)

    def edit(self, change: Callable[[], object], inside_turn: bool = False) -> None:
        """Make a change from outside the loop. With a store, it is stored before this returns.

        `inside_turn` allows it from a tool or a hook. This is no context manager, since Ctrl-C
        could leave one suspended with its lock held.
        """
        with self._lock:
            is_working = self._driver is not None and self._driver.is_working
            if is_working and not inside_turn:
                raise HistoryError(BUSY)
            if is_working or not self.session:
                change()  # a working turn stores it
            elif self._in_turn:
                try:
                    change()
                finally:
                    self.session.write()
            else:
                hold = Hold(self.session)
                try:
                    hold.take()
                    change()
                    hold.release()
                except BaseException:
                    hold.release(quietly=True)
                    raise

    def store_edits(self) -> None:
        self._pid = os.getpid()
        if self.session and (self._driver is None or self._driver.closed):
            with suppress(HistoryError):  # the user needs the frame to correct it
                self.state.history.checked(MEDIUM)
            if self.state.history.edited:
                self.edit(lambda: None)

    def close(self) -> None:
        self.close_turn()
        if self.session and self.history.edited:
            self.store_edits()

    def close_turn(self) -> None:
        """Close a turn that waits for its consumer. One that is working is an error."""
        with self._lock:
            if self._driver:
                self._driver.interrupt()
                self._driver = None
            if self.session:
                Hold(self.session).release()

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
