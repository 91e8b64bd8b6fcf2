"""A priced model for batches, and a way to run one sync or async."""

import asyncio
import json
import os
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, Field

from stepframe import Agent, arun_batch, run_batch
from stepframe.schema import Int, structured_outputs_gen

DOLLAR_A_TOKEN = {"input": 1e6, "output": 0}


def batch(via, *args, **kwargs):
    kwargs.setdefault("progress", False)
    if via.name == "sync":
        return run_batch(*args, **kwargs)
    return via.loop.run_until_complete(arun_batch(*args, **kwargs))


class Clerk:
    """A model that takes `steps` requests to answer `answer(message)`, for `usd(message)`."""

    def __init__(self, answer=str.upper, usd=lambda text: 1, steps=1, pause=None, name="clerk"):
        self.answer, self.usd, self.steps, self.name = answer, usd, steps, name
        self.pause = pause or (lambda text: asyncio.sleep(0.001))
        self.asked, self.open, self.widths, self.billed = [], 0, [], 0

    def agent(self, **setup):
        def look():
            return "nothing"

        return Agent(model=self, **{"prices": DOLLAR_A_TOKEN, "tools": [look]} | setup)

    async def astream(self, request):
        messages = request["messages"]
        text = str(next(m["content"] for m in messages if m["role"] == "user"))
        self.asked.append(text)
        self.open += 1
        self.widths.append(self.open)
        try:
            await self.pause(text)
        finally:
            self.open -= 1
        if sum(m["role"] == "tool" for m in messages) + 1 < self.steps:
            delta = {"tool_calls": [{"index": 0, "function": {"name": "look", "arguments": "{}"}}]}
        else:
            delta = {"content": self.answer(text)}
        self.billed += (usd := self.usd(text))
        usage = {"prompt_tokens": usd, "completion_tokens": 1}
        yield {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}


def names(count):
    return [f"row {number}" for number in range(count)]


def failing(error, on):
    def answer(text):
        if on(text):
            raise error
        return text.upper()

    return answer


class Mailer:
    """A model that sends one e-mail for a dollar, and then answers with the receipt for another."""

    name = "mailer"

    def __init__(self, outbox, answer=None):
        self.outbox, self.answer, self.billed = Path(outbox), answer, 0

    def sent(self):
        return sorted(self.outbox.read_text().splitlines()) if self.outbox.exists() else []

    def send(self, to: str):
        with self.outbox.open("a") as outbox:
            outbox.write(f"{to}\n")
        return f"{to} {os.urandom(4).hex()}"

    def agent(self, **setup):
        return Agent(model=self, **{"prices": DOLLAR_A_TOKEN, "tools": [self.send]} | setup)

    async def astream(self, request):
        """`answer` may raise, or give another finish reason."""
        said = {message["role"]: message["content"] for message in request["messages"]}
        await asyncio.sleep(0.001)
        if "tool" in said:
            delta, finish = {"content": said["tool"]}, self.answer and self.answer(said["user"])
        else:
            call = {"name": "send", "arguments": json.dumps({"to": said["user"]})}
            delta, finish = {"tool_calls": [{"index": 0, "function": call}]}, "stop"
        self.billed += 1
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        yield {"choices": [{"delta": delta, "finish_reason": finish or "stop"}], "usage": usage}


class Address(BaseModel):
    """Where it goes."""

    city: str = Field(description="In English.", min_length=1)


class Order(BaseModel):
    topic: Literal["delivery", "billing"]
    due: date | None = None
    addresses: list[Address] = []


def version_1_calls(clerk):
    """The calls with which release 0.1.0 wrote tests/data/version-1-checkpoint.sql."""
    briefed = partial(clerk.agent, system_message="Be brief.")
    order = '{"topic": "billing", "due": "2026-01-02", "addresses": [{"city": "Köln"}]}'
    table = pd.DataFrame({"n": range(500), "day": pd.Timestamp("2026-01-02")})
    return [
        (clerk.agent, ["a", "a", "naïve"], {}),
        (briefed, ["a", ["Look", table]], {}),
        (briefed, [order], {"json_mode": Order}),
        (briefed, ['{"n": 1}'], {"json_mode": structured_outputs_gen("n", [Int("n", "A count.")])}),
        (briefed, ['{"n": 1}'], {"json_mode": True}),
    ]
