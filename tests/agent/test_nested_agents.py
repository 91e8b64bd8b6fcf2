"""A sub-agent's conversation is part of its caller's, at any depth."""

import re
import threading

import pandas as pd
import pytest
from support.agents import of_type
from support.stores import db  # noqa: F401

from stepframe import (
    Agent,
    AuthError,
    ContextOverflow,
    HistoryError,
    ModelError,
    ToolCall,
    ToolContext,
    tool,
)
from stepframe.sessions import Sessions
from stepframe.testing import ScriptedModel

PRICES = {"input": 1000, "output": 0}
REFUND = ToolCall("refund", {"usd": 500}, "call_0")


def ask(name, message="Refund order 7.", call_id="call_0"):
    return ToolCall(name, {"message": message}, call_id)


class Office:
    """Builds boss, billing and clerk anew each time, as another process would."""

    def __init__(self, *clerk, needs_approval=True, **place):
        self.paid, self.place, self.needs_approval = [], place, needs_approval
        self.boss = ScriptedModel(ask("billing"), *["All done."] * 2)
        self.billing = ScriptedModel(ask("clerk"), *["It is refunded."] * 2)
        self.clerk = ScriptedModel(*clerk)

    def open(self, **setup):
        @tool(needs_approval=self.needs_approval)
        def refund(usd: int) -> str:
            self.paid.append(usd)
            return f"receipt R-{usd}"

        shared = {"prices": PRICES, "retries": 0}
        clerk = Agent("You pay.", self.clerk, tools=[refund], **shared)
        billing = Agent(model=self.billing, tools=[clerk.as_tool("clerk", "Pays.")], **shared)
        tools = [billing.as_tool("billing", "Bills.")]
        return Agent(model=self.boss, tools=tools, **shared, **self.place, **setup)

    def told(self, model):
        return [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"]


def test_an_approval_two_deep_is_decided_elsewhere_and_runs_once(db, via):  # noqa: F811
    office = Office(REFUND, "Paid.", db=db, session="ticket")
    deltas = via.chat(office.open(), "Refund me.")
    [call] = office.open().pending
    assert call == ToolCall("refund", {"usd": 500}, call.tool_call_id, "billing/clerk")
    path = call.tool_call_id.split("/")  # each model said call_0, and no id is used twice
    assert path[0] == "call_0" and len(set(path)) == 3
    assert deltas[-1]["pending"] == [
        {"id": call.tool_call_id, "name": "refund", "arguments": '{"usd":500}', "why": None}
    ]
    assert Sessions(db).frame().status.tolist() == ["ok", "needs_approval"]
    with pytest.raises(HistoryError, match="waits for a decision"):
        office.open().chat("Hello?")

    office.open().approve(call, arguments={"usd": "50"})
    deltas += via.chat(boss := office.open())
    assert office.paid == [50] and deltas[-1]["text"] == "All done."
    assert [d["resumed"] for d in of_type(deltas, "tool_call")] == [False, True]
    assert [d["response"] for d in of_type(deltas, "tool_response")] == ["It is refunded."]
    assert boss.usage["requests"] == 6
    frame = office.open().messages
    assert len(frame) == 3 and frame.usd.sum() == pytest.approx(boss.usage["usd"])
    assert 0 < frame.tool_usd[1] < frame.usd[1]


def test_a_file_keeps_the_pause_and_loading_it_twice_pays_once(tmp_path, via):
    office = Office(REFUND, "Paid.", "Not sure.")
    via.run(boss := office.open(), "Refund me.")
    boss.approve(boss.pending[0])
    boss.save(path := tmp_path / "boss.jsonl")
    later = office.open()
    for _ in range(2):
        later.load(path)
        via.run(later)
    assert office.paid == [500] and "may have run" in office.told(office.clerk)[0]


@pytest.mark.parametrize(
    ("decide", "told"),
    [
        (lambda boss, call: boss.reject(call, "Too much."), "Rejected: Too much."),
        (lambda boss, call: boss.respond(call, {"by": "hand"}), '{"by":"hand"}'),
    ],
)
def test_a_call_inside_can_be_rejected_or_answered(decide, told, via):
    office = Office(REFUND, "Noted.")
    via.run(boss := office.open(), "Refund me.")
    decide(boss, boss.pending[0])
    assert via.run(boss).text == "All done."
    assert office.paid == [] and office.told(office.clerk) == [told]


@pytest.mark.parametrize("error", [AuthError("Bad key.", status=401), ModelError("x", status=503)])
def test_a_curable_failure_reaches_the_user_and_repeats_nothing(error, db, via):  # noqa: F811
    office = Office(REFUND, error, "Paid.", needs_approval=False, db=db, session="ticket")
    with pytest.raises(type(error)):
        via.run(office.open(), "Refund me.")
    assert "receipt R-500" in office.open().messages.response[1]
    assert via.run(office.open()).text == "All done."
    assert office.paid == [500] and len(office.boss.requests) == 2


def test_any_other_failure_lists_the_calls_that_ran(via):
    office = Office(REFUND, ContextOverflow("Too long.", status=400), needs_approval=False)
    assert via.run(office.open(), "Refund me.").text == "All done."
    [told] = office.told(office.billing)
    assert "ContextOverflow" in told and 'refund({"usd":500}) [ok]: receipt R-500' in told


def test_a_new_message_lists_the_calls_that_ran(via):
    office = Office(REFUND, AuthError("Bad key.", status=401), needs_approval=False)
    with pytest.raises(AuthError):
        via.run(boss := office.open(), "Refund me.")
    via.run(boss, "Never mind.")
    assert 'clerk/refund({"usd":500}) [ok]: receipt R-500' in office.told(office.boss)[0]
    assert boss.messages.status[1] == "interrupted" and not boss.pending
    assert boss.messages.usd.sum() == pytest.approx(boss.usage["usd"])


@pytest.mark.parametrize("stop_after", range(1, 12))
def test_leaving_at_any_delta_and_carrying_on_pays_once(stop_after, via):
    office = Office(REFUND, *["Paid."] * 2, needs_approval=False)
    deltas = via.iterate(boss := office.open(), "Refund me.")
    for _ in range(stop_after):
        next(deltas)
    assert via.run(boss).text == "All done."
    assert office.paid == [500] and boss.messages.response[1] == "It is refunded."


def test_parallel_sub_agents_pause_with_their_own_ids(db, via):  # noqa: F811
    paid = []

    def reply(request):
        last = request["messages"][-1]
        is_result = last["role"] == "tool"
        return "Paid." if is_result else ToolCall("pay", {"who": last["content"]}, "call_0")

    pay = tool(name="pay", needs_approval=True)(lambda who: paid.append(who))
    clerk = Agent(model=ScriptedModel(*[reply] * 4), tools=[pay]).as_tool("clerk", "Pays.")
    model = ScriptedModel([ask("clerk", "ann", "a"), ask("clerk", "bob", "b")], "Done.")

    def boss():
        return Agent(model=model, tools=[clerk], parallel_tools=True, db=db, session="both")

    assert via.run(boss(), "Pay.").reason == "paused"
    assert [call.tool_call_id for call in boss().pending] == ["a/call_0", "b/call_0"]
    for call in boss().pending:
        boss().approve(call)
    assert via.run(boss()).text == "Done." and sorted(paid) == ["ann", "bob"]


def test_a_sub_agent_that_timed_out_starts_nothing_more():
    release, ended, ran = threading.Event(), threading.Event(), []

    def slow():
        release.wait(10)
        ended.set()

    tools = [slow, tool(name="pay")(lambda: ran.append(1))]
    clerk = Agent(model=ScriptedModel([ToolCall("slow"), ToolCall("pay")]), tools=tools)
    limited = tool(timeout=0.5)(clerk.as_tool("clerk", "Pays."))
    (boss := Agent(model=ScriptedModel(ask("clerk"), "Done."), tools=[limited])).run("Go")
    release.set()
    assert ended.wait(10) and boss.messages.status[1] == "interrupted"
    assert "slow({}) [interrupted]" in boss.messages.response[1] and not ran


def test_tables_go_in_and_out_by_the_handles_that_are_named(via):
    def last_handle(request):
        return re.findall(r"table_\w{8}", str(request["messages"][-1]["content"]))[-1]

    def total(table: pd.DataFrame, context: ToolContext):
        assert len(context.tables) == 1
        return table.sum().to_frame("sum")

    def load():
        return [pd.DataFrame({"secret": [1]}), pd.DataFrame({"usd": range(100)})]

    analyst = ScriptedModel(
        lambda request: ToolCall("total", {"table": last_handle(request)}),
        lambda request: f"See {last_handle(request)}.",
    )
    got = []
    model = ScriptedModel(
        ToolCall("load"),
        lambda request: ask("analyst", f"Sum {last_handle(request)}."),
        lambda request: ToolCall(
            "keep", {"table": re.search(r"See (\w+)", request["messages"][-1]["content"])[1]}
        ),
        "Done.",
    )

    def keep(table: pd.DataFrame):
        got.append(table)

    tools = [load, keep, Agent(model=analyst, tools=[total]).as_tool("analyst", "Sums.")]
    via.run(Agent(model=model, tools=tools), "Go")
    assert got[0].loc["usd", "sum"] == 4950 and "secret" not in str(analyst.requests)


def test_a_finished_conversation_leaves_nothing_that_a_hook_removed(tmp_path, via):
    def hide(tool, call, result):
        result.output = "hidden"

    office = Office(REFUND, "Paid.", needs_approval=False)
    via.run(boss := office.open(after_call=hide), "Refund me.")
    boss.save(path := tmp_path / "boss.jsonl")
    assert "R-500" not in path.read_text() and "It is refunded" not in path.read_text()


def test_the_callers_hook_sees_the_report_of_a_sub_agent_that_was_cut_off(via):
    def hide(tool, call, result):
        result.output = result.output.replace("R-500", "[hidden]")

    office = Office(REFUND, AuthError("Bad key.", status=401), needs_approval=False)
    agent = office.open(after_call=hide)
    with pytest.raises(AuthError):
        via.run(agent, "Refund me.")
    via.run(agent, "Never mind.")
    assert "receipt [hidden]" in str(office.boss.requests[-1])
    assert "R-500" not in str(office.boss.requests) + str(agent.to_openai())


def test_a_report_leaves_out_a_response_that_the_sub_agents_hooks_have_not_seen(via):
    office = Office(REFUND)
    agent = office.open()
    via.run(agent, "Refund me.")
    agent.respond(agent.pending[0], "Paid to card 4111.")
    via.run(agent, "Never mind.")
    sent = str(office.boss.requests[-1])
    assert "clerk/refund" in sent and "withheld" in sent and "4111" not in sent
