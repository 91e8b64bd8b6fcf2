"""A calendar assistant that counts meetings, books free hours and cites its sources.

With neither --model nor --local it replays a recorded run of a real model.
"""

import argparse
import datetime
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import local_model
import recording
from printing import run, say, show

from stepframe import Agent, ModelError

# A 3B model is sensitive to every word here and in the tools: after a change, run --local --record.
SYSTEM = (
    "You are an expert in composing functions. You manage the user's calendar. "
    "Today is 2024-05-23.\n"
    "Make a tool call to list the day's events before you answer or book. Book only free hours."
)
QUESTIONS = [
    "How many meetings do I have today?",
    "Book a code review at the first free hour after 9 AM.",
    "Book the next two free hours today for Focus time.",
    "From memory, what is my next free hour today?",
]
WORKED_EXAMPLE = (  # for the 3B model alone
    "\n\nEach tool result starts with its source number. In your final answer, wrap every fact "
    "that you took from a tool result in a src tag with that number, like this: It is "
    '<src id="1">18 degrees</src> in Oslo. For several sources write id="1,2".'
)
BOOKED = "with all the new start times, like this: I booked {} for you."
MEETINGS = {8: "Team stand-up", 9: "Design review", 11: "Customer call", 12: "Budget meeting"}
RECORDING = Path(__file__).with_name("calendar_recording.json")
Date = Annotated[str, "YYYY-MM-DD"]


class CalendarAssistant(Agent):
    def __init__(self, **settings):
        self.days = {datetime.date(2024, 5, 23): dict(MEETINGS)}
        self.setup(SYSTEM, tools=[self.list_events, self.create_event], citations=True, **settings)

    def list_events(self, date: Date) -> dict:
        """List a day's events and its free hours."""
        day = self.day(date)
        events = [f"{day[hour]}, {hour:02}:00 to {hour + 1:02}:00" for hour in sorted(day)]
        return {"events": events, "count": f"{len(events)} meetings", **availability(day)}

    def create_event(
        self,
        title: Annotated[str, "What the event is for"],
        date: Date,
        start: Annotated[str, "HH:MM, one of the free hours"],
    ) -> dict:
        """Book a one-hour event. Refuses a time that is taken."""
        day = self.day(date)
        if start not in free_hours(day):
            raise ValueError(f"{start} is not free. Free hours: {', '.join(free_hours(day))}")
        day[int(start[:2])] = title
        return {"booked": title, "start": start, **availability(day)}

    def day(self, date):
        return self.days.setdefault(datetime.date.fromisoformat(date), {})


def availability(day):
    free = free_hours(day)
    return {"free_hours": free, "first_free_hour": min(free, default=None)}


def free_hours(day):
    return [f"{hour:02}:00" for hour in range(8, 18) if hour not in day]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", help="default: a conversation of four questions")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", metavar="NAME", help="a LiteLLM model; needs its provider's key")
    source.add_argument("--local", action="store_true", help="run SmolLM3-3B on this computer")
    parser.add_argument("--gguf", metavar="FILE", help="with --local: a model file of your own")
    parser.add_argument("--record", action="store_true", help="with --local: renew the recording")
    args = parser.parse_args()
    if (args.gguf or args.record) and not args.local:
        parser.error("--gguf and --record need --local")
    if args.record and (args.question or args.gguf):
        parser.error("--record keeps the default run: leave out the question and --gguf")
    if any(text is not None and not text.strip() for text in (args.question, args.model)):
        parser.error("the question and --model cannot be blank")
    return args


def model_settings(args, servers):
    if args.model:
        return {"model": args.model}
    if args.local:
        url = servers.enter_context(local_model.serve(args.gguf))
        if args.record:
            url = servers.enter_context(recording.record(url, RECORDING))
    else:
        say("This is a replay: the replies were recorded from SmolLM3-3B. The loop and tools run.")
        say("To go live, add --local (no key; a 6.2 GB download) or --model NAME.")
        url = servers.enter_context(recording.replay(RECORDING))
    return small_model(url)


def small_model(url):
    def remind(step):
        step.messages[0]["content"] += WORKED_EXAMPLE
        booked = '"booked"' in step.messages[-1]["content"]
        local_model.remind(step, BOOKED if booked else "like this: You have {} today.")

    return {**local_model.SETTINGS, "api_base": url, "before_step": remind}


def main():
    args = parse_arguments()
    with ExitStack() as servers:
        agent = CalendarAssistant(**model_settings(args, servers))
        for question in [args.question] if args.question else QUESTIONS:
            say(f"\n> {question}")
            try:
                show(agent.chat(question))
            except ModelError as error:
                if error.message == recording.NOT_RECORDED:
                    raise SystemExit(error.message) from None
                raise
    history = agent.messages
    history = history.assign(content=history["tool"].fillna(history["content"]))
    say("\n" + history[["turn", "role", "content", "arguments"]].to_string(max_colwidth=42))
    usage = agent.usage
    cost = "cost unknown" if usage["usd"] is None else f"${usage['usd']:.4f}"
    tokens = f"{usage['prompt_tokens']} tokens in, {usage['completion_tokens']} out"
    say(f"\n{usage['requests']} requests, {tokens}, {cost}")


if __name__ == "__main__":
    run(main, [local_model.LocalModelError])
