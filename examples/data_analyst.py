"""A model answers from a million rows with SQL, draws a chart, and cites the query."""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from local_model import SETTINGS, LocalModelError, serve
from printing import run, say, show

from stepframe import Agent, OpenAICompatible

try:
    from stepframe.analysis import chart, sql
except ImportError as error:
    raise SystemExit(str(error)) from None

SYSTEM = (
    "You are a data analyst. Make a tool call to get the facts before you answer. "
    "Answer in one sentence."
)
QUESTIONS = ["What was the revenue of each region in 2024?", "Draw that result as a bar chart."]
CHART = "chart.png"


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


class TextOnly(OpenAICompatible):
    """The local model cannot see, so it gets a note in place of a chart."""

    def profile(self, options):
        return replace(super().profile(options), sees_images=False)


def save_chart(tool, call, result):
    if call.name == "chart" and result.status == "ok":
        result.output.savefig(CHART)
        say(f"  saved   {CHART}")


def analyst(tables, **settings):
    return Agent(SYSTEM, tables=tables, tools=[sql, chart], citations=True, **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="")
    parser.add_argument("--local", action="store_true", help="use a model on this computer")
    parser.add_argument("--parquet", type=Path, help="ask about this file in place of the sales")
    options = parser.parse_args()
    if options.parquet and not options.question.strip():
        parser.error("--parquet needs a question")
    tables = {"data": options.parquet} if options.parquet else {"sales": made_up_sales()}
    with serve() if options.local else nullcontext() as api_base:
        settings = {**SETTINGS, "model": TextOnly("local", api_base)} if options.local else {}
        agent = analyst(tables, after_call=save_chart, **settings)
        for question in [options.question] if options.question.strip() else QUESTIONS:
            say(f"> {question}")
            show(agent.chat(question))


if __name__ == "__main__":
    run(main, errors=(LocalModelError, ValueError))
