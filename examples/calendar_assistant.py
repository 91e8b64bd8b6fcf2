"""A calendar assistant that looks up, books, moves and cancels events, and cites its sources.

With neither --model nor --local it replays a recorded run of a real model.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import local_model
from calendar_tools import WEEK, Calendar, name_of
from printing import run, say, show

from stepframe import Agent, ModelError

SYSTEM = (
    "You are an expert in composing functions. You manage the user's calendar.\n"
    f"The coming days are: {', '.join(map(name_of, WEEK))}.\n"
    "Make a tool call before you answer: only the tools can read or change the calendar. "
    "Never guess a time. If a request depends on another event's time, find that event first. "
    "Answer in one or two sentences."
)
QUESTIONS = [
    "When is the dentist?",
    "Book a code review today from 10:30 to 11:30.",
    "Book it from 14:00 to 15:00 instead.",
    "What's on tomorrow?",
]
RECORDING = Path(__file__).with_name("calendar_recording.jsonl")
NOT_RECORDED = (
    "The recording holds only the default conversation. "
    "To ask anything else, or after changing the tools, add --local or --model NAME."
)


class CalendarAssistant(Agent):
    def __init__(self, calendar=None, citations=True, **settings):
        self.calendar = calendar or Calendar()
        self.setup(SYSTEM, tools=self.calendar.tools, citations=citations, **settings)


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
    if args.local and not args.record:
        url = servers.enter_context(local_model.serve(args.gguf))
        return {**local_model.SETTINGS, "api_base": url}
    if not args.local:
        say("This is a replay: the replies were recorded from SmolLM3-3B. The loop and tools run.")
        say("To go live, add --local (no key; a 6.2 GB download) or --model NAME.")
    return servers.enter_context(local_model.recorded(RECORDING, renew=args.record))


def main():
    args = parse_arguments()
    with ExitStack() as servers:
        agent = CalendarAssistant(**model_settings(args, servers))
        for question in [args.question] if args.question else QUESTIONS:
            say(f"\n> {question}")
            try:
                show(agent.chat(question))
            except ModelError as error:
                if args.local or args.model:
                    raise
                say(error)
                raise SystemExit(NOT_RECORDED) from None
    history = agent.messages
    history = history.assign(content=history["tool"].fillna(history["content"]))
    say("\n" + history[["turn", "role", "content", "arguments"]].to_string(max_colwidth=42))
    usage = agent.usage
    cost = "cost unknown" if usage["usd"] is None else f"${usage['usd']:.4f}"
    tokens = f"{usage['prompt_tokens']} tokens in, {usage['completion_tokens']} out"
    say(f"\n{usage['requests']} requests, {tokens}, {cost}")


if __name__ == "__main__":
    run(main, [local_model.LocalModelError])
