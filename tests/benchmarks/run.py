"""Measure the overhead of agent libraries against a scripted loopback model (needs Linux and uv).

    python tests/benchmarks/run.py                                    # everything
    python tests/benchmarks/run.py -d stepframe agno -r anthropic -s stream steps
    python tests/benchmarks/run.py --small -n 1                       # check that all drivers work

Tables go to stdout, progress to stderr. The exit status is 1 if a driver failed.
Virtual environments go under $BENCH_VENVS (default: a folder in the temp directory).
"""

from __future__ import annotations

import argparse
import signal
import sys
import time
from contextlib import ExitStack, closing

from catalog import DRIVERS, MODES, Entrant
from goals import best_peer, ratio_table
from processes import Worker, WorkerError, serve
from report import Results, Series, conditions, scenario_tables
from routes import ROUTES
from scenarios import SCENARIOS

BUDGET_S = 3  # after this long on a scenario, a driver that trails gets no further repeat


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("-d", "--drivers", nargs="+", choices=DRIVERS, default=list(DRIVERS))
    add("-r", "--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    add("-m", "--modes", nargs="+", choices=MODES, default=MODES)
    add("-s", "--scenarios", nargs="+", choices=SCENARIOS, help="run these, on every chosen route")
    add("-n", "--repeats", type=int, default=3)
    add("--small", action="store_true", help="give every driver the smaller sizes")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not any(entrants(route, args) for route in args.routes):
        parser.error("none of these drivers has such a route and mode")
    return args


def entrants(route: str, args: argparse.Namespace) -> list[Entrant]:
    return [
        Entrant(name, route, mode)
        for name, driver in DRIVERS.items()
        for mode in driver.modes
        if name in args.drivers and route in driver.routes and mode in args.modes
    ]


def scenarios(route: str, args: argparse.Namespace) -> list[str]:
    if args.scenarios:
        return [name for name in SCENARIOS if name in args.scenarios]
    return [name for name, scenario in SCENARIOS.items() if route in scenario.routes]


def take_sample(worker: Worker, name: str, series: Series) -> None:
    try:
        if name != "cold":
            worker.ensure_started()  # off the clock: an import is no reason to lose a repeat
        start = time.monotonic()
        series.samples.append(worker.sample(name, series.script))
    except WorkerError as error:
        series.failed = True
        print(name, *worker.entrant, f"failed:\n{error}", file=sys.stderr)
    else:
        series.seconds += time.monotonic() - start
        figures = (f"{key}={value:.1f}" for key, value in series.samples[-1].items())
        print(name, *worker.entrant, *figures, f"({series.seconds:.1f} s)", file=sys.stderr)


def decides_a_ratio(entrant: Entrant, name: str, results: dict[Entrant, Series]) -> bool:
    figure = next(iter(SCENARIOS[name].figures))
    figures = {e: series.median(figure) for e, series in results.items() if series.samples}
    ours = DRIVERS[entrant.driver].role == "stepframe"
    return ours or entrant == best_peer(entrant.route, figures)


def compete(name: str, workers: list[Worker], args: argparse.Namespace) -> dict[Entrant, Series]:
    """Take turns, reversing the order each round, so that a noisy spell hits all alike."""
    scenario, results = SCENARIOS[name], {}
    for worker in workers:
        small = args.small or name in DRIVERS[worker.entrant.driver].slow
        results[worker.entrant] = Series(scenario.small() if small else scenario.script)
    for repeat in range(args.repeats):
        for worker in reversed(workers) if repeat % 2 else workers:
            series = results[worker.entrant]
            wanted = series.seconds < BUDGET_S or decides_a_ratio(worker.entrant, name, results)
            if wanted and not series.failed:
                take_sample(worker, name, series)
    return results


def main() -> int:
    args = parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the children are ended too
    results: Results = {}
    start = time.monotonic()
    with serve() as origin:
        for route in args.routes:  # ratios stay within a route, so only its workers need be alive
            with ExitStack() as stack:
                chosen = entrants(route, args)
                workers = [stack.enter_context(closing(Worker(e, origin))) for e in chosen]
                for name in scenarios(route, args) if workers else ():
                    results.setdefault(name, {}).update(compete(name, workers, args))
    header = conditions(results, args.repeats, BUDGET_S, time.monotonic() - start)
    print(header, *scenario_tables(results), *ratio_table(results), sep="\n\n")
    return int(any(series.failed for rows in results.values() for series in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
