"""Results, failures and progress."""

import asyncio
import datetime
import gc
import json
import runpy
import sys
import weakref
from typing import Literal

import pandas as pd
import pytest
from fake_provider import Call, Fail, Reply
from pydantic import BaseModel, Field
from support.batches import DOLLAR_A_TOKEN, Clerk, batch, failing, names
from support.kernels import running_kernel  # noqa: F401

from stepframe import (
    Agent,
    AuthError,
    ModelError,
    StepframeError,
    run_batch,
    tool,
)
from stepframe.schema import Array, Bool, Float, Int, Nullable, Str, structured_outputs_gen


def test_results_keep_the_index_and_order_whatever_finishes_first(via):
    clerk = Clerk(pause=lambda text: asyncio.sleep(0.02 if text == "a" else 0))
    index = pd.MultiIndex.from_tuples([("x", 2), ("x", 2), ("b", 1)], names=["shop", "day"])
    results = batch(via, clerk.agent, pd.Series(["a", "b", "c"], index))
    pd.testing.assert_index_equal(results.index, index)
    assert list(results) == ["text", "status", "error", "usd"]
    assert results.text.tolist() == ["A", "B", "C"]
    assert results.status.tolist() == ["ok"] * 3
    assert results.error.isna().all() and results.usd.tolist() == [1, 1, 1]


@pytest.mark.parametrize("route", ["direct", "anthropic"])
def test_rows_call_tools_through_a_provider(via, server, make, route):
    def price(item: str):
        return len(item)

    def respond(request):
        if request.results:
            return Reply(f"{request.results[0][1]} for {request.texts[0][1]}", usage=(2, 1))
        return Reply(calls=[Call("price", {"item": request.texts[0][1]})], usage=(1, 1))

    server.respond = respond
    results = batch(via, lambda: make(route, tools=[price], prices=DOLLAR_A_TOKEN), ["tea", "rice"])
    assert results.text.tolist() == ["3 for tea", "4 for rice"]
    assert results.usd.tolist() == [3, 3]


def test_a_frame_sends_only_what_the_prompt_takes(via):
    clerk, seen = Clerk(), []
    frame = pd.DataFrame({"id": [1, 2, 3], "the body": ["hi", None, "yo"], "rate": [0.5, 1, 2]})
    with pytest.raises(TypeError, match="needs a prompt"):
        batch(via, clerk.agent, frame)
    results = batch(via, clerk.agent, frame, prompt=lambda row: seen.append(row) or row["the body"])
    assert seen[1] == {"id": 2, "the body": None, "rate": 1} and type(seen[1]["id"]) is int
    assert clerk.asked == ["hi", "yo"]
    assert results.status.tolist() == ["ok", "skipped", "ok"]


def test_missing_and_blank_inputs_cost_nothing(via):
    clerk = Clerk()
    blanks = [None, float("nan"), pd.NA, pd.NaT, "", " \n", []]
    results = batch(via, clerk.agent, [*blanks, "x"], prompt=lambda item: f"Say {item}")
    assert clerk.asked == ["Say x"]
    assert results.status.tolist() == ["skipped"] * 7 + ["ok"]
    assert results.usd.sum() == 1


def test_output_fields_are_nullable_typed_columns(via):
    fields = [Int("n"), Float("x"), Bool("b"), Str("status"), Nullable(Int("m")), Array("tags")]
    schema = structured_outputs_gen("t", [*fields, Str("output_status"), Str("on", format="date")])
    answer = {"n": 2**60 + 1, "x": 2, "b": True, "status": "new", "m": None, "tags": ["a"]}
    answer |= {"output_status": "own", "on": "2024-02-29"}
    results = batch(via, Clerk(str).agent, [json.dumps(answer), None], json_mode=schema)
    assert results.dtypes.astype(str).to_dict() == {
        **{"n": "Int64", "x": "Float64", "b": "boolean", "output_output_status": "string"},
        **{"m": "Int64", "tags": "object", "output_status": "string", "on": "datetime64[us]"},
        **{"status": "string", "error": "string", "usd": "Float64"},
    }
    first = results.iloc[0]
    assert (first.n, first.tags, first.on) == (2**60 + 1, ["a"], pd.Timestamp("2024-02-29"))
    assert (first.output_output_status, first.output_status, first.status) == ("new", "own", "ok")
    assert results.iloc[1, :8].isna().all()
    empty = batch(via, Clerk().agent, [], json_mode=schema)
    assert empty.empty and empty.dtypes.equals(results.dtypes)


def test_a_pydantic_class_gives_the_columns(via):
    class Ticket(BaseModel):
        kind: Literal["bug", "idea"]
        error: int | None = None
        due: datetime.datetime = Field(serialization_alias="dueAt")
        big: int

    answer = {"kind": "bug", "due": "2024-01-01T12:00:00+02:00", "big": 2**70}
    results = batch(via, Clerk(str).agent, [json.dumps(answer)], json_mode=Ticket)
    assert list(results) == ["kind", "output_error", "dueAt", "big", "status", "error", "usd"]
    assert results.output_error.dtype == "Int64" and results.kind.dtype == "string"
    assert results.dueAt[0] == pd.Timestamp("2024-01-01 10:00", tz="UTC")
    assert results.big[0] == 2**70


