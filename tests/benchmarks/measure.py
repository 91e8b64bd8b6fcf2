"""The clocks and the checks. They live here, not in the drivers, so that all are judged alike."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from typing import Any

from routes import Route
from script import Script
from workload import CALLS, OnText, make_tools

Sample = dict[str, float]


class Player:
    """One driver, on one route, through its sync or its async API."""

    def __init__(self, driver: Any, route: Route, mode: str) -> None:
        self.driver, self.model, self.loop = driver, driver.connect(route), None
        if mode == "async":
            import asyncio  # late, so that a sync driver's cold start does not pay for it

            self.loop = asyncio.new_event_loop()

    def build(self, tools: list[Any], parallel: bool = False) -> Any:
        opt_in = parallel and getattr(self.driver, "build_parallel", None)
        return (opt_in or self.driver.build)(self.model, tools)

    def play(self, agent: Any, script: Script, on_text: OnText) -> None:
        if self.loop:
            self.loop.run_until_complete(self.driver.arun(agent, script.prompt(), on_text))
        else:
            self.driver.run(agent, script.prompt(), on_text)

    def play_together(self, agents: list[Any], script: Script, sinks: list[OnText]) -> None:
        """A task for each agent, or without a loop a thread."""
        prompts = [script.prompt()] * len(agents)
        if self.loop:
            import asyncio

            turns = map(self.driver.arun, agents, prompts, sinks)
            self.loop.run_until_complete(asyncio.gather(*map(self.loop.create_task, turns)))
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(len(agents)) as pool:
                list(pool.map(self.driver.run, agents, prompts, sinks))

    def settle(self) -> None:
        """Let background work end (LiteLLM logs so), or it is billed to the next sample."""
        for _ in range(500):
            before = time.process_time()
            if self.loop:
                import asyncio

                self.loop.run_until_complete(asyncio.sleep(0.01))
            else:
                time.sleep(0.01)
            if time.process_time() - before < 0.001:
                return

    def timed(self, work: Callable[[], object]) -> tuple[float, float]:
        """CPU seconds (all threads) and wall seconds. The collector stays on, as in real use."""
        CALLS.clear()
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        wall = time.perf_counter() - wall
        self.settle()
        return time.process_time() - cpu, wall


def check(script: Script, outputs: list[list[str]]) -> None:
    expected = "".join(script.text(turn) for turn in range(script.steps + 1))
    for deltas in outputs:
        if (text := "".join(deltas)) != expected:
            raise AssertionError(f"wrong text: {len(text)}/{len(expected)} chars, {text[-200:]!r}")
        if len(deltas) < script.chunks * (script.steps + 1):
            raise AssertionError(f"text was not streamed: {len(deltas)} deltas")
    if len(CALLS) != len(outputs) * script.steps * script.calls:
        raise AssertionError(f"wrong number of tool calls: {len(CALLS)}")


def peak_rss_mb() -> float:
    with open("/proc/self/status") as status:  # ru_maxrss would include the parent's peak
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def cold(player: Player, script: Script, launched: float) -> Sample:
    sample: Sample = {}
    deltas: list[str] = []

    def on_text(delta: str) -> None:
        if delta and not sample:
            sample["cpu_ms"] = time.process_time() * 1e3
            sample["wall_ms"] = (time.time() - launched) * 1e3
        deltas.append(delta)

    player.play(player.build(make_tools()), script, on_text)
    check(script, [deltas])
    sample["rss_mb"] = peak_rss_mb()
    player.settle()
    return sample


def construct(player: Player, script: Script) -> Sample:
    toolsets = [make_tools() for _ in range(20)]  # new functions: no schema cache hits
    start = time.process_time()
    agents = [player.build(tools) for tools in toolsets]
    cpu = time.process_time() - start
    deltas: list[str] = []
    player.timed(lambda: player.play(agents[-1], script, deltas.append))  # prove that it works
    check(script, [deltas])
    return {"cpu_us": cpu / len(agents) * 1e6}


def converse(player: Player, script: Script) -> Sample:
    agent = player.build(make_tools(), parallel=script.calls > 1)
    deltas: list[str] = []
    cpu, wall = player.timed(lambda: player.play(agent, script, deltas.append))
    check(script, [deltas])
    if not script.steps:
        return {"cpu_us": cpu / script.chunks * 1e6, "wall_us": wall / script.chunks * 1e6}
    if script.sleep_ms:
        return {"wall_ms": wall * 1e3, "cpu_ms": cpu * 1e3}
    requests = script.steps + 1
    sample = {"cpu_ms": cpu / requests * 1e3, "wall_ms": wall / requests * 1e3}
    if script.steps > 20:
        sample["first_ms"] = (CALLS[20] - CALLS[0]) / 20 * 1e3
        sample["last_ms"] = (CALLS[-1] - CALLS[-21]) / 20 * 1e3
    return sample


def swarm(player: Player, script: Script) -> Sample:
    tools = make_tools()
    agents = [player.build(tools) for _ in range(script.agents)]
    outputs: list[list[str]] = [[] for _ in agents]
    sinks = [output.append for output in outputs]
    cpu, wall = player.timed(lambda: player.play_together(agents, script, sinks))
    check(script, outputs)
    return {"cpu_ms": cpu / script.agents * 1e3, "agents_s": script.agents / wall}


def warm(player: Player, scenario: str, script: Script) -> Sample:
    """One sample of any scenario but the cold start."""
    gc.collect()
    converse(player, Script(steps=1))  # lazy imports, and a connection that idled while others ran
    return {"construct": construct, "swarm": swarm}.get(scenario, converse)(player, script)
