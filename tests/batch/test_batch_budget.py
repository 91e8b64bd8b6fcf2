import asyncio
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from support.batches import Clerk, batch, failing, names

from stepframe import Agent, AuthError, ModelError, ToolCall, run_batch
from stepframe.testing import ScriptedModel


@pytest.mark.parametrize("concurrency, cap", [(1, 1000), (8, 3100), (40, 3000), (500, 20_000)])
def test_similar_rows_overshoot_by_less_than_one_and_every_answer_is_kept(via, concurrency, cap):
    rows, seeded = names(600), random.Random(concurrency)
    price = {row: seeded.randint(70, 130) for row in rows} | {"row 0": 70}
    clerk = Clerk(usd=price.get, steps=3, pause=lambda text: asyncio.sleep(price[text] / 1e5))
    with pytest.warns(UserWarning, match=f"of 600 rows were skipped.*max_usd={cap}") as caught:
        results = batch(via, clerk.agent, rows, concurrency=concurrency, max_usd=cap)
    assert caught[0].filename.endswith(("batches.py", "events.py"))
    assert cap <= clerk.billed < cap + 3 * 130
    assert results.usd[results.status == "ok"].sum() == clerk.billed
    assert set(results.status) == {"ok", "skipped"}
    assert "max_usd" in results.error.iloc[-1]


@pytest.mark.parametrize("cap, rows_before_full", [(1000, 41), (130, 60)])
def test_full_concurrency_comes_soon_after_the_first_row(via, cap, rows_before_full):
    async def pause(text):  # in turns of the event loop, so that a busy machine changes nothing
        for _ in range(100):
            await asyncio.sleep(0)

    clerk = Clerk(pause=pause)
    results = batch(via, clerk.agent, names(100), concurrency=40, max_usd=cap)
    assert (results.status == "ok").all()
    assert clerk.widths[:2] == [1, 1] and max(clerk.widths[:rows_before_full]) >= 33


def test_a_first_row_that_fails_cheaply_does_not_set_the_price(via):
    clerk = Clerk(failing(ModelError("no", status=400), on=lambda text: text == "row 0"))
    with pytest.warns(UserWarning):
        batch(via, clerk.agent, names(100), concurrency=50, max_usd=5)
    assert clerk.billed == 5


def test_a_cap_of_zero_sends_nothing_and_an_exact_cap_warns_of_nothing(via):
    clerk = Clerk()
    with pytest.warns(UserWarning, match="3 of 3 rows"):
        batch(via, clerk.agent, names(3), max_usd=0)
    assert not clerk.asked
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert batch(via, clerk.agent, [*names(3), None], max_usd=3).usd.sum() == 3
        with pytest.raises(UserWarning) as caught:
            batch(via, clerk.agent, names(3), max_usd=1)
    assert caught.value.results.text[0] == "ROW 0"


def test_a_row_that_never_ends_cannot_pass_the_cap(via):
    clerk = Clerk(steps=10**6)
    with pytest.warns(UserWarning):
        results = batch(via, lambda: clerk.agent(max_steps=None), names(3), max_usd=5)
    assert clerk.billed == 5 and "This row alone" in results.error[0]


def test_a_sub_agent_counts(via):
    inner = Clerk(usd=lambda text: 10)

    def make_agent():
        model = ScriptedModel(ToolCall("ask", {"message": "hi"}), "done")
        helper, free = inner.agent().as_tool("ask", "Ask."), {"input": 0, "output": 0}
        return Clerk.agent(model, tools=[helper], prices=free)

    with pytest.warns(UserWarning):
        results = batch(via, make_agent, names(9), max_usd=25)
    assert results.usd.sum() == inner.billed == 30


def test_unknown_price_raises_before_any_request(via):
    clerk = Clerk()
    with pytest.raises(ValueError, match="price of clerk is unknown"):
        batch(via, lambda: clerk.agent(prices=None), names(5), max_usd=1)
    assert not clerk.asked


