"""The progress bar."""

from __future__ import annotations

import warnings

from stepframe.batch._row import Outcome

with warnings.catch_warnings():  # a notebook without ipywidgets gets the text bar, which is fine
    warnings.simplefilter("ignore")
    from tqdm.auto import tqdm


class Progress:
    def __init__(self, rows: int, shown: bool) -> None:
        self._bar = tqdm(total=rows, unit="row", postfix="0 failed, $0") if shown else None
        self._failed, self._is_priced = 0, True

    def add(self, outcome: Outcome, spent: float) -> None:
        if self._bar is not None:
            self._failed += outcome.status == "error"
            self._is_priced &= outcome.usd is not None
            cost = f"${spent:,.4f}" if self._is_priced else "price unknown"
            self._bar.set_postfix_str(f"{self._failed} failed, {cost}", refresh=False)
            self._bar.update()

    def restart_clock(self) -> None:
        """Rows from the checkpoint say nothing of how long the rest will take."""
        if self._bar is not None:
            self._bar.initial = done = self._bar.n
            self._bar.reset()
            self._bar.n = self._bar.last_print_n = done
            self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
