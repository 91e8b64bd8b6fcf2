"""How many calendar tasks does the local model get right?

    python tests/benchmarks/calendar_run.py {tuning,held-out} [--local [--peer] [--api-base URL]]

Without `--local` it replays the recorded run, and the repository has that of the held-out half.
`--peer` gives the same system message and tools to Pydantic AI, which must be installed.
"""

import argparse
import sys
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from pathlib import Path

from calendar_tasks import EVENTS, HELD_OUT, KINDS, TUNING, score

from stepframe.experiments import evaluate

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from calendar_assistant import CalendarAssistant
from calendar_tools import Calendar
from local_model import LocalModelError, recorded, serve
from printing import run, say

MAX_STEPS = 6
HALVES = {"tuning": TUNING, "held-out": HELD_OUT}


class Conversation(CalendarAssistant):
    """It takes a task's messages one turn at a time."""

    def __init__(self, settings):
        super().__init__(Calendar(EVENTS), max_steps=MAX_STEPS, **settings)

    async def arun(self, messages, **arguments):
        for message in messages:
            result = await super().arun(message, **arguments)
        return result


def recording_of(half):
    return Path(__file__).with_name("recordings") / f"calendar-{half}.jsonl"


def is_right(task, answer, calendar):
    events = [
        (e.title, str(e.start.date()), f"{e.start:%H:%M}", f"{e.end:%H:%M}")
        for e in calendar.events
    ]
    return score(task, answer, events)


def measure(tasks, settings, **arguments):
    return evaluate(
        {"stepframe": partial(Conversation, settings)},
        tasks,
        prompt=attrgetter("messages"),
        score=lambda task, result, agent: is_right(task, result.text, agent.calendar),
        **arguments,
    )


def with_stepframe(args):
    tasks = HALVES[args.half]
    with recorded(recording_of(args.half), args.local, args.api_base) as settings:
        evaluation = measure(tasks, settings, concurrency=1)
    rows = evaluation.rows.fillna({"text": "", "error": ""})
    for task, row in zip(tasks, rows.itertuples(), strict=True):
        say(f"{row.score:.0f} {' > '.join(task.messages)} -> {row.error or row.text}")
    say(f"\n{evaluation}")
    return [task for task, right in zip(tasks, rows.score, strict=True) if right]


def with_peer(args):
    from calendar_peer import converse

    def attempt(task, url):
        say(f"\n> {' > '.join(task.messages)}")
        calendar = Calendar(EVENTS)
        return is_right(task, converse(calendar, task.messages, url, MAX_STEPS), calendar)

    with nullcontext(args.api_base) if args.api_base else serve() as url:
        return [task for task in HALVES[args.half] if attempt(task, url)]


def main():
    parser = argparse.ArgumentParser(description="Score the calendar assistant on the local model.")
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("--local", action="store_true", help="run the model, and record it anew")
    parser.add_argument("--peer", action="store_true", help="with --local: use Pydantic AI instead")
    parser.add_argument("--api-base", help="with --local: a server that is already running")
    args = parser.parse_args()
    if (args.peer or args.api_base) and not args.local:
        parser.error("--peer and --api-base need --local")
    right = with_peer(args) if args.peer else with_stepframe(args)
    say(f"\n{len(right)} of {len(HALVES[args.half])} right")
    for kind, tasks in KINDS.items():
        say(f"  {kind}: {sum(task in right for task in tasks)}")


if __name__ == "__main__":
    run(main, [LocalModelError])
