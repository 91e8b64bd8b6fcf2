"""A turn that is stopped at a random moment, by a real signal or a cancellation, and resumed."""

import asyncio
import faulthandler
import itertools
import random
import signal
import statistics
import sys
import time
import traceback
from collections import Counter

from fake_provider.client_side import until

from stepframe import Agent, ToolCall, tool
from stepframe._runtime.drivers import GRACE
from stepframe._storage.store import Store
from stepframe.testing import ScriptedModel
from support.stores import query

SHAPES = list(itertools.product([0, 2], [False, True]))  # sub-agents deep, and parallel_tools
KINDS = ("approved", "plain", "awaited", "yielding")


class Worker(ScriptedModel):
    """Calls each of these tools once, then repeats their results. It keeps no state."""

    def __init__(self, names):
        self.names = names

    def stream(self, request):
        messages = request["messages"]
        results = [message["content"] for message in messages if message["role"] == "tool"]
        task = messages[0]["content"]
        calls = [ToolCall(name, {"message": f"{task}/{name}"}, name) for name in self.names]
        reply = "|".join(results).replace(" ", "_") if results else calls
        return ScriptedModel(reply).stream(request)


class Trial:
    def __init__(self, db, number, dice):
        self.db, self.session, self.ran = db, f"trial {number}", []
        self.depth, self.parallel = self.shape = SHAPES[number % len(SHAPES)]
        self.changes_agent = bool(db) and dice.random() < 0.5
        self.agent, self.is_approved = self.build(), False
        self.frame = self.agent.messages if dice.random() < 0.1 else None
        self.kind = self.shape, self.frame is None
        assert self.agent.run("top").reason == "paused"

    def build(self):
        def plain(message):
            self.ran.append(message)
            return {"did": message}

        async def awaited(message):
            self.ran.append(message)
            await asyncio.sleep(0)
            return {"did": message}

        def yielding(message):
            self.ran.append(message)
            yield "working"
            return {"did": message}

        approved = tool(name="approved", needs_approval=True)(lambda message: plain(message))
        tools, names = [approved, plain, awaited, yielding], KINDS
        setup = {"parallel_tools": self.parallel, "prices": {"input": 1, "output": 1}}
        for level in range(self.depth):
            helper = Agent(model=Worker(names), tools=tools, **setup)
            names = ("left", "right") if level and self.parallel else ("helper",)
            tools = [helper.as_tool(name, "Helps.") for name in names]
        store = {"db": self.db, "session": self.session} if self.db else {}
        return Agent(model=Worker(names), tools=tools, **setup, **store)

    def approve(self):
        for call in [] if self.is_approved else self.agent.pending:
            if call.name == "approved":
                self.agent.approve(call)
        self.is_approved = True

    def finish(self):
        """Carry on, check what ran, and give the number of `interrupted` calls that had not."""
        requests = self.agent.usage["requests"]
        if self.changes_agent:
            self.agent = self.build()
            assert not self.is_approved or self.agent.usage["requests"] >= requests
        self.approve()
        result = self.agent.run()
        assert result.reason == "stop", "an approval was lost"
        answers = result.text.split("|")
        assert len(answers) == len(KINDS) * (2 if self.depth and self.parallel else 1), answers
        done = [answer.split('"')[3] for answer in answers if answer.startswith('{"did"')]
        assert len(done) + result.text.count("may_have_run") == len(answers), answers
        deadline = time.monotonic() + 0.5  # a thread that has been let through may be slow
        while len(self.ran) < len(answers) and time.monotonic() < deadline:
            time.sleep(0.001)
        assert len(self.ran) == len(set(self.ran)) and set(done) <= set(self.ran), self.ran
        if self.frame is not None and not self.changes_agent:
            assert self.frame.content.iloc[-1] == result.text
        if self.db:
            assert self.build().run().text == result.text  # it is stored, and the session is free
        return len(answers) - len(self.ran)


def with_ctrl_c(trial, seconds):
    """A timer's signal, since one sent from a thread would land only where threads switch."""
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            trial.approve()
            trial.agent.run()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt as error:
        return error


def with_cancel(trial, seconds):
    async def main():
        task, deadline = asyncio.create_task(trial.agent.arun()), time.monotonic() + seconds
        while time.monotonic() < deadline and not task.done():
            await asyncio.sleep(0)  # a timer would round the moment to a millisecond
        if task.cancel():
            await asyncio.wait([task])
            assert task.cancelled()
            if trial.db and time.monotonic() - deadline > GRACE:  # it is freed in the background
                holder = f"SELECT holder FROM stepframe_sessions WHERE name = '{trial.session}'"
                until(lambda: query(trial.db, holder) == [(None,)])
            return asyncio.CancelledError()
        task.result()

    trial.approve()
    return asyncio.run(main())


def interrupt_often(pipe, db, how, times, seed):
    """Sends the counts, and the failures. Only the trials that were really stopped count."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: None  # Python drops a Ctrl-C that lands in a finalizer
    stop = {"ctrl-c": with_ctrl_c, "cancel": with_cancel}[how]
    dice, lengths, counts, failures = random.Random(seed), {}, Counter(), []
    neighbour = db and Store(db, "neighbour")
    for number in itertools.count():
        faulthandler.dump_traceback_later(50, exit=True, file=sys.__stderr__)
        stopped = None  # its traceback is kept while the agent carries on, as a REPL keeps it
        try:
            if neighbour:  # its hold keeps connections open, which is the quicker case
                neighbour.release() if dice.random() < 0.1 else neighbour.hold()
            trial = Trial(db, number, dice)
            known, began = lengths.setdefault(trial.kind, []), time.monotonic()
            if len(known) < 2 or dice.random() < 0.05:
                stop(trial, 40)
                known.append(time.monotonic() - began)
            else:
                stopped = stop(trial, dice.uniform(1e-6, statistics.median_low(known[-5:])))
            counts["never started"] += trial.finish()
        except Exception:
            where = traceback.format_exception(stopped) if stopped else []
            failures.append("".join([*where, traceback.format_exc()]))
        counts["stopped"] += stopped is not None
        if counts["stopped"] >= times or len(failures) >= 5:
            return pipe.send((counts, failures))
        pipe.send(None)
