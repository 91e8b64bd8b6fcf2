"""What files and the store cost: `python tests/benchmarks/storage.py [postgresql://...]`."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from stepframe import Agent, ToolCall, tool
from stepframe._storage.session import Session
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

STEPS = 30


def ms(action, times=5):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return f"{statistics.median(seconds) * 1000:,.1f} ms"


def with_rows(count, result, steps=1, **setup):
    """An agent with `count` rows, whose model will call a tool `steps` times."""
    model = ScriptedModel(*[ToolCall("look", {})] * steps, "Done.")
    look = tool(name="look", description="Look.")(lambda: result)
    agent = Agent(model=model, tools=[look], max_steps=None, **setup)
    roles = ["user", "assistant"] * (count // 2)
    agent.messages = [{"role": role, "content": "word " * 40} for role in roles]
    return agent


def time_file(label, agent, path):
    agent.run("Look.")
    save, load = ms(lambda: agent.save(path)), ms(lambda: Agent(model=ScriptedModel()).load(path))
    print(f"{label}: save {save}, load {load}, {path.stat().st_size / 1e6:.2f} MB")


def time_store(label, db, count):
    """A step's cost is its three writes, timed alone, since building a request grows with it."""
    session, seconds, write = f"benchmark-{os.urandom(4).hex()}", [], Session.write

    def timed(*args):
        began = time.perf_counter()
        refused = write(*args)
        seconds.append(time.perf_counter() - began)
        return refused

    agent = with_rows(count, "seen", STEPS, db=db, session=session)
    Session.write = timed
    agent.run("Look.")
    Session.write = write
    step = statistics.median(sum(seconds[at : at + 3]) for at in range(1, 3 * STEPS, 3))
    resume = ms(lambda: Agent(model=ScriptedModel(), db=db, session=session))
    print(f"{label}, {count:,} rows: {step * 1000:.1f} ms a step, resume {resume}")
    Sessions(db).delete(session)


def main(folder):
    numbers = np.arange(1_000_000)
    table = pd.DataFrame({"n": numbers, "usd": numbers / 7, "name": numbers.astype(str)})
    for count in (100, 10_000):
        time_file(f"{count:,} rows", with_rows(count, "seen"), folder / "chat.jsonl")
        time_store("SQLite", folder / "chats.db", count)
        for url in sys.argv[1:]:
            time_store("PostgreSQL", url, count)
    time_file("A million-row table", with_rows(0, table), folder / "chat.jsonl")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
