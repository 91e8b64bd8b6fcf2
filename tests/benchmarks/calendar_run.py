"""How many calendar tasks does the local model get right?

    python tests/benchmarks/calendar_run.py {tuning,held-out} [--peer] [--api-base URL]

`--peer` gives the same system message and tools to Pydantic AI, which must be installed.
"""

import argparse
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from calendar_tasks import EVENTS, HELD_OUT, KINDS, TUNING, score

from stepframe import LimitExceeded, OutputError

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from calendar_assistant import CalendarAssistant
from calendar_tools import Calendar
from local_model import SETTINGS, serve
from printing import say, show

MAX_STEPS = 6


def with_stepframe(calendar, messages, url, max_steps, **settings):
    agent = CalendarAssistant(calendar, api_base=url, max_steps=max_steps, **SETTINGS | settings)
    try:
        return [show(agent.chat(message)) for message in messages][-1]
    except (LimitExceeded, OutputError):
        return ""


def rows(calendar):
    """The calendar's events, in the form that `score` takes."""
    return [
        (e.title, str(e.start.date()), f"{e.start:%H:%M}", f"{e.end:%H:%M}")
        for e in calendar.events
    ]


def attempt(task, converse, url):
    say(f"\n> {' > '.join(task.messages)}")
    calendar = Calendar(EVENTS)
    right = score(task, converse(calendar, task.messages, url, MAX_STEPS), rows(calendar))
    say("RIGHT" if right else "WRONG")
    return right


def main():
    halves = {"tuning": TUNING, "held-out": HELD_OUT}
    parser = argparse.ArgumentParser(description="Score the calendar assistant on the local model.")
    parser.add_argument("half", choices=halves)
    parser.add_argument("--peer", action="store_true", help="use Pydantic AI instead")
    parser.add_argument("--api-base", help="a server that is already running")
    args = parser.parse_args()
    converse = import_module("calendar_peer").converse if args.peer else with_stepframe
    with nullcontext(args.api_base) if args.api_base else serve() as url:
        right = [task for task in halves[args.half] if attempt(task, converse, url)]
    say(f"\n{len(right)} of {len(halves[args.half])} right")
    for kind, tasks in KINDS.items():
        say(f"  {kind}: {sum(task in right for task in tasks)}")


if __name__ == "__main__":
    main()
