"""A caller that varies the agent by row, as `evaluate` does."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support.batches import Clerk, names

from stepframe.batch._batch import Batch
from stepframe.batch._row import RowPlan
from stepframe.batch._waiting import wait_blocking


def run(inputs, plan_of, copies, **arguments):
    batch = Batch(inputs, {"progress": False, **arguments}, plan_of, copies)
    wait_blocking(batch.run(), batch.interrupt)
    return batch.results(), batch.kept


def describe(item, result, agent):
    return [item, result.text, len(agent.to_openai())]


async def adescribe(item, result, agent):
    return describe(item, result, agent)


@pytest.mark.parametrize("keep", [describe, adescribe])
@pytest.mark.parametrize("pooled", [False, True])
def test_each_copy_has_its_own_agent_key_and_kept_value(tmp_path, keep, pooled):
    clerks = [Clerk(str.upper), Clerk(str.title)]  # to a checkpoint, only the salt differs
    makers = [clerk.agent for clerk in clerks]

    def plan_of(item, copy):
        return RowPlan(makers[copy], f"copy {copy}", partial(keep, item))

    with ThreadPoolExecutor(2) as pool:
        arguments = {"checkpoint": tmp_path / "b.db", "executor": pool if pooled else None}
        for _ in range(2):
            frame, kept = run(["ab", None], plan_of, 2, **arguments)
            assert frame.index.tolist() == [0, 0, 1, 1]
            assert kept == [["ab", "AB", 2], ["ab", "Ab", 2], None, None]
    assert [clerk.asked for clerk in clerks] == [["ab"], ["ab"]]


def test_an_exception_in_keep_stops_the_batch_and_is_raised():
    clerk = Clerk()
    plan = RowPlan(clerk.agent, keep=lambda result, agent: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        run(names(50), lambda item, copy: plan, 1, concurrency=2)
    assert caught.value.results.usd.sum() == clerk.billed <= 2
