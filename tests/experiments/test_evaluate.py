import threading
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support.batches import DOLLAR_A_TOKEN, Clerk, failing, names
from support.experiments import dice_agent, evaluated, first_digit, is_upper

from stepframe import Agent, HistoryError, ModelError, ToolCall, run_batch, tool
from stepframe.experiments import Recording, evaluate
from stepframe.testing import ScriptedModel

quietly = partial(evaluate, progress=False)


def two():
    return {"upper": Clerk(steps=2).agent, "same": Clerk(str, usd=lambda text: 3).agent}


def test_every_variant_answers_every_input(via):
    inputs = pd.Series(["a", "B", "c", "D"], index=["x", "x", "y", "z"])
    found = evaluated(via, two(), inputs, score=is_upper, repeats=2)
    assert list(found.rows) == [
        *("variant", "item", "repeat", "score", "text", "status", "error", "usd"),
        *("prompt_tokens", "completion_tokens", "seconds", "calls"),
    ]
    assert found.rows.drop(columns=["error", "seconds"]).head(4).to_numpy().tolist() == [
        ["upper", "x", 0, 1, "A", "ok", 2, 2, 2, 1],
        ["same", "x", 0, 0, "a", "ok", 3, 3, 1, 0],
        ["upper", "x", 1, 1, "A", "ok", 2, 2, 2, 1],
        ["same", "x", 1, 0, "a", "ok", 3, 3, 1, 0],
    ]
    summary = found.summary
    columns = ["score", "low", "high", "diff", "diff_low", "diff_high", "failed", "usd", "seconds"]
    assert list(summary) == columns and list(summary.index) == ["upper", "same"]
    assert summary[["score", "failed", "usd"]].to_numpy().tolist() == [[1, 0, 2], [0.5, 0, 3]]
    assert summary.loc["same", "diff"] == -0.5 and np.isnan(summary.loc["upper", "diff"])
    assert summary.loc["upper", ["low", "high"]].tolist() == pytest.approx([0.5101, 1], abs=1e-4)


def test_repeats_that_agree_do_not_narrow_an_interval():
    once, often = (
        quietly(two(), list("aBcDEF"), score=is_upper, repeats=n).summary.iloc[:, :6]
        for n in (1, 5)
    )
    pd.testing.assert_frame_equal(once, often)


def test_score_gets_the_row_the_output_and_the_agent():
    async def score(row, result, agent):
        return np.float32(row["weight"] * result.output[0] * (agent.messages.tool == "look").sum())

    frame = pd.DataFrame({"question": ["a", "b"], "weight": [1, 10]})
    variants = {"only": Clerk(lambda text: "[2]", steps=4).agent}
    arguments = {"prompt": lambda row: row["question"], "json_mode": list[int]}
    rows = quietly(variants, frame, score=score, **arguments).rows
    assert rows.score.tolist() == [6, 60] and rows.text.tolist() == ["[2]"] * 2


def test_a_row_that_fails_or_pauses_scores_zero_and_a_blank_one_is_left_out():
    @tool(needs_approval=True)
    def pay():
        """Pay."""

    variants = {
        "flaky": Clerk(failing(ModelError("no", status=400), lambda text: text == "b")).agent,
        "asks": lambda: Agent(model=ScriptedModel(ToolCall("pay", {})), tools=[pay]),
    }
    found = quietly(variants, ["a", "b", None], score=is_upper)
    assert found.summary[["score", "failed"]].to_numpy().tolist() == [[0.5, 1], [0, 2]]
    assert found.rows.status.tolist() == ["ok", "paused", "error", "paused", "skipped", "skipped"]
    assert found.summary.usd.isna().tolist() == [False, True]  # the second has no price


def test_what_the_budget_did_not_reach_is_left_out_for_every_variant():
    variants = {"first": Clerk().agent, "second": Clerk().agent}
    with pytest.warns(UserWarning, match="max_usd=5"):
        found = quietly(variants, list("abcd"), score=is_upper, max_usd=5)
    assert found.rows.status.tolist() == ["ok"] * 5 + ["skipped"] * 3
    assert found.rows.score.notna().tolist() == [True] * 4 + [False] * 4
    assert found.summary[["score", "failed", "usd"]].to_numpy().tolist() == [[1, 0, 1]] * 2


