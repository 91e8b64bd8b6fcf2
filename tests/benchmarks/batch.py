"""What a batch costs, as ratios within one run: python tests/benchmarks/batch.py [PART ...]

Run it where Stepframe is installed. Every request goes to a server on loopback.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from aiohttp import web
from processes import OFFLINE
from protocols import openai
from routes import API_KEY, ROUTES
from script import Script
from server import answer
from workload import SYSTEM, make_tools

from stepframe import Agent, OpenAICompatible, arun_batch, run_batch

THREE_STEPS = Script(steps=2)
LIMIT = 50  # requests a second
TOOLS = make_tools()


def serve(rate: float) -> None:
    """The benchmark server behind a token bucket that holds a second's worth of requests."""
    level, last, refused = rate, time.monotonic(), 0

    async def limited(request: web.Request) -> web.StreamResponse:
        nonlocal level, last, refused
        now = time.monotonic()
        level, last = min(rate, level + (now - last) * rate), now
        if level < 1:
            refused += 1
            return web.json_response({"error": {"message": "Rate limit reached"}}, status=429)
        level -= 1
        return await answer(openai, request)

    async def main() -> None:
        runner = web.ServerRunner(web.Server(limited, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        print(runner.addresses[0][1], flush=True)
        await asyncio.to_thread(sys.stdin.read)
        print(refused)

    asyncio.run(main())


@contextmanager
def agents(rate: float = 1e9):
    """A server, and a `make_agent` for each way to reach it."""
    command = [sys.executable, "-c", f"import batch; batch.serve({rate})"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parent, **pipes) as server:
        route = ROUTES["openai"]._replace(
            origin=f"http://127.0.0.1:{int(server.stdout.readline())}"
        )
        direct = OpenAICompatible(route.model, route.url, API_KEY)
        yield {"direct": partial(build, model=direct), "LiteLLM": partial(build, **route.litellm)}
        if refused := int(server.communicate()[0]):
            print(f"  the server sent {refused:,} 429s")


def build(**address) -> Agent:
    return Agent(SYSTEM, tools=TOOLS, **address)


def finished(results):
    assert (results.status == "ok").all(), results.error.dropna().head()
    return results


def cpu(rows: int = 120, concurrency: int = 40, rounds: int = 16) -> None:
    """CPU of three-step rows against bare concurrent agents. Goal: at most 1.3x."""
    prompts = [THREE_STEPS.prompt()] * rows
    loop = asyncio.new_event_loop()

    async def bare(make_agent):
        left, texts = iter(prompts), []

        async def lane():
            for prompt in left:
                texts.append((await make_agent().arun(prompt)).text)

        await asyncio.gather(*(lane() for _ in range(concurrency)))
        assert len(texts) == rows

    def sync(make_agent, **more):
        finished(run_batch(make_agent, prompts, concurrency=concurrency, progress=False, **more))

    def awaited(make_agent):
        work = arun_batch(make_agent, prompts, concurrency=concurrency, progress=False)
        finished(loop.run_until_complete(work))

    def checkpointed(make_agent):
        with tempfile.TemporaryDirectory() as folder:
            sync(make_agent, max_usd=100, checkpoint=Path(folder, "batch.db"))

    ways = {
        "bare": lambda make_agent: loop.run_until_complete(bare(make_agent)),
        "run_batch": sync,
        "arun_batch": awaited,
        "run_batch, cap and checkpoint": checkpointed,
    }
    with agents() as makers:
        for path, make_agent in makers.items():
            spent = {way: [] for way in ways}
            for seed in range(1 + rounds):  # taking turns, so that noise falls on all alike
                for way, run in random.Random(seed).sample(list(ways.items()), len(ways)):
                    gc.freeze()  # or a sweep of LiteLLM's modules lands on one sample by chance
                    began = time.process_time()
                    run(make_agent)
                    spent[way].append(time.process_time() - began)
            for way, seconds in spent.items():
                ratios = [a / b for a, b in zip(seconds[1:], spent["bare"][1:], strict=True)]
                each = statistics.median(seconds[1:]) / rows * 1000
                print(
                    f"  {path}, {way}: {each:.2f} ms a row, "
                    f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
                )


def rate(rows: int = 2000) -> None:
    """Concurrency 200 against 50 requests a second. Goal: no failed row, at most 1.3x ideal."""
    cases = [("direct", 1, 0), ("LiteLLM", 1, 0), ("direct", 3, 0), ("direct", 1, 2)]
    for path, steps, processes in cases:
        prompts = [Script(steps=steps - 1, latency_ms=50).prompt()] * rows
        with agents(LIMIT) as makers, ProcessPoolExecutor(2, get_context("spawn")) as pool:
            run = partial(run_batch, makers[path], executor=pool if processes else None)
            finished(run(prompts[:2], progress=False))  # imports are not the limit's doing
            began = time.monotonic()
            results = run(prompts, concurrency=200, progress=False)
            seconds = time.monotonic() - began
            print(
                f"  {path}, {steps}-step rows, {processes} worker processes: {seconds:.1f} s, "
                f"{seconds / (rows * steps / LIMIT):.2f}x ideal, "
                f"{(results.status != 'ok').sum()} rows failed"
            )


def budget(rows: int = 1000) -> None:
    """Overshoot, where rows cost within 30% of their mean. Goal: at most one row."""
    seeded = random.Random(0)
    scripts = [Script(2, chunks=seeded.randint(14, 26), latency_ms=5) for _ in range(rows)]
    prompts = [script.prompt() for script in scripts]
    with agents() as makers, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*rows were skipped")
        make_agent = partial(makers["direct"], prices={"input": 0, "output": 1e6})
        mean_row = 3 * 20  # three replies of 20 tokens, at a dollar each
        for concurrency in (1, 8, 40, 200, 1000):
            over, lost = [], 0
            for cap in (5.1 * mean_row, 50.5 * mean_row, 300.9 * mean_row):
                limits = {"concurrency": concurrency, "max_usd": cap, "progress": False}
                results = run_batch(make_agent, prompts, **limits)
                over.append((results.usd.sum() - cap) / results.usd.max())
                lost += ((results.usd > 0) & (results.status != "ok")).sum()
            shown = ", ".join(f"{one:.2f}" for one in over)
            print(f"  concurrency {concurrency}: {shown} of the dearest row, {lost} paid rows lost")


class Instant:
    """No HTTP, so that 100,000 rows can be traced in a few minutes."""

    name = "gpt-4o-mini"

    async def astream(self, request):
        delta = {"content": request["messages"][-1]["content"].ljust(200, ".")}
        usage = {"prompt_tokens": 10, "completion_tokens": 50}
        yield {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}


def memory(rows: int = 100_000) -> None:
    """Peak allocations against the size of the results, for answers of 200 characters."""
    import pyarrow  # it holds pandas' text, out of tracemalloc's sight

    prompts = [f"ticket {number}" for number in range(rows)]
    run = partial(run_batch, partial(Agent, model=Instant()), concurrency=200, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        stored = {"checkpoint": Path(folder, "batch.db")}
        run(prompts[:200], checkpoint=Path(folder, "warm.db"))
        for case, more in [("plain", {}), ("with a checkpoint", stored), ("resumed", stored)]:
            before = pyarrow.total_allocated_bytes()
            tracemalloc.start()
            results = run(prompts, **more)
            peak = tracemalloc.get_traced_memory()[1] + pyarrow.total_allocated_bytes() - before
            tracemalloc.stop()
            size = finished(results).memory_usage(deep=True).sum()
            print(
                f"  {case}: {peak / 1e6:.0f} MB, {peak / size:.1f}x the {size / 1e6:.0f} MB table"
            )
            del results


def resume(rows: int = 10_000) -> None:
    """CPU of resuming a finished checkpoint, which compares each row's first request."""
    prompts = [f"ticket {number}" for number in range(rows)]
    hooked = {"before_step": lambda step: None}
    cases = [("no hook", {}, None), ("a hook", hooked, None), ("a hook, kept", hooked, "keep")]
    for case, setup, on_change in cases:
        with tempfile.TemporaryDirectory() as folder:
            make_agent = partial(build, model=Instant(), **setup)
            more = {"checkpoint": Path(folder, "batch.db"), "on_change": on_change}
            seconds = []
            for _ in range(2):
                began = time.process_time()
                finished(run_batch(make_agent, prompts, concurrency=200, progress=False, **more))
                seconds.append((time.process_time() - began) / rows * 1000)
            print(f"  {case}: {seconds[0]:.3f} ms a row to run, {seconds[1]:.3f} ms to resume")


if __name__ == "__main__":
    os.environ.update(OFFLINE, NO_PROXY="127.0.0.1")
    parts = {part.__name__: part for part in (cpu, rate, budget, memory, resume)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        print(f"{name}: {parts[name].__doc__}", flush=True)
        parts[name]()
