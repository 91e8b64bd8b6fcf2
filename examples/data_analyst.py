"""A million rows pass from tool to tool by handle; the model sees a plot and cites its figures."""

import argparse
from typing import Literal

import numpy as np
import pandas as pd
from printing import run, say, show

from stepframe import Agent

try:
    from matplotlib.figure import Figure
except ImportError:
    raise SystemExit("This example draws with Matplotlib. Run: pip install matplotlib") from None

QUESTION = "Which region had the most revenue in 2024? Plot the revenue of each."
CHART = "sales_chart.png"


def made_up_sales(rows=1_000_000):
    random = np.random.default_rng(0)
    regions = random.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    return pd.DataFrame(
        {
            "year": random.integers(2023, 2025, rows),
            "month": random.integers(1, 13, rows),
            "region": pd.Categorical.from_codes(regions, ["North", "South", "East", "West"]),
            "revenue": random.integers(5, 200, rows),
        }
    )


class Analyst(Agent):
    def __init__(self, sales):
        self.sales = sales
        self.setup(
            "You analyse sales. Work out every figure with the tools, never from a preview.",
            tools=[self.query, self.summarise, self.plot],
            citations=True,
        )

    def query(self, year: int) -> pd.DataFrame:
        """Every sale of one year."""
        return self.sales[self.sales["year"] == year]

    def summarise(self, sales: pd.DataFrame, by: Literal["region", "month"]) -> pd.DataFrame:
        """Total the revenue of a table of sales."""
        return sales.groupby(by, observed=True)[["revenue"]].sum()

    def plot(self, totals: pd.DataFrame) -> Figure:
        """Draw a table from summarise as a bar chart, and save it for the user."""
        if len(totals) > 50:
            raise ValueError("That is too many bars. Summarise the table first.")
        figure = Figure(layout="constrained")
        totals.plot.bar(ax=figure.subplots(), rot=0)
        figure.savefig(CHART)
        say(f"  saved   {CHART}")
        return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    show(Analyst(made_up_sales()).chat(parser.parse_args().question.strip() or QUESTION))


if __name__ == "__main__":
    run(main)
