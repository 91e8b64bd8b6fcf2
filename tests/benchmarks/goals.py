"""Stepframe's speed goals, each judged against figures from the same run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from catalog import DRIVERS, MODES, Entrant
from report import Results, Series, markdown, number, size_note
from scenarios import SCENARIOS

PATHS = {"stepframe": "LiteLLM", "stepframe_direct": "direct"}
STOCK = "stock_litellm"


class Goal(NamedTuple):
    driver: str
    route: str
    scenario: str
    figure: str
    ratio: float = 1  # how many times lower than the rival's the figure must be
    limit: float | None = None  # or else the figure's own ceiling
    stock: bool = False  # the rival is the stock LiteLLM loop, not the best peer
    label: str = ""


GOALS = [
    *(
        goal
        for route in ("openai", "anthropic")
        for goal in (
            Goal("stepframe", route, "stream", "cpu_us", 2),
            Goal("stepframe", route, "steps", "cpu_ms", label="ahead, then near 2x"),
            Goal("stepframe", route, "parallel", "wall_ms", limit=235, label="under 235 ms"),
        )
    ),
    *(
        Goal("stepframe", route, scenario, figure, 4, stock=True)
        for route in ("responses", "gemini")
        for scenario, figure in (("stream", "cpu_us"), ("steps", "cpu_ms"))
    ),
    Goal("stepframe_direct", "openai", "cold", "cpu_ms", 3),
    Goal("stepframe_direct", "openai", "cold", "rss_mb", label="lighter"),
    Goal("stepframe_direct", "openai", "stream", "cpu_us", 4),
    Goal("stepframe_direct", "openai", "paced", "cpu_us", 2),
    Goal("stepframe_direct", "openai", "steps", "cpu_ms", 4),
    Goal("stepframe_direct", "openai", "long", "cpu_ms", 4),
    Goal("stepframe_direct", "openai", "swarm", "cpu_ms", 4),
]


def best_peer(route: str, figures: dict[Entrant, float]) -> Entrant | None:
    peers = [e for e in figures if e.route == route and DRIVERS[e.driver].role == "peer"]
    return min(peers, key=figures.__getitem__, default=None)


def rival(goal: Goal, mode: str, figures: dict[Entrant, float]) -> Entrant | None:
    """The stock loop in the same mode, or the best peer in whichever mode suits it."""
    if goal.stock:
        stock = Entrant(STOCK, goal.route, mode)
        return stock if stock in figures else None
    return best_peer(goal.route, figures)


def goal_row(goal: Goal, results: dict[Entrant, Series]) -> list[str]:
    scenario = SCENARIOS[goal.scenario]
    figures = {e: series.median(goal.figure) for e, series in results.items() if not series.failed}
    ours, rivals, ratios, met = [], {}, [], {}
    for mode in MODES:
        entrant, other = Entrant(goal.driver, goal.route, mode), rival(goal, mode, figures)
        figure = figures.get(entrant)
        ratio = figures[other] / figure if figure and other else None
        ours.append(number(figure) if figure else "failed" if entrant in results else "")
        ratios.append(f"{ratio:.2f}x" if ratio else "")
        if other:
            about = [f"{other.driver} {other.mode}", size_note(scenario, results[other])]
            rivals[other] = f"{number(figures[other])} ({', '.join(filter(None, about))})"
        if figure and goal.limit:
            met[mode] = figure < goal.limit
        elif ratio:
            met[mode] = ratio >= goal.ratio
        elif entrant in results and not figure:
            met[mode] = False
    missed = [mode for mode in met if not met[mode]]
    return [
        f"{PATHS[goal.driver]}, {goal.route}",
        f"{scenario.title}, {scenario.figures[goal.figure]}",
        *ours,
        " / ".join(rivals.values()),
        *ratios,
        goal.label or f"{goal.ratio:g}x",
        f"**no** ({', '.join(missed)})" if missed else "yes" if met else "",
    ]


def ratio_table(results: Results) -> Iterator[str]:
    rows = [
        goal_row(goal, results[goal.scenario])
        for goal in GOALS
        if any(e[:2] == (goal.driver, goal.route) for e in results.get(goal.scenario, ()))
    ]
    if rows:
        headings = ["path", "scenario", "Stepframe sync", "Stepframe async", "best peer, or stock"]
        yield "### Ratios"
        yield markdown([*headings, "ratio sync", "ratio async", "goal", "met"], rows)