def test_answers_with_no_schema_or_no_fields(via):
    loose = batch(via, Clerk(str).agent, ['{"a": 1}', '{"a": 2.5, "b": "x"}'], json_mode=True)
    assert (loose.a.dtype, loose.a.tolist(), loose.b.tolist()) == (
        "Float64",
        [1, 2.5],
        [pd.NA, "x"],
    )
    lists = batch(via, Clerk(str).agent, ["[1, 2]", "[3, 4]"], json_mode={"type": "array"})
    assert lists.output.tolist() == [[1, 2], [3, 4]]


def test_a_failing_row_keeps_its_error_and_cost_and_the_others_go_on(via):
    clerk = Clerk(failing(ModelError("too odd", status=400), on=lambda text: text == "b"), steps=2)
    inputs = [{"t": "a"}, {"t": "b"}, {}, {"t": 7}, {"t": "e"}]
    results = batch(via, clerk.agent, inputs, prompt=lambda item: item["t"])
    assert results.status.tolist() == ["ok", "error", "error", "error", "ok"]
    assert results.error[1:3].tolist() == ["ModelError: too odd", "KeyError: 't'"]
    assert "got int" in results.error[3]
    assert results.usd.tolist() == [2, 1, 0, 0, 2]


def test_an_unusable_answer_is_kept(via, server, make):
    server.respond = lambda request: Reply("Half a", finish="length")
    cut = batch(via, lambda: make("direct"), ["x"]).iloc[0]
    assert (cut.status, cut.text) == ("error", "Half a")
    assert "Half a" in batch(via, lambda: make("direct"), ["x"], json_mode=True).error[0]


def test_a_row_that_needs_approval_is_paused(via):
    @tool(needs_approval=True)
    def look():
        raise AssertionError

    row = batch(via, lambda: Clerk(steps=2).agent(tools=[look]), ["x"]).iloc[0]
    assert (row.status, row.usd) == ("paused", 1) and "look" in row.error


@pytest.mark.parametrize(
    "failure",
    [Fail(401, "bad key"), Fail(404, "no such model"), Fail(429, "insufficient_quota")],
    ids=lambda failure: failure.message,
)
@pytest.mark.parametrize("route", ["direct", "openai"])
def test_a_fault_of_every_row_raises_with_the_finished_rows(via, server, make, failure, route):
    server.script("first", "second", failure)
    with pytest.raises(ModelError, match=failure.message) as caught:
        batch(via, lambda: make(route), names(50), concurrency=1)
    results = caught.value.results
    assert len(server.requests) == 3
    assert results.text[:2].tolist() == ["first", "second"]
    assert results.status.tolist() == ["ok", "ok", "error"] + ["skipped"] * 47


def test_an_unknown_model_raises(via):
    with pytest.raises(ModelError, match="does not know the model"):
        batch(via, lambda: Agent(model="no-such-model"), names(50))


def test_a_request_that_cannot_be_built_is_fatal_only_before_any_answer(via):
    clerk = Clerk(failing(ModelError("untranslatable", sent=False), on=lambda text: text == "b"))
    results = batch(via, clerk.agent, ["a", "b", "c"], concurrency=1)
    assert results.status.tolist() == ["ok", "error", "ok"]
    with pytest.raises(ModelError, match="untranslatable"):
        batch(via, clerk.agent, ["b", "c"], concurrency=1)


def test_rows_in_flight_finish_after_a_fatal_error(via):
    clerk = Clerk(
        failing(AuthError("revoked", status=401), on=lambda text: text == "row 0"),
        pause=lambda text: asyncio.sleep(0.005 if text == "row 0" else 0.03),
        steps=2,
    )
    with pytest.raises(AuthError) as caught:
        batch(via, clerk.agent, names(20), concurrency=3)
    assert caught.value.results.status[:3].tolist() == ["error", "ok", "ok"]
    assert caught.value.results.usd.sum() == clerk.billed


def test_rows_that_all_fail_alike_end_the_batch(via):
    refusal = ModelError("Unsupported parameter", status=400)
    clerk = Clerk(failing(refusal, on=lambda text: True))
    with pytest.raises(StepframeError, match="same way.*Unsupported parameter"):
        batch(via, clerk.agent, names(1000))
    assert len(clerk.asked) < 40

    # Failures come back sooner than answers, which must not be taken for the same thing.
    clerk = Clerk(
        failing(refusal, on=lambda text: text != "row 0"),
        pause=lambda text: asyncio.sleep(0.1 * (text == "row 0")),
    )
    assert batch(via, clerk.agent, names(60)).status.tolist() == ["ok"] + ["error"] * 59


