"""Keeping a conversation and its stored session alike, by writing only what has changed."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import compress, count
from operator import is_not

from stepframe._content.values import json_text
from stepframe._history.rows import Row
from stepframe._loop.state import State
from stepframe._storage.database import outside_transactions
from stepframe._storage.store import Store


class Session:
    outside_transactions = staticmethod(outside_transactions)

    def __init__(self, store: Store, state: State) -> None:
        """Take up what is stored, with the state's system message in place of the stored one."""
        self.store, self._state = store, state
        self._rows: list[Row] = []  # as the store has them
        self._text = ""
        self._lock = threading.RLock()  # parallel sub-agents write from their own threads
        history = state.history
        system = history.rows[:1]
        if stored := store.read():
            state.restore(*stored)
            self._rows, self._text = stored[0], json_text(state.dump()[1])
            first = next(iter(history.rows), None)
            if system and first is None:
                history.append(*system)
            elif system and first and first.role != "system":
                history.insert(system[0], before=first)
            elif system and first and first.content != system[0].content:
                history.update(first, content=system[0].content)
        history.edited = False

    def write(self, claims: Sequence[str] = ()) -> set[str]:
        """Gives the claims that were taken before."""
        with self._lock:
            rows, state = self._state.dump()
            different = compress(count(), map(is_not, rows, self._rows))
            changed = {at: rows[at] for at in (*different, *range(len(self._rows), len(rows)))}
            text, taken = json_text(state), set[str]()
            if changed or claims or len(rows) != len(self._rows) or text != self._text:
                try:
                    taken = self.store.write(changed, len(rows), state, claims)
                except BaseException:  # it may have been committed, so those rows are now unknown
                    del self._rows[min(changed, default=len(rows)) :]
                    self._text = ""
                    raise
                self._rows, self._text = rows, text
            self._state.history.edited = False
            return taken

    def release(self) -> None:
        if self.store.is_held:
            try:
                self.write()
            finally:
                self.store.release()
