"""What `evaluate` costs, and how often its intervals are right.

    python tests/benchmarks/evaluation.py [overhead] [peers] [intervals]

Run it where Stepframe is installed. Each peer is installed in a virtual environment of its own,
and every request goes to a server on loopback.
"""

import argparse
import gc
import os
import random
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from batch import agents, finished
from evaluators import PACKAGES
from processes import OFFLINE, serve
from script import Script
from venvs import interpreter, versions

from stepframe import run_batch
from stepframe.experiments import evaluate

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.coverage import CASES, coverage


def overhead(rows: int = 200, rounds: int = 30) -> None:
    """CPU against run_batch on the same rows. Goal: under 1.1x."""

    def is_right(item, result, agent):
        return result.text.endswith("dog")

    async def async_is_right(item, result, agent):
        return is_right(item, result, agent)

    def scored(score, make_agent, prompts, **arguments):
        return evaluate({"only": make_agent}, prompts, score=score, **arguments).rows

    ways = {
        "run_batch": run_batch,
        "a plain score": partial(scored, is_right),
        "an async score": partial(scored, async_is_right),
    }
    with agents() as makers:
        for path, steps in [("direct", 1), ("direct", 3), ("LiteLLM", 1)]:
            prompts, spent = [Script(steps - 1).prompt()] * rows, {way: [] for way in ways}
            for seed in range(1 + rounds):  # taking turns, so that noise falls on all alike
                for way, run in random.Random(seed).sample(list(ways.items()), len(ways)):
                    gc.freeze()
                    began = time.process_time()
                    finished(run(makers[path], prompts, concurrency=40, progress=False))
                    spent[way].append(time.process_time() - began)
            base = spent.pop("run_batch")[1:]
            print(f"  {path}, {steps}-step rows: {statistics.median(base) / rows * 1000:.2f} ms")
            for way, seconds in spent.items():
                ratios = [a / b for a, b in zip(seconds[1:], base, strict=True)]
                print(f"    {way}: {statistics.median(ratios):.3f}x", flush=True)


def peers(rounds: int = 3) -> None:
    """CPU seconds for 2,000 one-step rows, after a warm-up. Goal: half of the better peer's."""
    program, spent = Path(__file__).with_name("evaluators.py"), {name: [] for name in PACKAGES}
    with serve() as origin:
        for _ in range(rounds):
            for name, packages in PACKAGES.items():
                python = interpreter(packages) if packages else sys.executable
                spent[name].append(float(subprocess.check_output([python, program, name, origin])))
    for name, seconds in spent.items():
        used = ", ".join(versions(PACKAGES[name])) if PACKAGES[name] else "this checkout"
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"  {name}: {statistics.median(seconds):.1f} s ({spread}); {used}")


def intervals(trials: int = 4000) -> None:
    """How often they hold the true score and difference: mean (and worst). Goal: about 95%."""
    for case in CASES:
        cells = [cell for n in (20, 500) for cell in coverage(case, n, trials, seed=1).T]
        shown = [f"{cell.mean():.1%} ({cell.min():.0%})" for cell in cells]
        print("  {}: with 20 inputs {} and {}, with 500 {} and {}".format(case, *shown))


if __name__ == "__main__":
    os.environ.update(OFFLINE, NO_PROXY="127.0.0.1")
    parts = {part.__name__: part for part in (overhead, peers, intervals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        print(f"{name}: {parts[name].__doc__}", flush=True)
        parts[name]()
