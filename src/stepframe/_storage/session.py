"""Keeping a conversation and its stored session alike, by writing only what has changed."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import is_not

from stepframe._content.values import json_text
from stepframe._history.rows import Row
from stepframe._loop.state import State
from stepframe._storage import late_results
from stepframe._storage.database import NoAnswer, outside_transactions
from stepframe._storage.late_results import Place
from stepframe._storage.store import Conflict, Store
from stepframe._types.json import Json


class Session:
    outside_transactions = staticmethod(outside_transactions)

    def __init__(self, store: Store, state: State) -> None:
        """Take up what is stored, with the state's system message in place of the stored one."""
        self.store, self._state = store, state
        self._rows: list[Row] = []  # as the store has them
        self._text = ""
        self.owner: object = None  # of the latest `Hold`
        self._running: dict[str, Place] = {}  # our claims whose results are not stored yet
        self._silence: str | None = None  # why the rest of this hold does not ask the database
        self.lock = threading.RLock()  # parallel sub-agents write from their own threads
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

    def hold(self) -> None:
        with self.lock:
            self._silence = None
            try:
                self.store.hold()
            except Conflict:
                self._keep_late()
                raise

    def write(self, claims: Sequence[str] = ()) -> set[str]:
        """Gives the claims that were refused."""
        with self.lock:
            if self._silence:
                raise NoAnswer(self._silence)
            try:
                return self._write(claims)
            except NoAnswer as error:
                self._silence = str(error)
                raise
            except Conflict:
                self._keep_late()
                raise

    def _write(self, claims: Sequence[str]) -> set[str]:
        history, store = self._state.history, self.store
        for text in store.late_results.values():
            late_results.put_in_row(history, text)
        self._running |= late_results.places_of(history, claims)
        finished = late_results.finished(history, self._running)
        rows, state = self._state.dump()
        different = compress(count(), map(is_not, rows, self._rows))
        changed = {at: rows[at] for at in (*different, *range(len(self._rows), len(rows)))}
        text, unstarted = json_text(state), set(_unstarted(state))
        refused = unstarted.intersection(claims)  # they were withdrawn while this write waited
        is_same = not changed and len(rows) == len(self._rows) and text == self._text
        if claims or store.late_results or not is_same:
            # Until the write has returned, nobody knows whether the store has these rows.
            self._rows, self._text = self._rows[: min(changed, default=len(rows))], ""
            wanted = [claim for claim in claims if claim not in refused]
            refused |= store.write(changed, len(rows), state, wanted, unstarted)
            self._rows, self._text = rows, text
            if history.edited:
                store.erase()
        self._running = {k: place for k, place in self._running.items() if k not in finished}
        history.edited = False
        return refused

    def _keep_late(self) -> None:
        """The session is another worker's now, but the results of our calls are still wanted."""
        if finished := late_results.finished(self._state.history, self._running):
            running = self._running
            self.store.keep_late(
                {key: late_results.encode(running[key], row) for key, row in finished.items()}
            )
            self._running = {k: place for k, place in running.items() if k not in finished}

    def release(self) -> None:
        """Store what is left, and free the session. If that is interrupted, it can be repeated."""
        with self.lock:
            if not self.store.is_held:
                return
            try:
                if not self._silence:
                    self.write()
                    self._running = {}
            except Exception:
                self._free()
                raise
            except BaseException:
                self.store.stop_renewing()
                raise
            self._free()

    def _free(self) -> None:
        if self._silence:
            self.store.let_lapse()
        self._silence = None
        self.store.release()


def _unstarted(state: Json) -> Iterator[str]:
    """The keys of the calls, at any depth, that this state leaves for any worker to start."""
    for call in state["open"].values():
        yield from _unstarted(call["sub_agent"]) if call["sub_agent"] else [call["key"]]
