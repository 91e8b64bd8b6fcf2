"""A priced model for batches, and a way to run one sync or async."""

import asyncio

from stepframe import Agent, arun_batch, run_batch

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
