"""The other processes of the crash tests."""

import asyncio
import itertools
import multiprocessing
import os
import re
import signal
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from stepframe import Agent, HistoryError, OpenAICompatible, ToolCall, tool
from stepframe._storage import store
from stepframe.testing import ScriptedModel

CONTEXT = multiprocessing.get_context("forkserver")  # so that a worker starts in milliseconds
CONTEXT.set_forkserver_preload(
    ["stepframe._storage.store", "stepframe._models.openai_compatible", "stepframe.testing"]
    + ["aiohttp", "jsonschema", "psycopg", "pydantic.main", "urllib3", "pandas"]
)
DOLLAR_A_TOKEN = {"input": 1e6, "output": 0}


@contextmanager
def worker(job, *args):
    """Run `job(pipe, *args)`, and end it with `kill -9`."""
    ours, theirs = CONTEXT.Pipe()
    process = CONTEXT.Process(target=job, args=(theirs, *args))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def receive(pipe):
    assert pipe.poll(60), "the worker is stuck"
    return pipe.recv()


def appender(log, then=lambda: None, name="append", **options):
    @tool(name=name, description="Append a line.", **options)
    def append(line):
        with open(log, "a") as file:
            file.write(f"{line}\n")
        then()
        return f"wrote {line}"

    return append


class Relay(ScriptedModel):
    """Hands each message to its helper, and repeats the helper's answer. It keeps no state."""

    def __init__(self):
        pass

    def stream(self, request):
        last = request["messages"][-1]
        ask = ToolCall("helper", {"message": last["content"]})
        return ScriptedModel(last["content"] if last["role"] == "tool" else ask).stream(request)


def nested(depth, clerk, timeout=None, **top):
    """An agent with the settings `clerk` that is `depth` sub-agents below the one returned."""
    for _ in range(depth):
        helper = replace(Agent(**clerk).as_tool("helper", "Helps."), timeout=timeout)
        clerk = {"model": Relay(), "tools": [helper], "prices": {"input": 0, "output": 0}}
    return Agent(**clerk | top)


def each_delta(agent, message, is_async, report):
    async def consume():
        async for delta in agent.achat(message):
            report(delta)

    if is_async:
        return asyncio.run(consume())
    for delta in agent.chat(message):
        report(delta)


def work_for_ever(pipe, db, session, log, params, is_async, depth):
    store.LEASE = 0.1  # so that the next worker need not wait long
    slow = partial(appender, log, lambda: time.sleep(0.005))  # so that kills land in tools too
    tools = [
        slow(),
        slow(name="append_together", parallel=True),
        slow(name="append_approved", needs_approval=True),
    ]
    model = OpenAICompatible("gpt-4o-mini", params["api_base"], params["api_key"])
    clerk = {"model": model, "tools": tools, "max_steps": None, "prices": DOLLAR_A_TOKEN}
    agent = nested(depth, clerk, db=db, session=session)
    for message in itertools.cycle([None, "Go on."]):
        try:
            each_delta(agent, message, is_async, lambda delta: pipe.send(dict(delta)))
            while agent.pending:
                agent.approve(agent.pending[0])
                each_delta(agent, None, is_async, lambda delta: pipe.send(dict(delta)))
        except HistoryError as error:
            # A commit that the last worker sent may land after it has died.
            if not re.search("is busy|changed by another worker", str(error)):
                raise
            time.sleep(0.02)
            return work_for_ever(pipe, db, session, log, params, is_async, depth)


def die_in_the_tool(pipe, db, log, lease, is_async):
    store.LEASE = lease or store.LEASE
    append = appender(log, lambda: os.kill(os.getpid(), signal.SIGKILL))
    model = ScriptedModel(ToolCall("append", {"line": "once"}))
    agent = Agent(model=model, tools=[append], db=db, session="ticket")
    each_delta(agent, "Go.", is_async, lambda delta: None)


def approve_and_resume(pipe, db, log, is_async, depth, call_id):
    clerk = {"model": ScriptedModel("Done."), "tools": [appender(log, needs_approval=True)]}
    pipe.send("ready")
    pipe.recv()
    try:
        agent = nested(depth, clerk, db=db, session="ticket")
        agent.approve(call_id)
        each_delta(agent, None, is_async, lambda delta: None)
        pipe.send("finished")
    except HistoryError as error:
        pipe.send(str(error))


def start_a_session(pipe, db, session):
    pipe.send("ready")
    pipe.recv()
    pipe.send(Agent(model=ScriptedModel("Hello."), db=db, session=session).run("Hi.").text)
