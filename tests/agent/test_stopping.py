"""A turn can be stopped at any point, from anywhere, and leaves nothing behind."""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from fake_provider import Call, Fail, Reply
from fake_provider.client_side import Weather, finish_program, forecasts, start_program, until
from support.agents import ROUTES

import stepframe
from stepframe import Agent, ToolCall, tool
from stepframe.testing import ScriptedModel

ENDLESS = Reply("word " * 20, stall_after=12)
PRICES = {"input": 1.0, "output": 1.0}
WAITS = {  # where a turn can be kept waiting
    "for the headers": Reply("Hello", delay=60),
    "for the next event": ENDLESS,
    "to retry": Fail(429, "Wait", {"retry-after": 50}),
}


def statuses(agent):
    frame = agent.messages
    return list(frame.status[frame.role == "tool"])


def echo(request):
    return f"You said {request.texts[-1][1]}"


@pytest.fixture
def ctrl_c():
    """A function that presses Ctrl-C for this process, from any thread."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("route", ROUTES)
def test_a_break_closes_the_connection_and_keeps_the_cost(route, server, make, via):
    server.script(ENDLESS, "Whole.")
    agent = make(route, prices=PRICES)
    for _ in via.iterate(agent, "Hi"):
        break
    until(lambda: not server.open_streams, via.idle)
    row = agent.messages.iloc[-1]
    assert (row.content, row.status) == ("word", "partial")
    assert row.usd == agent.usage["usd"] > 0
    assert via.run(agent).text == "Whole."


def test_a_break_keeps_results_and_starts_nothing_more(server, make, via):
    weather = Weather()
    server.script(Reply(calls=forecasts("Oslo", "Lima"), usage=(100, 20)))
    agent = make(tools=[weather.forecast])
    for delta in via.iterate(agent, "Weather?"):
        if delta["type"] == "tool_response":
            break
    via.idle()
    assert (weather.asked, statuses(agent)) == (["Oslo"], ["ok", "pending"])
    assert (agent.usage["prompt_tokens"], len(server.requests)) == (100, 1)


@pytest.mark.parametrize("route", ["anthropic", "direct"])
@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_while_waiting(wait, route, server, make, ctrl_c):
    def respond(request):
        threading.Timer(0.05, ctrl_c).start()
        return WAITS[wait]

    server.respond, agent = respond, make(route)
    with pytest.raises(KeyboardInterrupt) as held:  # a REPL keeps the traceback too
        agent.run("Hi")
    until(lambda: not server.open_streams)
    server.script("Whole.")
    assert agent.run().text == "Whole."
    assert (len(server.requests), held.value.__context__) == (2, None)


@pytest.mark.parametrize("route", ["anthropic", "direct"])
@pytest.mark.parametrize("wait", WAITS)
def test_cancellation_while_waiting(wait, route, server, make):
    async def main():
        task = asyncio.create_task(agent.arun("Hi"))
        await asyncio.to_thread(until, lambda: server.requests)
        await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        await asyncio.to_thread(until, lambda: not server.open_streams)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return await agent.arun()

    server.script(WAITS[wait], "Whole.")
    agent = make(route)
    assert asyncio.run(main()).text == "Whole."
    assert len(server.requests) == 2


@pytest.mark.parametrize("how", ["ctrl-c", "cancel"])
@pytest.mark.parametrize("kind", ["plain", "async"])
def test_stopping_among_parallel_tools_keeps_what_finished(kind, how, server, make, ctrl_c):
    started, release, stop = [], threading.Event(), [ctrl_c]

    @tool(parallel=True)
    def quick():
        started.append("quick")
        return "kept"

    def plain():
        started.append("slow")
        threading.Timer(0.2, stop[0]).start()
        release.wait(30)

    async def awaiting():
        await asyncio.to_thread(plain)

    def later():
        started.append("later")

    async def cancelled():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        stop[0] = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            await agent.arun("Go.")
        finally:
            release.set()

    slow = tool(name="slow", parallel=True)(plain if kind == "plain" else awaiting)
    server.script(Reply(calls=[Call(name, {}) for name in ("slow", "quick", "later")]), "Done.")
    agent = make("direct", tools=[quick, slow, later])
    with pytest.raises((KeyboardInterrupt, asyncio.CancelledError)):
        agent.run("Go.") if how == "ctrl-c" else asyncio.run(cancelled())
    release.set()
    assert statuses(agent) == ["interrupted", "ok", "pending"]
    assert agent.run().text == "Done."
    assert sorted(started) == ["later", "quick", "slow"]
    assert server.requests[-1].results[1][1] == "kept"


def test_cancellation_at_every_turn_of_the_event_loop(server, make):
    def respond(request):
        return "Sunny." if request.results else Reply("Checking.", forecasts("Oslo", "Lima"))

    async def forecast(city: str):
        started.append(city)
        await asyncio.sleep(0)

    async def main():
        for turns in count(1):
            started.clear()
            agent = make("direct", tools=[forecast])
            task = asyncio.create_task(agent.arun("Weather?"))
            for _ in range(turns):
                await asyncio.sleep(1e-6)
            if not task.cancel():
                return turns
            await asyncio.wait([task])
            assert task.cancelled()
            so_far = list(started)
            await asyncio.sleep(0.001)
            assert started == so_far
            assert (await agent.arun()).text == "Sunny."
            assert statuses(agent).count("ok") <= len(started) == len(set(started))

    server.respond, started = respond, []
    assert asyncio.run(main()) > 3
    until(lambda: not server.open_connections)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_on_entering_any_function_of_ours():
    """Python delivers a signal when a function starts, so this is where a real one lands."""
    ours, stuck = str(Path(stepframe.__file__).parent), []

    def interrupt_at(target):
        numbers = count()

        def trace(frame, event, argument):
            if frame.f_code.co_filename.startswith(ours) and next(numbers) == target:
                places.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}")
                raise KeyboardInterrupt

        return trace

    for target in count():
        weather, places, tracer = Weather(), [], sys.gettrace()
        calls = [ToolCall("forecast", {"city": city}) for city in ("Oslo", "Lima")]
        model = ScriptedModel(["Checking.", *calls], *["Sunny."] * 3)
        agent = Agent(model=model, tools=[weather.forecast])
        try:
            sys.settrace(interrupt_at(target))
            with suppress(KeyboardInterrupt):
                agent.run("Weather?")
            sys.settrace(tracer)
            if not places:
                break
            assert agent.run("Go on.").text == "Sunny."
            assert len(weather.asked) == len(set(weather.asked))
            assert len(weather.asked) <= sum(s in ("ok", "interrupted") for s in statuses(agent))
        except Exception as error:
            stuck.append(f"{places[0]}: {error!r}")
    assert target > 50 and not stuck, "\n".join(stuck)


def test_a_thousand_abandoned_turns_leak_nothing(server, make, via):
    def abandon(turns):
        for _ in range(turns):
            for _ in via.iterate(make("direct"), "Hi"):
                break
        until(lambda: not server.open_connections, via.idle)
        tasks = asyncio.all_tasks(via.loop) if via.name == "async" else ()
        return len(os.listdir("/dev/fd")), threading.active_count(), len(tasks)

    server.respond = lambda request: Reply("word", stall_after=2)
    gc.disable()  # closing must not wait for a collection
    try:
        before, after = abandon(5), abandon(1000)
    finally:
        gc.enable()
    assert all(now <= then for now, then in zip(after, before, strict=True)), (before, after)


@pytest.mark.parametrize("route", ["openai", "anthropic", "direct"])
def test_agents_in_threads_get_their_own_answers(route, server, make):
    def converse(number):
        agent = make(route)
        return agent.run(f"{number}a").text, asyncio.run(agent.arun(f"{number}b")).text

    server.respond = echo
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(converse, range(16)))
    assert answers == [(f"You said {n}a", f"You said {n}b") for n in range(16)]


def test_a_turn_can_move_from_thread_to_thread(server, make):
    server.script(Reply("Let me see.", forecasts("Oslo")), "It is sunny.")
    deltas, seen = make(tools=[Weather().forecast]).chat("Oslo?"), []
    while not seen or seen[-1]["type"] != "done":
        with ThreadPoolExecutor(1) as pool:  # as a web server iterates a response
            seen.append(pool.submit(next, deltas).result())
    assert seen[-1]["text"] == "It is sunny."


@pytest.mark.parametrize("model", [None, "lm_studio/local"], ids=["carried", "stock"])
def test_several_event_loops_one_after_another(model, server, make):
    async def leave_half_way():
        held.append(agent.achat("Hi"))
        await anext(held[-1])

    agent, held, server.respond = make("openai", model, retries=0), [], echo
    for word in ("one", "two", "three"):
        server.script(ENDLESS)
        asyncio.run(leave_half_way())
        assert asyncio.run(agent.arun(word)).text == f"You said {word}"
    until(lambda: not server.open_streams, seconds=3)


@pytest.mark.parametrize("route", ["openai", "direct"])
def test_a_forked_child_shares_no_connection_or_loop(route, server, make, via):
    async def forecast(city: str):  # under `run` it needs a loop on another thread
        return city

    def converse(name):
        for number in range(3):
            assert agent.run(f"{name}{number}").text == f"You said {name}{number}"
        assert asyncio.run(agent.arun(name)).text == f"You said {name}"

    def respond(request):
        asked = sum(role == "user" for role, _ in request.texts)
        return echo(request) if len(request.results) == asked else Reply(calls=forecasts("Oslo"))

    server.respond, agent = respond, make(route, tools=[forecast], retries=0, timeout=20)
    agent.run("Before")
    via.run(agent, "Before")
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=converse, args=[name], daemon=True) for name in "ab"]
    for child in children:
        child.start()
    converse("parent")
    for child in children:
        child.join(30)
    assert [child.exitcode for child in children] == [0, 0]
    assert via.run(agent, "After").text == "You said After"


def test_a_program_ends_quietly_with_turns_and_tools_under_way(server):
    source = """
        import asyncio, sys, time
        from stepframe import Agent, OpenAICompatible, tool

        @tool(timeout=0.01)
        def forever():
            time.sleep(1000)

        def agent():
            return Agent(model=OpenAICompatible("m", sys.argv[1]), tools=[forever])

        async def start():
            held.append(agent().achat("Hi"))
            return await anext(held[-1])

        print(agent().run("Hi").text)
        held = [agent().chat("Hi")]
        next(held[0])
        asyncio.run(start())
        asyncio.new_event_loop().run_until_complete(start())
    """
    server.script(Reply(calls=[Call("forever", {})]), "Gave up.", *[ENDLESS] * 3)
    program = start_program(source, server.url + "/v1")
    assert finish_program(program) == "Gave up.\n"
