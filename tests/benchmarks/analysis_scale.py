"""What a grouped query costs through an agent, on 10 million rows and on 100 million in Parquet.

    python tests/benchmarks/analysis_scale.py [frames] [parquet]

Times are CPU time, and the median of five runs that alternate with bare DuckDB's.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from stepframe import Agent, ToolCall
from stepframe._models.prepare import estimate_tokens
from stepframe.analysis import sql
from stepframe.testing import ScriptedModel

QUERY = "SELECT region, month, sum(units) AS units, avg(usd) AS usd FROM sales GROUP BY ALL"
SALES = """
    SELECT ['north', 'south', 'east', 'west'][(hash(range) % 4 + 1)::INT] AS region,
        (hash(range, 1) % 12 + 1)::BIGINT AS month, (hash(range, 2) % 100)::BIGINT AS units,
        (hash(range, 3) % 100000) / 100 AS usd
    FROM range({})
"""


def through_agent(sales):
    """A new agent's whole turn, its description of the table included. Gives the tokens seen."""
    model = ScriptedModel(ToolCall("sql", {"query": QUERY}), "Done.")
    Agent(model=model, tables={"sales": sales}, tools=[sql]).run("Sum the sales.")
    last = model.requests[-1]
    assert "48 rows" in last["messages"][-1]["content"]
    return estimate_tokens(last["messages"], last["tools"])


def compare(name, sales):
    bare = duckdb.connect()
    if isinstance(sales, Path):
        bare.read_parquet(str(sales)).create_view("sales")
    else:
        bare.register("sales", sales)
    runs = {lambda: bare.sql(QUERY).df(): [], lambda: through_agent(sales): []}
    for _ in range(6):  # the first warms up
        for work, seconds in runs.items():
            began = time.process_time()
            tokens = work()
            seconds.append(time.process_time() - began)
    theirs, ours = (statistics.median(seconds[1:]) for seconds in runs.values())
    print(f"{name}: {ours:.3f} s, bare {theirs:.3f} s, {ours / theirs:.2f} times; {tokens} tokens")


def main(parts):
    if "frames" in parts:
        sales = duckdb.sql(SALES.format(10_000_000))
        for name, convert in {"pandas": "df", "polars": "pl", "Arrow": "to_arrow_table"}.items():
            compare(name, getattr(sales, convert)())
    if "parquet" in parts:
        with tempfile.TemporaryDirectory() as folder:
            duckdb.sql(SALES.format(100_000_000)).to_parquet(path := f"{folder}/sales.parquet")
            subprocess.run([sys.executable, __file__, "--memory", path], check=True)
            compare("Parquet", Path(path))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--memory"]:  # in a process of its own, on Linux
        through_agent(Path(sys.argv[2]))
        status = Path("/proc/self/status").read_text().splitlines()
        print("Peak memory:", *next(line for line in status if "VmHWM" in line).split()[1:])
    else:
        main(sys.argv[1:] or ["frames", "parquet"])
