"""Time Stepframe's own work on a small input and on a far larger one (needs the project installed).

    python tests/benchmarks/wide.py [word ...]    # only the cases whose title has one of the words

The model is scripted and in process, except for concurrent agents, which use the loopback server.
Each figure is the least CPU time of three runs.
"""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from processes import OFFLINE, serve
from report import markdown, number
from routes import API_KEY, ROUTES
from script import Script
from workload import make_tool, make_tools

from stepframe import Agent, OpenAICompatible, Tool, ToolCall
from stepframe.schema import Str, tool_def_gen
from stepframe.testing import ScriptedModel

CASES = []
FOLDER = tempfile.TemporaryDirectory()
PATHS = (Path(FOLDER.name, str(serial)) for serial in count())


def case(title, small, large):
    """The function prepares an input of the given size, and returns the work to time."""
    return lambda prepare: CASES.append((title, small, large, prepare))


class Canned:
    """`ScriptedModel` copies and checks each request, which would hide our own cost."""

    name = "canned"

    def __init__(self, *replies):
        self.replies = iter(replies)

    def stream(self, request):
        for delta in next(self.replies, [{"content": "Fine."}]):
            yield {"choices": [{"delta": delta}]}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        yield {"choices": [{"finish_reason": "stop"}], "usage": usage}


def pieces(text, size=4):
    return [text[at : at + size] for at in range(0, len(text), size)]


def with_rows(rows, **setup):
    agent = Agent(model=Canned(), **setup)
    roles = ("user", "assistant")
    agent.messages = [{"role": roles[at % 2], "content": f"Text {at}"} for at in range(rows)]
    return agent


@case("building an agent, by tools", 10, 200)
def build(size):
    tools = [make_tool(at) for at in range(size)]
    return lambda: Agent(model=Canned(), tools=tools)


@case("a turn with live schemas, by tools", 10, 200)
def live_schemas(size):
    class Pick(Tool):
        def tool_def(self):
            return tool_def_gen(self.parent, "Pick.", [Str("city", enums=map(str, range(20)))])

        def main(self, city):
            return city

    agent = Agent(model=Canned(), tools=[Pick(f"pick_{at}") for at in range(size)])
    return lambda: agent.run("Go.")


@case("an answer with all deltas kept, by chunks", 10_000, 100_000)
def long_answer(size):
    agent = Agent(model=Canned([{"content": " word"}] * size))
    return lambda: list(agent.chat("Go."))


@case("`partial` read on every chunk, by objects", 500, 5_000)
def partial(size):
    text = json.dumps({"items": [{"name": f"item {at}", "n": at} for at in range(size)]})
    agent = Agent(model=Canned([{"content": piece} for piece in pieces(text)]))
    return lambda: sum(bool(d.get("partial")) for d in agent.chat("Go.", json_mode=True))


@case("a tool argument, by bytes", 100_000, 1_000_000)
def argument(size):
    def write(text: str):
        return len(text)

    parts = [{"arguments": piece} for piece in pieces(json.dumps({"text": "x" * size}), 16)]
    reply = [{"tool_calls": [{"index": 0, "function": f}]} for f in [{"name": "write"}, *parts]]
    agent = Agent(model=Canned(reply), tools=[write])
    return lambda: agent.run("Go.")


@case("a turn, by rows", 100, 10_000)
def turn(size):
    agent = with_rows(size)
    return lambda: agent.run("Go.")


@case("a turn, then reading `messages`, by rows", 100, 10_000)
def turn_and_frame(size):
    agent = with_rows(size)
    assert len(agent.messages) == size
    return lambda: (agent.run("Go."), agent.messages)


@case("a turn with a SQLite store, by rows", 100, 10_000)
def stored_turn(size):
    agent = with_rows(size, db=next(PATHS), session="timed")
    return lambda: agent.run("Go.")


@case("`save`, by rows", 100, 10_000)
def save(size):
    agent = with_rows(size)
    return lambda: agent.save(next(PATHS))


@case("`load`, by rows", 100, 10_000)
def load(size):
    with_rows(size).save(path := next(PATHS))
    return lambda: Agent(model=Canned()).load(path)


@case("a later turn, by 1,000-pixel photos in the history", 2, 20)
def images(size):
    dice, agent = np.random.default_rng(0), Agent(model=Canned())
    noise = dice.integers(0, 255, (size, 1000, 1000, 3), "uint8")
    agent.run([Image.fromarray(pixels) for pixels in noise])
    return lambda: agent.run("Go.")


@case("a table through three tools, by rows", 100_000, 1_000_000)
def table(size):
    frame = pd.DataFrame({"key": np.arange(size) % 7, "usd": np.arange(size) / 3, "tag": "text"})

    def query():
        return frame

    def same(table: pd.DataFrame):
        return table

    def give_handle(tool, call):
        call.arguments.update(dict.fromkeys(call.arguments, handle))

    def calls():
        return ToolCall("query", {}, "a"), *[ToolCall("same", {"table": ""})] * 2, "Done."

    trial = Agent(model=(model := ScriptedModel(calls()[0], "Done.")), tools=[query])
    trial.run("Go.")
    handle = model.requests[1]["messages"][-1]["content"].split()[1].rstrip(":")
    agent = Agent(model=ScriptedModel(*calls()), tools=[query, same], before_call=give_handle)

    def work():
        agent.run("Go.")
        assert set(agent.messages.status) == {"ok"}

    return work


def swarm(address):
    def prepare(size):
        tools, prompt = make_tools(), Script(steps=3, latency_ms=50).prompt()

        async def together():
            agents = [Agent(tools=tools, retries=0, **address()) for _ in range(size)]
            await asyncio.gather(*(agent.arun(prompt) for agent in agents))

        return lambda: asyncio.run(together())

    return prepare


def least_ms(prepare, size):
    times = []
    for _ in range(3):
        work, began = prepare(size), time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times) * 1e3


def python_ms(code):
    """The least wall time that a fresh interpreter reports."""
    program = f"import time; began = time.time()\n{code}\nprint(time.time() - began)"
    runs = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(5))
    return min(map(float, runs)) * 1e3


def main():
    os.environ.update(OFFLINE)
    with serve() as origin:
        route = ROUTES["openai"]._replace(origin=origin)
        direct = {"model": OpenAICompatible(route.model, route.url, API_KEY)}
        case("concurrent agents, LiteLLM", 200, 2_000)(swarm(lambda: route.litellm))
        case("concurrent agents, `OpenAICompatible`", 200, 2_000)(swarm(lambda: direct))
        rows = []
        for title, *sizes, prepare in CASES:
            if any(word in title for word in sys.argv[1:] or [""]):
                cells = ((f"{size:,}", number(least_ms(prepare, size))) for size in sizes)
                rows.append([title, *(cell for pair in cells for cell in pair)])
    print(markdown(["work", "small", "CPU ms", "large", "CPU ms"], rows))
    print(f"\n`import stepframe`: {python_ms('import stepframe'):.0f} ms")


if __name__ == "__main__":
    main()
