"""Resuming after the agent has changed."""

import asyncio
from functools import partial

import pandas as pd
import pytest
from support.batches import Clerk, Mailer, batch, names

from stepframe import Agent, HistoryError, run_batch
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel


@pytest.fixture
def run(via, tmp_path):
    def run(make_agent, inputs=("a", "b"), **arguments):
        return batch(via, make_agent, inputs, checkpoint=tmp_path / "batch.db", **arguments)

    return run


def other_tool(query: str):
    """Search."""


def advising(advice):
    def before_step(step):
        step.messages[-1]["content"] += advice

    return before_step


def setting(**options):
    return lambda step: step.options.update(options)


@pytest.mark.parametrize(
    "then, now, part",
    [
        ({}, {"tools": [other_tool]}, "tools"),
        ({}, {"temperature": 0.2}, "options"),
        ({"extra_body": {"top_k": 1}}, {"extra_body": {"top_k": 2}}, "options"),
        ({}, {"extra_headers": {"anthropic-beta": "long"}}, "options"),
        ({}, {"citations": True}, "options"),
        ({}, {"before_step": advising("!")}, "prompt"),
        ({"before_step": advising("!")}, {}, "prompt"),
        ({"before_step": advising("!")}, {"before_step": advising("?")}, "prompt"),
        ({"before_step": setting(seed=1)}, {"before_step": setting(seed=2)}, "options"),
        ({}, {"before_step": lambda step: step.tools.clear()}, "tools"),
        ({}, {"before_step": lambda step: step.stop("No.")}, "prompt"),
        ({"before_step": lambda step: step.stop("No.")}, {}, "prompt"),
        ({}, {"before_step": lambda step: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_change_is_an_error_before_anything_is_sent(run, then, now, part):
    clerk = Clerk()
    first, billed = run(partial(clerk.agent, **then)), clerk.billed
    with pytest.raises(HistoryError, match=f'{part}.*on_change="redo".*on_change="keep"'):
        run(partial(clerk.agent, **now), ["new", "a", "b"], concurrency=1)
    pd.testing.assert_frame_equal(run(partial(clerk.agent, **then)), first)
    pd.testing.assert_frame_equal(run(partial(clerk.agent, **now), on_change="keep"), first)
    assert clerk.billed == billed


def test_keys_addresses_and_the_order_of_options_are_no_change(run, tmp_path):
    clerk = Clerk()
    run(partial(clerk.agent, seed=1, top_p=0.5, api_key="sk-one", api_base="http://127.0.0.1:1"))
    moved = {"api_key": "sk-two", "base_url": "http://127.0.0.1:2", "timeout": 5, "retries": 9}
    run(partial(clerk.agent, top_p=0.5, seed=1, headers={"Authorization": "Bearer x"}, **moved))
    assert clerk.billed == 2


def test_a_change_that_touches_one_late_row_is_found_and_only_that_row_is_redone(run):
    def before_step(step):
        if step.question["content"] == "row 37":
            step.question["content"] = "other"

    clerk = Clerk()
    run(partial(clerk.agent, before_step=lambda step: None), names(40))
    with pytest.raises(HistoryError, match="prompt"):
        run(partial(clerk.agent, before_step=before_step), names(40))
    run(partial(clerk.agent, before_step=before_step), names(40), on_change="redo")
    assert clerk.asked[40:] == ["other"]


def test_each_agent_finds_its_own_answers_after_a_redo(run):
    clerk = Clerk(lambda text: str(len(clerk.asked)))

    def texts(seed, **arguments):
        results = run(partial(clerk.agent, seed=seed), ["a", "a"], concurrency=1, **arguments)
        assert results.usd.tolist() == [1, 1]
        return "".join(results.text)

    assert [texts(1), texts(2, on_change="redo", max_usd=2)] == ["12", "34"]
    assert [texts(2), texts(1), texts(1, on_change="keep")] == ["34", "12", "12"]
    assert [texts(2, on_change="redo"), texts(3, on_change="keep")] == ["34", "34"]
    assert clerk.billed == 4


def ask_plainly(question, advice, step):
    hint = yield from step.ask([{"role": "user", "content": question}])
    step.messages[-1]["content"] += f"{hint}{advice}"


async def ask_twice(question, advice, step):
    asked = [step.ask([{"role": "user", "content": text}]) for text in (question, "and?")]
    try:
        step.messages[-1]["content"] += f"{await asyncio.gather(*asked)}{advice}"
    except Exception:
        step.stop("The hook failed.")


def ask_another_agent(question, advice, step):
    helper = Agent(model=HELPER, prices={"input": 0, "output": 0})
    step.messages[-1]["content"] += f"{helper.run(question).text}{advice}"


HELPER = Clerk(lambda text: f"hint {len(HELPER.asked)}")


@pytest.mark.parametrize("hook", [ask_plainly, ask_twice, ask_another_agent])
def test_a_hooks_own_requests_are_compared_and_not_sent_again(run, hook):
    clerk = Clerk(lambda text: f"reply {len(clerk.asked)}")

    def resume(question, advice):
        return run(partial(clerk.agent, before_step=partial(hook, question, advice)))

    first, asked = resume("hint?", "!"), len(clerk.asked + HELPER.asked)
    assert (first.status == "ok").all() and asked > 2
    pd.testing.assert_frame_equal(resume("hint?", "!"), first)
    for changed in [("tip?", "!"), ("hint?", "?")]:
        with pytest.raises(HistoryError, match="differs in its prompt"):
            resume(*changed)
    assert len(clerk.asked + HELPER.asked) == asked


def test_a_hooks_agent_runs_no_tool_again(run, tmp_path):
    clerk, mailer = Clerk(), Mailer(tmp_path / "outbox")

    async def before_step(step):
        await mailer.agent().arun("boss")

    for _ in range(2):
        assert run(partial(clerk.agent, before_step=before_step)).usd.tolist() == [3, 3]
    with pytest.raises(HistoryError, match="differs in its options"):
        run(partial(clerk.agent, before_step=before_step, seed=1))
    assert mailer.sent() == ["boss", "boss"] and mailer.billed == 4


def test_comparing_leaves_an_agents_own_sessions_alone(run, tmp_path):
    own, sessions = tmp_path / "own.db", iter(names(99))

    def make_agent():
        return Clerk().agent(db=own, session=next(sessions), before_step=advising("!"))

    run(make_agent)
    before = Sessions(own).frame()
    assert run(make_agent).text.tolist() == ["A!", "B!"] and len(before) == 4
    pd.testing.assert_frame_equal(Sessions(own).frame(), before)
    assert len(Sessions(own).names()) == 2


def test_an_agent_with_no_hooks_is_compared_once(run):
    built = []

    def make_agent():
        built.append(1)
        return Clerk().agent()

    run(make_agent, names(50))
    built.clear()
    run(make_agent, names(50), concurrency=1)
    assert len(built) == 2


def test_on_change_is_checked():
    with pytest.raises(ValueError, match="on_change must be"):
        run_batch(lambda: Agent(model=ScriptedModel()), ["a"], on_change="again")
