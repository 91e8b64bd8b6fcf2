"""Turn support tickets into typed columns, within a budget. A second run reads the checkpoint."""

from typing import Literal

import pandas as pd
from pydantic import BaseModel

from stepframe import Agent, run_batch

ORDERS = {1042: {"item": "kettle", "amount": 59.0}, 1077: {"item": "lamp", "amount": 24.5}}
TICKETS = pd.Series(
    {
        "T-1": "Order 1042 is two weeks late and I need it by Friday!",
        "T-2": "I was charged twice for order 1077.",
        "T-3": None,
        "T-4": "Do you sell a lamp shade in green?",
    },
    name="body",
)


class Ticket(BaseModel):
    topic: Literal["delivery", "billing", "product"]
    order_id: int | None
    amount: float | None
    urgent: bool


def find_order(order_id: int) -> dict:
    """Look up an order's item and amount."""
    return ORDERS.get(order_id, {"error": "no such order"})


def make_agent() -> Agent:
    return Agent("Classify the ticket. Look up the order if it names one.", tools=[find_order])


if __name__ == "__main__":
    results = run_batch(
        make_agent, TICKETS, json_mode=Ticket, max_usd=0.05, checkpoint="tickets.db"
    )
    print(results.to_string())
