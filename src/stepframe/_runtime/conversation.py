"""One conversation's state, and the start and end of its turns."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from stepframe._content.values import json_text
from stepframe._history.history import History
from stepframe._history.openai_messages import from_messages
from stepframe._history.rows import Row, check_renderable
from stepframe._loop import effects
from stepframe._loop import turn as turns
from stepframe._loop.effects import Steps
from stepframe._loop.hooks import Hook
from stepframe._loop.turn import Settings, Turn, TurnSettings
from stepframe._runtime.drivers import BUSY, Driver
from stepframe._types.errors import HistoryError, UnknownPrice
from stepframe._types.json import Json, parse
from stepframe._types.logs import log
from stepframe._types.results import ToolCall
from stepframe._types.usage import Ledger

if TYPE_CHECKING:
    from stepframe._history.dataframe import FrameView
    from stepframe._storage.store import Store

R = TypeVar("R", bound=Driver)


class Conversation:
    def __init__(self, settings: Settings, history: History, ledger: Ledger) -> None:
        self.settings, self.history, self.ledger = settings, history, ledger
        self.turn_settings = TurnSettings()  # of the latest turn
        self.turn_ledger = Ledger(ledger)
        self.store: Store | None = None
        self._view: FrameView | None = None
        self._run: Driver | None = None
        self._lock = threading.RLock()
        self._stored: tuple[list[Row], str] = [], ""

    # Turns

    def interrupt(self, release: bool = True) -> None:
        """Close a turn that waits for its consumer; one that is working is an error."""
        if self._run:
            self._run.interrupt(release)
            self._run = None

    def start(
        self,
        driver: type[R],
        body: Callable[[Turn], Steps[list[Json]]],
        plan: Callable[[], tuple[TurnSettings, dict[str, list[Hook]]]],
        message: Any = None,
        **mode: bool,
    ) -> R:
        """`plan` checks the arguments against the state, once no other turn can change it."""
        with self._lock, self._taking_over():
            self.history.read_back()
            waiting = [call_id for call_id, call in self.history.open.items() if call.is_waiting]
            if message is not None and waiting:
                raise HistoryError(
                    f"The call {waiting[0]!r} waits for a decision. Call agent.approve(call) or "
                    "agent.reject(call, why) before you send a new message."
                )
            turn = Turn(self.settings, *plan(), self.history, self.turn_ledger, **mode)  # type: ignore[arg-type]
            release = self._release if self.store else None
            run = self._run = driver(self._steps(turn, body, message), release)
        return run

    @contextmanager
    def _taking_over(self) -> Iterator[None]:
        """A new turn inherits the last one's hold, since the store would block an event loop."""
        self.interrupt(release=False)
        try:
            yield
        except BaseException:
            if self.store:
                self._release()
            raise

    def _steps(
        self, turn: Turn, body: Callable[[Turn], Steps[list[Json]]], message: Any
    ) -> Steps[list[Json]]:
        history, before = self.history, (self.turn_settings, self.turn_ledger)
        if self.store:
            yield effects.Block(self.store.hold)
            turn.store, turn.session = self._write, self.store.session
        history.read_back()
        turn.number, turn.step = history.position
        self.turn_settings, undo = turn.turn_settings, history.checkpoint()
        if message is not None:
            history.cancel_open("the user sent a new message.")
            turn.number, turn.step = turn.number + 1, 0
            history.append(Row("user", message, turn=turn.number))
        if message is not None or not history.unfinished:
            turn.ledger = self.turn_ledger = Ledger(self.ledger)
        turn.span = turns.tracer and turns.tracer.child("turn", turn=turn)
        try:
            yield from turn.save()
            last = yield from body(turn)
        except BaseException as error:
            if turn.span:
                turn.span.end(error, usage=turn.ledger.usage)
            # A missing key or a wrong option is bad input, which leaves the history as it was.
            unsent = isinstance(error, UnknownPrice) or getattr(error, "sent", True) is False
            if message is not None and unsent and not turn.ledger.usage["requests"]:
                undo()
                self.turn_settings, self.turn_ledger = before
            raise
        if turn.span:
            turn.span.end(usage=turn.ledger.usage, last=last)
        return last

    # Approvals

    def pending(self) -> list[ToolCall]:
        self.history.read_back()
        calls = []
        for call_id, call in self.history.open.items():
            row = self.history.row(call_id)
            assert row is not None
            calls.append(
                ToolCall(
                    row.content["name"], parse(call.shown or json_text(row.arguments)), call_id
                )
            )
        return calls

    def decide(self, given: ToolCall | str, rejection: str | None) -> None:
        call_id = given.tool_call_id if isinstance(given, ToolCall) else given
        if not isinstance(call_id, str):
            raise TypeError("Pass one of agent.pending, or its tool_call_id.")
        with self._editing(close_turn=False):
            shown = next((call for call in self.pending() if call.tool_call_id == call_id), None)
            if shown is None:
                raise HistoryError(
                    f"No open call has the id {call_id!r}: it was decided, or it has run. "
                    "agent.pending lists the open ones."
                )
            call = self.history.open[call_id]
            if rejection is not None:
                self.history.mark(call_id, "cancelled", f"Rejected: {rejection}")
                return
            arguments = call.shown or json_text(shown.arguments)
            if isinstance(given, ToolCall) and json_text(given.arguments) != json_text(
                shown.arguments
            ):
                raise HistoryError(
                    f"The call's arguments are {arguments}, not those that you approved. "
                    "Approve it as agent.pending shows it, or change them in before_call."
                )
            if call.approved != arguments:
                call.shown = call.approved = arguments
                self.history.mark(call_id, "pending")

    # The frame

    def frame(self) -> Any:
        if self._view is None:
            from stepframe._history.dataframe import FrameView

            self._view = self.history.view = FrameView(self.history)
        with self.history.lock:
            frame = self._view.get()
        self.store_edits()
        return frame

    def assign(self, given: Any) -> None:
        columns: dict[Any, str] = {}
        if isinstance(given, list | tuple):
            rows = from_messages(list(given))
        elif hasattr(given, "columns") and hasattr(given, "iloc"):
            from stepframe._history.dataframe import own_columns, read_frame

            rows, columns = read_frame(given, copy=True), own_columns(given)
        else:
            raise TypeError("messages must be a DataFrame, or a list of OpenAI-style messages.")
        check_renderable(rows, self.history.limit)
        with self._editing(close_turn=False, during_turn=True):
            self._detach_frame()
            self.history.adopt(rows)
            self.history.columns = columns

    def _detach_frame(self) -> None:
        self._view = self.history.view = None

    # Files and the store

    def state(self) -> Json:
        """Everything but the rows, as JSON values."""
        ledgers = {"usage": self.ledger, "turn_usage": self.turn_ledger}
        totals = {name: {**ledger.usage, "spent": ledger.spent} for name, ledger in ledgers.items()}
        return {**self.history.state(), **totals, "turn": self.turn_settings.state()}

    def restore(self, rows: list[Row], state: Json) -> None:
        """Nothing changes unless all of it can be read."""
        trial = History([], self.history.limit)
        try:
            trial.restore(list(rows), state)
            turn_settings = TurnSettings.from_state(state["turn"])
            totals = [Ledger.from_state(state[name]) for name in ("usage", "turn_usage")]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise HistoryError(f"The saved state, on line 1, is damaged: {error!r}.") from None
        self._detach_frame()
        self.history.restore(rows, state)
        self.turn_settings, self.turn_ledger = turn_settings, Ledger(self.ledger)
        for ledger, total in zip((self.ledger, self.turn_ledger), totals, strict=True):
            ledger.usage, ledger.spent = total.usage, total.spent

    def load(self, rows: list[Row], state: Json) -> None:
        with self._editing(close_turn=True):
            self.restore(rows, state)

    def resume(self, store: Store) -> None:
        """Take up the stored session, with this agent's system message in place of its own."""
        self.store, fresh = store, self.history.rows
        weakref.finalize(self, _close_at_exit, weakref.ref(self))
        if stored := store.read():
            rows, state = stored
            self.restore(list(rows), state)
            self._stored = rows, json_text(self.state())
            kept = self.history.rows
            has_system = bool(kept) and kept[0].role == "system"
            if fresh and not (has_system and kept[0].content == fresh[0].content):
                kept[:has_system] = [
                    replace(kept[0], content=fresh[0].content) if has_system else fresh[0]
                ]
        self.history.edited = False

    def store_edits(self) -> None:
        if self.store and self.history.edited and not (self._run and not self._run.closed):
            with self._editing(close_turn=False):
                pass

    def close(self) -> None:
        self.interrupt()
        if self.store:
            self.history.read_back()
            self.store_edits()

    def __del__(self) -> None:
        """An edit in place gives no signal, so the last one is stored when the agent goes."""
        if self.store:
            try:
                if self._view:
                    self._view.revive(self.history)
                self.close()
            except Exception:
                log().exception("The last edits were not stored")

    @contextmanager
    def _editing(self, close_turn: bool, during_turn: bool = False) -> Iterator[None]:
        """A change from outside the loop. With a store, it is stored before this returns."""
        with self._lock:
            if close_turn:
                self.interrupt()
            in_turn = self._run is not None and self._run.begun and not self._run.closed
            if in_turn and self._run and self._run.lock.locked():
                if not during_turn:
                    raise HistoryError(BUSY)
                yield  # a tool or a hook: the turn stores it
                return
            if self.store and not in_turn:
                self.store.hold()
            try:
                yield
            finally:
                if self.store:
                    self._write() if in_turn else self._release()

    def _write(self, claims: Sequence[str] = ()) -> set[str]:
        assert self.store is not None
        history, (stored, stored_state) = self.history, self._stored
        with suppress(HistoryError):
            history.read_back()
        rows, state = history.rows, self.state()
        positions = range(min(history.unsaved, len(stored)), len(rows))
        changed = {
            at: rows[at] for at in positions if at >= len(stored) or rows[at] is not stored[at]
        }
        text, refused = json_text(state), set[str]()
        if changed or claims or len(rows) != len(stored) or text != stored_state:
            refused = self.store.write(changed, len(rows), state, claims)
            stored[positions.start :] = rows[positions.start :]
            self._stored = stored, text
        history.unsaved, history.edited = len(rows), False
        return refused

    def _release(self) -> None:
        assert self.store is not None
        if self.store.is_held:
            try:
                self._write()
            finally:
                self.store.release()


def _close_at_exit(reference: Callable[[], Conversation | None]) -> None:
    """While the interpreter is still whole; `__del__` would come too late, or never."""
    if conversation := reference():
        conversation.__del__()
        conversation.store = None