def sized_rows(order):
    seeded = random.Random(order)
    sizes = {
        "short, then long": [20] * 100 + [4000] * 100,
        "growing": [int(10 * 1.04**number) for number in range(200)],
        "spread": [int(seeded.lognormvariate(5, 1.5)) + 1 for _ in range(200)],
    }
    return ["x" * size for size in sizes[order]]


@pytest.mark.parametrize("order", ["short, then long", "growing", "spread"])
@pytest.mark.parametrize("concurrency, workers", [(8, 0), (64, 0), (64, 2)])
def test_rows_of_any_size_overshoot_by_less_than_one(order, concurrency, workers):
    rows, clerk = sized_rows(order), Clerk(usd=lambda text: 30 + len(text))
    cap = sum(map(clerk.usd, rows)) / 10
    with ThreadPoolExecutor(2) as pool, pytest.warns(UserWarning, match="skipped"):
        limits = {"concurrency": concurrency, "executor": pool if workers else None}
        results = run_batch(clerk.agent, rows, max_usd=cap, progress=False, **limits)
    assert cap <= clerk.billed < cap + results.usd.max()
    assert set(results.status) == {"ok", "skipped"}


def test_a_table_counts_by_its_size(via):
    clerk = Clerk(usd=len)
    rows = [*names(20), *[["Look", pd.DataFrame({"text": ["word " * 20] * 20})]] * 40]
    with pytest.warns(UserWarning, match="skipped"):
        results = batch(via, clerk.agent, rows, max_usd=5000, concurrency=32)
    assert clerk.billed < 5000 + results.usd.max()


def test_one_long_row_does_not_slow_the_short_ones(via):
    clerk = Clerk(usd=len, pause=lambda text: asyncio.sleep(0.02))
    batch(via, clerk.agent, ["x" * 5000, *names(100)], max_usd=8000, concurrency=32)
    assert max(clerk.widths) == 32


def test_a_row_that_a_hook_turned_away_does_not_set_the_price(via):
    def guard(step):
        if step.question["content"] == "row 0":
            step.stop("No.")

    clerk = Clerk()
    with pytest.warns(UserWarning):
        batch(via, lambda: clerk.agent(before_step=guard), names(99), concurrency=50, max_usd=5)
    assert clerk.billed == 5


@pytest.mark.parametrize("how", ["run", "arun", "run_batch"])
def test_an_agent_that_a_plain_tool_runs_counts(via, how):
    inner, outer = Clerk(usd=lambda text: 10), Clerk(steps=2)

    def look():
        if how == "run_batch":
            return run_batch(inner.agent, ["hi"], progress=False).text[0]
        return getattr(inner.agent(), how)("hi")

    with pytest.warns(UserWarning):
        results = batch(via, lambda: outer.agent(tools=[look]), names(9), max_usd=30)
    assert results.usd.sum() == inner.billed + outer.billed == 36


@pytest.mark.parametrize("as_tool", [False, True])
def test_an_inner_agent_with_no_price_stops_a_capped_batch(via, as_tool):
    inner = Clerk()

    def ask(message: str):
        return inner.agent(prices=None).run(message).text

    def make_agent():
        model = ScriptedModel(ToolCall("ask", {"message": "hi"}), "done")
        helper = inner.agent(prices=None).as_tool("ask", "Ask.") if as_tool else ask
        return Clerk.agent(model, tools=[helper])

    with pytest.raises(ValueError, match="price of clerk is unknown"):
        batch(via, make_agent, names(9), max_usd=1e6)
    assert not inner.asked


def test_a_bad_key_in_a_sub_agent_stops_the_batch(via):
    inner = Clerk(failing(AuthError("bad key", status=401), on=bool))

    def make_agent():
        model = ScriptedModel(ToolCall("ask", {"message": "hi"}), "done")
        return Agent(model=model, tools=[inner.agent().as_tool("ask", "Ask.")])

    with pytest.raises(AuthError, match="bad key") as caught:
        batch(via, make_agent, names(40))
    assert len(inner.asked) <= 8 and "ok" not in set(caught.value.results.status)
