"""Does explaining the queues route tickets better? A second run replays the first, at no cost."""

import os
from functools import partial
from typing import Literal

import pandas as pd
from printing import run, say

from stepframe import Agent
from stepframe.experiments import Recording, evaluate

PROMPTS = {
    "bare": "Route the ticket to a queue.",
    "explained": (
        "Route the ticket to a queue. Anything about money, refunds included, is billing. "
        "A parcel that is late, lost or was damaged on its way is delivery. "
        "How an item works, or a fault that it develops, is product."
    ),
}
TICKETS = pd.DataFrame(
    [
        ("Order 1042 is two weeks late.", "delivery"),
        ("The box was crushed and the lamp inside is cracked.", "delivery"),
        ("Tracking says that it came, but nothing is here.", "delivery"),
        ("I paid for next-day shipping and am still waiting for the parcel.", "delivery"),
        ("I was charged twice.", "billing"),
        ("I sent the faulty kettle back. Where is my money?", "billing"),
        ("Why does my invoice have a delivery fee?", "billing"),
        ("The discount code did nothing.", "billing"),
        ("Does the lamp take a dimmer?", "product"),
        ("The kettle came on time, and after a month it leaks.", "product"),
        ("For this price, the blender is far too loud.", "product"),
        ("How do I descale it?", "product"),
    ],
    columns=["body", "queue"],
)


def make_agent(prompt):
    model = os.environ.get("STEPFRAME_MODEL", "gpt-6-luna")
    return Agent(prompt, model=Recording("routing.jsonl", model))


def main():
    found = evaluate(
        {name: partial(make_agent, prompt) for name, prompt in PROMPTS.items()},
        TICKETS,
        prompt=lambda ticket: ticket["body"],
        json_mode=Literal["delivery", "billing", "product"],
        score=lambda ticket, result, agent: result.output == ticket["queue"],
        repeats=2,
        max_usd=0.05,
    )
    say(found)
    wrong = found.rows[found.rows.score == 0].join(TICKETS, on="item")
    say(f"\nWrong answers:\n{wrong[['variant', 'body', 'queue', 'text']].to_string(index=False)}")


if __name__ == "__main__":
    run(main)