@pytest.mark.parametrize(
    ("value", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: None, TypeError), (lambda: np.nan, TypeError)],
)
def test_a_fault_in_score_is_raised_and_not_scored(via, value, error):
    def score(item, result, agent):
        return value() if item == "row 2" else True

    with pytest.raises(error) as caught:
        evaluated(via, {"only": Clerk().agent}, names(50), score=score, concurrency=1)
    assert caught.value.results.score.dropna().tolist() == [1, 1]


@pytest.mark.parametrize(
    "wrong",
    [{"variants": [Agent]}, {"variants": {}}, {"score": lambda result: 1}, {"repeats": 0}],
)
def test_misuse_is_refused_before_any_request(wrong):
    clerk = Clerk()
    arguments = {"variants": {"only": clerk.agent}, "inputs": ["a"], "score": is_upper}
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        quietly(**arguments | wrong)
    assert not clerk.asked


def test_no_inputs_give_an_empty_evaluation():
    found = quietly(two(), [], score=is_upper)
    assert found.rows.empty and found.summary.score.isna().all() and "upper" in repr(found)


def test_a_checkpoint_knows_variant_and_repeat_and_keeps_the_score(tmp_path):
    clerk, scored = Clerk(), []

    def run(variants, repeats):
        def score(item, result, agent):
            scored.append(item)
            return len(scored)

        arguments = {"repeats": repeats, "checkpoint": tmp_path / "b.db", "concurrency": 1}
        return quietly(dict.fromkeys(variants, clerk.agent), ["a"], score=score, **arguments).rows

    first = run("xy", 1)
    pd.testing.assert_frame_equal(run("xy", 1), first)
    assert run("yx", 2).score.tolist() == [2, 1, 3, 4] and len(clerk.asked) == 4


def test_a_replay_reports_its_recorded_cost_and_time_and_spends_no_budget(tmp_path):
    path, clerk = tmp_path / "r.jsonl", Clerk(steps=2)

    def run(model, **arguments):
        variants = {"only": lambda: Agent(model=Recording(path, model), prices=DOLLAR_A_TOKEN)}
        return quietly(variants, names(4), score=is_upper, **arguments)

    live = run(clerk)
    path.write_text(path.read_text().replace('"seconds":0', '"seconds":50'))
    replay = run(None, max_usd=0.5)
    assert replay.rows.usd.tolist() == live.rows.usd.tolist() == [2] * 4
    assert (replay.rows.seconds >= 100).all() and clerk.billed == 8


def test_a_replay_is_reported_at_the_price_that_was_recorded(server, tmp_path):
    server.respond, params = lambda request: "A", server.params("anthropic")
    path = tmp_path / "r.jsonl"
    live = {"only": lambda: Agent(**params | {"model": Recording(path, params["model"])})}
    replay = {"only": lambda: Agent(model=Recording(path))}
    paid, shown = (quietly(v, ["a"], score=is_upper).rows.usd[0] for v in (live, replay))
    assert paid == shown > 0


def test_equal_variants_and_repeats_replay_their_own_replies_from_any_worker(tmp_path):
    path = tmp_path / "r.jsonl"
    arguments = {"inputs": names(3), "score": first_digit, "repeats": 3}
    with ProcessPoolExecutor(2) as pool:
        variants = dict.fromkeys("ab", partial(dice_agent, path))
        live = quietly(variants, executor=pool, **arguments).rows
    replay = quietly(dict.fromkeys("ab", lambda: Agent(model=Recording(path))), **arguments).rows
    assert live.text.nunique() == 18 and replay[["text", "score"]].equals(live[["text", "score"]])


def test_what_a_batch_recorded_is_not_paid_for_again(tmp_path):
    clerk = Clerk()
    variants = {"baseline": lambda: Agent(model=Recording(tmp_path / "r.jsonl", clerk))}
    run_batch(variants["baseline"], names(3), progress=False)
    quietly(variants, names(3)[::-1], score=is_upper, repeats=2)
    assert sorted(clerk.asked) == sorted(names(3) * 2)  # only the second repeats were new


