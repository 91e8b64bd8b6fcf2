"""Structured extraction: text in, a validated object out. A wrong answer is sent back."""

import datetime

from printing import run, say
from pydantic import BaseModel, Field

from stepframe import Agent

EMAIL = """Hi, please send 3 desk lamps at 24.50 each and one office chair (180.00) to
Harbour Books. We need them by 14 June 2024."""


class Item(BaseModel):
    name: str
    quantity: int = Field(ge=1)
    unit_price: float


class Order(BaseModel):
    customer: str
    due: datetime.date
    items: list[Item]


def main():
    order = Agent("Extract the order from the email.").run(EMAIL, json_mode=Order).output
    say(f"{order.customer}, due {order.due:%d %B %Y}")
    for item in order.items:
        say(f"  {item.quantity} x {item.name}")
    say(f"Total: {sum(item.quantity * item.unit_price for item in order.items):.2f}")


if __name__ == "__main__":
    run(main)
