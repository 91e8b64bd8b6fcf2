"""What is measured."""

from __future__ import annotations

from typing import NamedTuple

from routes import ROUTES
from script import Script

SHRINK = 5


class Scenario(NamedTuple):
    title: str
    script: Script
    figures: dict[str, str]  # key in a sample: heading
    routes: tuple[str, ...] = ("openai",)  # where it runs unless it is asked for by name
    size: str | None = None  # the field of the script that a smaller run divides

    def small(self) -> Script:
        if self.size is None:
            return self.script
        return self.script._replace(**{self.size: getattr(self.script, self.size) // SHRINK})


PER_CHUNK = {"cpu_us": "CPU µs", "wall_us": "wall µs"}
PER_STEP = {"cpu_ms": "CPU ms", "wall_ms": "wall ms"}

# In running order: a cold start leaves a process for the rest, and a swarm bloats its heap.
SCENARIOS = {
    "cold": Scenario(
        "start to first delta",
        Script(),
        {"cpu_ms": "CPU ms", "wall_ms": "wall ms", "rss_mb": "peak MB"},
    ),
    "construct": Scenario("building an agent with 10 tools", Script(steps=1), {"cpu_us": "CPU µs"}),
    "stream": Scenario(
        "a chunk, in a burst", Script(chunks=5000), PER_CHUNK, tuple(ROUTES), size="chunks"
    ),
    "paced": Scenario("a chunk, 2 ms apart", Script(chunks=300, gap_ms=2), {"cpu_us": "CPU µs"}),
    "steps": Scenario("a step, of 20", Script(steps=20), PER_STEP, tuple(ROUTES)),
    "long": Scenario(
        "a step, of 200",
        Script(steps=200, pad=1024),
        {"cpu_ms": "CPU ms", "first_ms": "first 20", "last_ms": "last 20"},
        size="steps",
    ),
    "parallel": Scenario(
        "8 parallel tools of 200 ms",
        Script(steps=1, calls=8, sleep_ms=200),
        {"wall_ms": "wall ms", "cpu_ms": "CPU ms"},
        ("openai", "anthropic"),
    ),
    "swarm": Scenario(
        "an agent, 200 at once",
        Script(steps=3, latency_ms=50, agents=200),
        {"cpu_ms": "CPU ms", "agents_s": "agents a second"},
        size="agents",
    ),
}
