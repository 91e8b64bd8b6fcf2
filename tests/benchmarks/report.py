"""The samples of a run, and their Markdown tables."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from catalog import DRIVERS, Entrant
from measure import Sample
from scenarios import SCENARIOS, Scenario
from script import Script
from venvs import PYTHON, versions


@dataclass
class Series:
    """One entrant's repeats of one scenario."""

    script: Script
    samples: list[Sample] = field(default_factory=list)
    seconds: float = 0
    failed: bool = False

    def median(self, figure: str) -> float:
        return median(sample[figure] for sample in self.samples)


Results = dict[str, dict[Entrant, Series]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def markdown(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def size_note(scenario: Scenario, series: Series) -> str:
    if series.script == scenario.script:
        return ""
    return f"only {getattr(series.script, scenario.size)} {scenario.size}"


def conditions(results: Results, repeats: int, budget_s: int, seconds: float) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    used = {DRIVERS[entrant.driver].packages for rows in results.values() for entrant in rows}
    installed = sorted({version for packages in used for version in versions(packages)})
    return (
        f"{next(names, platform.machine())}, {os.cpu_count()} cores, load {os.getloadavg()[1]:.1f},"
        f" Python {PYTHON}, {seconds / 60:.1f} minutes. {', '.join(installed)}.\n\n"
        f"Medians of interleaved runs: {repeats} for Stepframe and the leading peer, and fewer for"
        f" any other driver once it has spent {budget_s} s on a scenario. A note marks a smaller"
        " size, which slow drivers get. Spread is the range of the first figure over its median."
        " Sync agents that run at once have a thread each."
    )


def scenario_row(scenario: Scenario, entrant: Entrant, series: Series) -> list[str]:
    if series.failed:
        return [*entrant, *[""] * (len(scenario.figures) + 2), "**failed**"]
    first = [sample[next(iter(scenario.figures))] for sample in series.samples]
    spread = f"{(max(first) - min(first)) / median(first):.0%}" if len(first) > 1 else ""
    figures = (number(series.median(figure)) for figure in scenario.figures)
    return [*entrant, *figures, str(len(first)), spread, size_note(scenario, series)]


def scenario_tables(results: Results) -> Iterator[str]:
    for name, scenario in SCENARIOS.items():
        if name in results:
            headings = [*Entrant._fields, *scenario.figures.values(), "runs", "spread", "note"]
            yield f"### {scenario.title.capitalize()} (`{name}`)"
            yield markdown(headings, [scenario_row(scenario, *r) for r in results[name].items()])
