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
SYSTEM = """You manage the user's calendar by making tool calls. Today is 2024-05-23.
Look at the calendar before you answer or book. Book only free hours.
Keep answers to one sentence, with 24-hour times, and say only what was asked."""
QUESTIONS = [
    "How many meetings do I have today?",
    "Book the first free hour after 9:00 today for a code review.",
    "Book two more one-hour events today, both called Focus time, in my next free hours.",
    "From memory, after those bookings, what is the first hour that is still free today?",
]
MEETINGS = {8: "Team stand-up", 9: "Design review", 11: "Customer call", 12: "Budget meeting"}
RECORDING = Path(__file__).with_name("calendar_recording.json")
# A CPU can take minutes over a prompt before the first token comes.
LOCAL = {"model": "openai/local", "api_key": "unused", "temperature": 0, "max_tokens": 250}
LOCAL |= {"timeout": 600, "prices": {"input": 0, "output": 0}}
Date = Annotated[str, "YYYY-MM-DD"]


class CalendarAssistant(Agent):
    def __init__(self, **settings):
        self.days = {datetime.date(2024, 5, 23): dict(MEETINGS)}
        self.setup(SYSTEM, tools=[self.list_events, self.create_event], citations=True, **settings)

    def list_events(self, date: Date) -> dict:
        """List a day's events and its free hours."""
        day = self.day(date)
        events = [event(day, hour) for hour in sorted(day)]
        return {"count": len(events), "events": events, "free_hours": free_hours(day)}

    def create_event(
        self,
        title: Annotated[str, "What the event is for"],
        date: Date,
        start: Annotated[str, "HH:MM"],
    ) -> dict:
        """Book a one-hour event. Refuses a time that is taken."""
        day = self.day(date)
        if start not in free_hours(day):
            raise ValueError(f"{start} is not free. Free hours: {', '.join(free_hours(day))}")
        hour = int(start[:2])
        day[hour] = title
        return {"booked": event(day, hour), "free_hours": free_hours(day)}

    def day(self, date):
        return self.days.setdefault(datetime.date.fromisoformat(date), {})


def event(day, hour):
    return {"title": day[hour], "start": f"{hour:02}:00", "end": f"{hour + 1:02}:00"}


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
    return {**LOCAL, "api_base": url}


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