@pytest.mark.parametrize("is_async", [False, True])
def test_a_judge_counts_in_the_budget_but_not_in_the_variants_cost(is_async):
    judge = Clerk(usd=lambda text: 4)

    async def ajudged(item, result, agent):
        return bool((await judge.agent().arun(result.text)).text)

    def judged(item, result, agent):
        return bool(judge.agent().run(result.text).text)

    with pytest.warns(UserWarning, match=r"spent \$10 "):
        score = ajudged if is_async else judged
        found = quietly({"only": Clerk().agent}, names(9), score=score, max_usd=10)
    assert found.summary.usd.tolist() == [1] and judge.billed == 8


def test_what_score_asks_of_the_rows_own_agent_is_counted_once():
    def score(item, result, agent):
        return bool(agent.run("Are you sure?").text)

    clerk = Clerk()
    with pytest.warns(UserWarning, match=r"spent \$4 "):
        quietly({"only": clerk.agent}, names(9), score=score, max_usd=4)
    assert clerk.billed == 4


def test_a_score_that_blocks_holds_up_no_other_row():
    everyone = threading.Barrier(40, timeout=60)

    def score(item, result, agent):
        return everyone.wait()

    found = quietly({"only": Clerk().agent}, names(40), score=score, concurrency=40)
    assert sorted(found.rows.score) == list(range(40))


def test_a_notebook_shows_the_summary_with_names_as_text():
    found = quietly({"<b>": Clerk().agent}, ["a", "b"], score=is_upper)
    assert "&lt;b&gt;" in found._repr_html_() and "1.000" in found._repr_html_()


@pytest.mark.parametrize("is_priced", [True, False])
def test_the_plot_has_each_score_and_interval_at_its_cost(is_priced):
    variants = two() if is_priced else {"_$x^$": lambda: Agent(model=Clerk(str))}
    found = quietly(variants, list("aBcD"), score=is_upper)
    ax = found.plot()
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(variants)
    assert ("USD" in ax.get_xlabel()) == is_priced
    for (point, _, (bar,)), row in zip(ax.containers, found.summary.itertuples(), strict=True):
        cost = row.usd * 1000 if is_priced else row.seconds
        assert point.get_xydata().tolist() == [[cost, row.score]]
        assert bar.get_segments()[0][:, 1] == pytest.approx([row.low, row.high])


def labelled(clerk, path, labels, **arguments):
    """Every input has the same message, and is scored with its own label."""
    return quietly(
        {"one": clerk.agent},
        pd.DataFrame({"text": "a", "label": labels}),
        prompt=lambda row: row["text"],
        score=lambda row, result, agent: row["label"],
        checkpoint=path / "labels.db",
        **arguments,
    ).rows.score.tolist()


def test_inputs_with_one_message_get_their_own_scores_back(tmp_path):
    resumed = partial(labelled, clerk := Clerk(), tmp_path)
    for labels in ([1, 2, 3], [3, 1, 2], [2], [4, 1, 2, 3]):
        assert resumed(labels) == labels
    assert len(clerk.asked) == 4


def test_a_corrected_label_does_not_keep_its_old_score_unasked(tmp_path):
    resumed = partial(labelled, clerk := Clerk(), tmp_path)
    resumed([1, 2])
    with pytest.raises(HistoryError, match="inputs that have since changed"):
        resumed([5, 1])
    assert resumed([5, 1], on_change="keep") == [2, 1] and len(clerk.asked) == 2
    assert resumed([5, 1], on_change="redo") == resumed([5, 1]) == [5, 1]
    assert len(clerk.asked) == 3


def test_a_score_may_be_a_decimal(tmp_path):
    assert labelled(Clerk(), tmp_path, [Decimal("0.5")]) == [0.5]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stale_recording_warns_with_the_count_and_the_first_miss(via, tmp_path):
    def variant(system, model=None):
        return lambda: Agent(system, Recording(tmp_path / "r.jsonl", model))

    evaluated(via, {"old": variant("Be brief.", Clerk())}, names(2), score=is_upper)
    variants = {"old": variant("Be brief."), "new": variant("Be kind.")}
    with pytest.warns(UserWarning, match=r"(?s)2 of 4 rows.*input 0 of variant new.*Be kind"):
        found = evaluated(via, variants, names(2), score=is_upper)
    assert found.summary[["score", "failed"]].to_numpy().tolist() == [[1, 0], [0, 2]]
