"""A triage agent hands a stored conversation over to a specialist."""

import sys
import tempfile
from pathlib import Path
from typing import Literal

from printing import run, say, show

from stepframe import Agent


def invoices() -> list[dict]:
    """The customer's latest invoices."""
    return [{"number": "F-201", "usd": 40, "paid": 2}]


def service_status() -> dict:
    """Whether each service is up."""
    return {"mail": "up", "sync": "down since 09:10"}


def hand_over(to: Literal["billing", "technical"]) -> str:
    """Pass the customer on to a specialist."""
    return f"The {to} specialist now has this conversation."


SPECIALISTS = {
    "billing": ("You are the billing specialist. Solve the customer's problem.", [invoices]),
    "technical": ("You are the technical specialist. Solve the problem.", [service_status]),
}


def specialist_of(agent):
    """Read from the history, so that any process that opens the session finds the same one."""
    handovers = agent.messages.query("tool == 'hand_over' and status == 'ok'")
    return handovers.arguments.iloc[-1]["to"] if len(handovers) else None


class Triage(Agent):
    def __init__(self, **place):
        self.setup("Find out what the customer needs, then hand over.", tools=[hand_over], **place)

    def before_step(self, step):
        if name := specialist_of(self):
            step.stop(f"I am passing you to our {name} specialist.")


def main():
    question = " ".join(sys.argv[1:]) or "I think I paid my last invoice twice."
    with tempfile.TemporaryDirectory() as folder:
        place = {"db": Path(folder, "support.db"), "session": "ticket-17"}
        with Triage(**place) as triage:
            answer = show(triage.chat(question))
        if name := specialist_of(triage):
            say(answer)
            system_message, tools = SPECIALISTS[name]
            with Agent(system_message, tools=tools, **place) as specialist:
                show(specialist.chat("Please go on from here."))


if __name__ == "__main__":
    run(main)
