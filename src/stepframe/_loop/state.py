"""All of a conversation that outlasts a turn, which is also all that is saved."""

from __future__ import annotations

from stepframe._history import saving
from stepframe._history.history import History
from stepframe._history.rows import Row
from stepframe._loop.turn import TurnSettings
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json
from stepframe._types.usage import Ledger


class State:
    def __init__(self, history: History, ledger: Ledger) -> None:
        self.history, self.ledger = history, ledger
        self.turn_settings, self.turn_ledger = TurnSettings(), Ledger(ledger)  # of the latest turn

    def dump(self) -> tuple[list[Row], Json]:
        rows, state = saving.dump(self.history)
        totals = {"usage": self.ledger.state(), "turn_usage": self.turn_ledger.state()}
        return rows, {**state, **totals, "turn": self.turn_settings.state()}

    def restore(self, rows: list[Row], state: Json) -> None:
        """Nothing changes unless all of it can be read."""
        try:
            saving.restore(History([], self.history.limit), rows, state)
            turn_settings = TurnSettings.from_state(state["turn"])
            totals = [Ledger.from_state(state[name]) for name in ("usage", "turn_usage")]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise HistoryError(f"The saved state, on line 1, is damaged: {error!r}.") from None
        self.history.view = None
        saving.restore(self.history, rows, state)
        self.turn_settings, self.turn_ledger = turn_settings, Ledger(self.ledger)
        for ledger, total in zip((self.ledger, self.turn_ledger), totals, strict=True):
            ledger.usage, ledger.spent = total.usage, total.spent
