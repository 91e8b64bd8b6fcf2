"""The right of one turn, or one edit, to a conversation's session."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepframe._types.errors import HistoryError
from stepframe._types.logs import log

if TYPE_CHECKING:
    from stepframe._storage.session import Session


class Hold:
    """A new hold takes the session over from the last one.

    A cancelled turn may leave `take` or `release` running on a thread. Each checks that it is
    still wanted, so it does no harm however late or often it runs.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._token = session.owner = object()
        self.is_over = self.is_released = False

    def take(self) -> None:
        with self._session.lock:
            if not self.is_over:
                self._session.owner = self._token
                self._session.hold()

    def release(self, quietly: bool = False) -> None:
        """`quietly` keeps a failure from taking the place of a Ctrl-C or a cancellation."""
        self.is_over = True
        try:
            with self._session.lock:
                if self._session.owner is self._token:
                    self._session.release()
        except HistoryError as error:
            self.is_released = True
            if not quietly:
                raise
            log().warning("A turn was stopped, and its end could not be stored. %s", error)
        self.is_released = True
