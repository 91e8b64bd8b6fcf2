import asyncio
import random
import warnings

import pytest
from support.batches import Clerk, batch, failing, names

from stepframe import ModelError, ToolCall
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
    clerk = Clerk(pause=lambda text: asyncio.sleep(0.03))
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
