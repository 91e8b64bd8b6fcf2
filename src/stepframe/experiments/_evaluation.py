"""The result of an experiment: its rows, their summary, and a plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from stepframe.experiments._intervals import difference_interval, mean_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN: dict[Any, Any] = {
    **dict.fromkeys(("score", "low", "high"), "{:.3f}".format),
    **dict.fromkeys(("diff", "diff_low", "diff_high"), "{:+.3f}".format),
    "usd": "{:.3g}".format,
    "seconds": "{:.2f}".format,
}


class Evaluation:
    """What `evaluate` returns. Printing it, or ending a notebook cell with it, shows the summary.

    Attributes:
        rows: One row for each variant, input and repeat, with `variant`, `item` (the input's
            label), `repeat`, `score`, `text`, `status`, `error`, `usd`, `prompt_tokens`,
            `completion_tokens`, `seconds` and `calls`. A row that is left out has no score.
        summary: One row for each variant: `score` with its 95% interval `low` and `high`; `diff`,
            `diff_low` and `diff_high`, paired against the first variant; the number of rows that
            `failed`; and a row's mean `usd` and `seconds`.
    """

    def __init__(self, rows: pd.DataFrame, summary: pd.DataFrame) -> None:
        self.rows, self.summary = rows, summary

    def __repr__(self) -> str:
        return self.summary.to_string(formatters=_SHOWN, na_rep="")

    def _repr_html_(self) -> str:
        return self.summary.to_html(formatters=_SHOWN, na_rep="", border=0)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each variant's score and its interval against its cost. It needs Matplotlib.

        If a price is unknown, or every variant is free, the cost is in seconds.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        summary = self.summary
        is_priced = summary["usd"].notna().all() and summary["usd"].any()
        costs = summary["usd"] * 1000 if is_priced else summary["seconds"]
        points = []
        for cost, (score, low, high) in zip(
            costs, summary[["score", "low", "high"]].to_numpy(), strict=True
        ):
            bars = [[score - low], [high - score]]
            points.append(ax.errorbar(cost, score, bars, fmt="o", capsize=4))
        legend = ax.legend(points, map(str, summary.index))
        for text in legend.get_texts():
            text.set_parse_math(False)  # a name may hold dollar signs
        ax.set_xlabel("USD for 1,000 rows" if is_priced else "Seconds for a row")
        ax.set_ylabel("Score, with its 95% interval")
        ax.set_xlim(0, costs.max() * 1.1 if costs.max() > 0 else 1)
        ax.grid(alpha=0.3)
        return ax


def summarize(rows: pd.DataFrame, names: list[Any], repeats: int) -> pd.DataFrame:
    """The rows are in the order of input, repeat and variant."""
    scored = rows["score"].notna().to_numpy()
    is_share = bool(rows["score"].dropna().between(0, 1).all())
    place = pd.RangeIndex(len(rows))  # labels may repeat, so an input is known by its position
    inputs, variants = place // (len(names) * repeats), place % len(names)
    summary: list[dict[str, Any]] = []
    for number in range(len(names)):
        chosen = scored & (variants == number)
        own = rows[chosen]
        scores = own["score"].groupby(inputs[chosen]).mean()
        if number == 0:
            first = scores
        diffs = scores - first if number else scores[:0]
        low, high = mean_interval(scores.to_numpy(), is_share)
        diff_low, diff_high = difference_interval(diffs.to_numpy(), is_share)
        summary.append(
            {"score": scores.mean(), "low": low, "high": high}
            | {"diff": diffs.mean(), "diff_low": diff_low, "diff_high": diff_high}
            | {"failed": int((own["status"] != "ok").sum())}
            | {name: own[name].mean(skipna=False) for name in ("usd", "seconds")}
        )
    return pd.DataFrame(summary, index=pd.Index(names, name="variant"))