def test_sys_exit_in_a_tool_ends_the_batch():
    def look():
        sys.exit(3)

    with pytest.raises(SystemExit):
        run_batch(lambda: Clerk(steps=2).agent(tools=[look]), ["x"], progress=False)
    assert run_batch(Clerk().agent, ["x"], progress=False).text[0] == "X"


@pytest.mark.parametrize(
    "arguments, problem",
    [
        ({"inputs": "one ticket"}, "inputs must be"),
        ({"inputs": {"a": "x"}}, "inputs must be"),
        ({"prompt": "Say {x}"}, "prompt must be a function"),
        ({"concurrency": 0}, "concurrency must be at least 1"),
        ({"max_usd": "5"}, "max_usd must be a number"),
        ({"executor": object()}, "get_executor"),
        ({"workers": 2}, "set concurrency"),
        ({"json_mode": "yes"}, "json_mode must be True"),
        ({"make_agent": lambda: None}, "must return an Agent"),
        ({"make_agent": Clerk().agent()}, "must build a new agent"),
    ],
)
def test_misuse_is_refused_before_any_request(via, arguments, problem):
    clerk = Clerk()
    with pytest.raises((TypeError, ValueError), match=problem):
        batch(via, **{"make_agent": clerk.agent, "inputs": ["x"]} | arguments)
    assert not clerk.asked


def test_one_agent_cannot_serve_two_rows(via):
    clerk = Clerk()
    agent = clerk.agent()
    with pytest.raises(ValueError, match="new one on each call"):
        batch(via, lambda: agent, ["a", "b"], concurrency=1)
    assert clerk.asked == ["a"]


def test_agents_are_built_one_for_each_row_and_let_go(via):
    clerk, built, alive = Clerk(), [], []

    def make_agent():
        if len(built) == 90:
            gc.collect()
            alive.extend(agent for agent in built if agent())
        built.append(weakref.ref(agent := clerk.agent()))
        return agent

    batch(via, make_agent, names(100), concurrency=5)
    assert len(built) == 100 and len(alive) <= 5
    assert max(clerk.widths) == 5


def test_the_bar_shows_rows_failures_and_dollars(via, capsys):
    clerk = Clerk(failing(ValueError("no"), on=lambda text: text == "b"))
    batch(via, clerk.agent, ["a", "b", "c", None], progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "4/4" in last and "1 failed, $2.00" in last
    results = batch(via, lambda: clerk.agent(prices=None), ["a"], progress=True)
    assert "price unknown" in capsys.readouterr().err and results.usd.isna().all()
    batch(via, clerk.agent, ["a"])
    assert capsys.readouterr() == ("", "")


def test_the_blocking_call_works_inside_an_event_loop():
    async def notebook_cell():
        return run_batch(Clerk().agent, ["a"], progress=False)

    assert asyncio.run(notebook_cell()).text[0] == "A"


@pytest.mark.parametrize("call", ["run_batch", "await arun_batch"])
def test_a_notebook_shows_the_bar_in_its_own_cell_and_can_interrupt(running_kernel, server, call):  # noqa: F811
    server.respond = lambda request: Reply("fine", usage=(1, 1))
    address = server.params("openai")
    running_kernel.run(
        "from stepframe import run_batch, arun_batch\n"
        f"model = OpenAICompatible('m', {address['api_base']!r}, {address['api_key']!r})\n"
        f"make_agent = lambda: Agent(model=model, prices={DOLLAR_A_TOKEN})"
    )
    for _ in range(2):
        shown = str(running_kernel.run(f"({call}(make_agent, ['a', 'b'])).text.tolist()"))
        assert "0 failed, $" in shown and "['fine', 'fine']" in shown and "Warning" not in shown
    server.requests.clear()
    running_kernel.run(f"{call}(make_agent, ['a'] * 10_000)", interrupt_at="/10000")
    assert len(server.requests) < 10_000


def test_the_example_extracts_fields_with_a_tool(server, tmp_path, monkeypatch, capsys):
    def respond(request):
        if not request.results:
            return Reply(calls=[Call("find_order", {"order_id": 1042})])
        return json.dumps({"topic": "delivery", "order_id": 1042, "amount": 59.0, "urgent": True})

    server.respond = respond
    monkeypatch.setenv("STEPFRAME_MODEL", "openai/gpt-4o-mini")
    monkeypatch.setenv("OPENAI_BASE_URL", server.params("openai")["api_base"])
    monkeypatch.setenv("OPENAI_API_KEY", server.params("openai")["api_key"])
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        runpy.run_module("batch_extraction", run_name="__main__")
        printed = capsys.readouterr().out
        assert printed.count("delivery") == 3 and "skipped" in printed
        assert len(server.requests) == 6 and "59.0" in server.requests[-1].results[0][1]
