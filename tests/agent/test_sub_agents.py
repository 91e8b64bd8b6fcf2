"""Agents as tools of other agents."""

import json
import threading

import pytest
from fake_provider import Call, Fail, Reply
from support.agents import joined, of_type

from stepframe import Agent, CancelToolCall, LimitExceeded, ToolCall, tool
from stepframe.testing import ScriptedModel

PRICES = {"input": 1000, "output": 0}  # so a prompt of 1,000 tokens costs a dollar
ASK = Reply(calls=[Call("helper", {"message": "Look"})], usage=(1000, 1))
PING = Reply(calls=[Call("ping", {})], usage=(1000, 1))
ANSWER = Reply("Done.", usage=(1000, 1))


def ping():
    return "pong"


def ask(message="Look"):
    return ToolCall("helper", {"message": message})


def as_helper(agent):
    return agent.as_tool("helper", "Looks things up.")


def boss_of(helper, *replies, **setup):
    model = ScriptedModel(*(replies or [ask()]), "Done.")
    return Agent(model=model, tools=[as_helper(helper)], **setup)


def results(agent):
    rows = agent.messages.query("role == 'tool'")
    return list(zip(rows.status, rows.response, strict=True))


def test_it_takes_one_string_streams_as_progress_and_gives_the_final_text(via):
    helper = Agent(model=ScriptedModel(["Pinging.", ToolCall("ping")], "It is up."), tools=[ping])
    model = ScriptedModel(ask(), "Done.")
    deltas = via.chat(boss := Agent(model=model, tools=[as_helper(helper)]), "Go")
    offered = model.requests[0]["tools"][0]["function"]
    assert (offered["name"], offered["description"]) == ("helper", "Looks things up.")
    assert [field["type"] for field in offered["parameters"]["properties"].values()] == ["string"]
    assert results(boss) == [("ok", "It is up.")] and joined(deltas) == "Done."

    [call], progress = of_type(deltas, "tool_call"), of_type(deltas, "tool_progress")
    assert {(delta["id"], delta["name"]) for delta in progress} == {(call["id"], "helper")}
    inner = [delta["progress"] for delta in progress]
    assert joined(inner) == "Pinging.It is up."
    assert of_type(inner, "text")[-1]["content"] == "It is up."
    assert of_type(inner, "tool_response")[0]["response"] == "pong"
    assert json.loads(json.dumps(progress))[-1]["progress"]["type"] == "done"


def test_each_call_starts_afresh_and_the_agents_own_conversation_is_left_alone(via):
    model = ScriptedModel("Hello.", "One.", "Two.")
    via.run(helper := Agent("You help.", model), "Private")
    helper.messages.loc[0, "content"] = "You help, in French."
    via.run(boss_of(helper, ask("First"), ask("Second")), "Go")
    assert [[m["content"] for m in request["messages"]] for request in model.requests[1:]] == [
        ["You help, in French.", "First"],
        ["You help, in French.", "Second"],
    ]
    assert list(helper.messages.content[1:]) == ["Private", "Hello."]


def test_parallel_calls_overlap_and_share_no_conversation(server, make, via):
    all_three = threading.Barrier(3, timeout=20)

    def echo(request):
        if not request.results:
            all_three.wait()
            return PING
        return Reply(" ".join(text for _, text in request.texts), usage=(1000, 1))

    server.respond = echo
    helper = make("direct", tools=[ping], prices=PRICES)
    free = {"input": 0, "output": 0}
    boss = boss_of(helper, [*map(ask, "abc")], parallel_tools=True, prices=free)
    via.run(boss, "Go")
    assert results(boss) == [("ok", letter) for letter in "abc"]
    assert boss.usage["usd"] == pytest.approx(6) and boss.usage["requests"] == 8


def test_a_subclass_keeps_its_state_tools_and_hooks(via):
    class Clerk(Agent):
        def __init__(self, model):
            self.filed = []
            self.setup(model=model, tools=[self.file])

        def file(self, name: str):
            self.filed.append(name)

        def before_call(self, tool, call):
            if call.arguments["name"] == "secret":
                raise CancelToolCall("no")

    calls = [ToolCall("file", {"name": name}) for name in ("memo", "secret")]
    via.run(boss_of(clerk := Clerk(ScriptedModel(calls, "Filed."))), "Go")
    assert clerk.filed == ["memo"]


def test_it_cannot_have_a_store_of_its_own(tmp_path):
    helper = Agent(model=ScriptedModel(), db=tmp_path / "chats.db", session="ann")
    with pytest.raises(ValueError, match="db of its own"):
        as_helper(helper)


def test_cost_counts_through_two_levels_and_in_the_frame(server, make, via):
    server.script(ASK, ASK, ANSWER, ANSWER, ANSWER)
    agent = make("direct", prices=PRICES)
    for _ in range(2):
        agent = make("direct", prices=PRICES, tools=[as_helper(agent)])
    usage = via.run(agent, "Go").usage
    assert usage == agent.usage and (usage["requests"], usage["prompt_tokens"]) == (5, 5000)
    assert usage["usd"] == pytest.approx(5) == agent.messages.usd.sum()


def test_the_callers_max_usd_stops_a_helper_that_runs_on(server, make, via):
    server.script(ASK)
    server.respond = lambda request: PING
    helper = make("direct", tools=[ping], prices=PRICES)
    boss = make("direct", tools=[as_helper(helper)], prices=PRICES, max_usd=2.5)
    with pytest.raises(LimitExceeded, match="max_usd"):
        via.run(boss, "Go")
    assert len(server.requests) == 3 and boss.usage["usd"] == pytest.approx(3)
    assert boss.messages.usd.sum() == pytest.approx(3)
    server.script(Reply("It is up.", usage=(1000, 1)), ANSWER)
    boss.max_usd = 10
    assert via.run(boss).text == "Done." and results(boss) == [("ok", "It is up.")]
    assert len(server.requests[3].results) == 2
    assert (boss.messages.usd.sum(), boss.messages.tool_usd.sum()) == pytest.approx((5, 3))


def test_the_helpers_own_max_usd_covers_all_its_calls(server, make, via):
    server.script(ANSWER)
    boss = boss_of(helper := make("direct", prices=PRICES, max_usd=0.5), ask(), ask())
    with pytest.raises(LimitExceeded, match="max_usd=0.5"):
        via.run(boss, "Go")
    server.script(ANSWER)
    helper.max_usd = 5
    assert via.run(boss).text == "Done."
    assert results(boss) == [("ok", "Done.")] * 2


def test_a_helper_of_unknown_price_cannot_spend_under_a_cap(via):
    model = ScriptedModel("Found.")
    via.run(boss := boss_of(Agent(model=model), prices=PRICES, max_usd=100), "Go")
    [(status, text)] = results(boss)
    assert status == "error" and "price" in text and not model.requests


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("Half an ans", finish="length"), "cut off"),
        (Reply(refusal="No."), "refused to answer"),
        (Fail(400, "What is this?"), "What is this?"),
        (PING, "max_steps"),
    ],
)
def test_a_helper_that_fails_is_an_error_result(reply, cause, server, make, via):
    server.script(reply)
    boss = boss_of(make("direct", tools=[ping], max_steps=1))
    assert via.run(boss, "Go").text == "Done."
    [(status, text)] = results(boss)
    assert status == "error" and cause in text


def test_a_blank_message_is_an_error_result(via):
    via.run(boss := boss_of(Agent(model=ScriptedModel()), ask(" ")), "Go")
    assert results(boss)[0][0] == "error"


def test_leaving_the_caller_stops_the_helper_and_counts_what_it_spent(server, make, via):
    ran = []
    server.script(PING)
    helper = make("direct", tools=[tool(name="ping")(lambda: ran.append(1))], prices=PRICES)
    boss = boss_of(helper, prices={"input": 0, "output": 0})
    next(delta for delta in via.iterate(boss, "Go") if delta["type"] == "tool_progress")
    assert via.run(boss, "Never mind").text == "Done."
    assert results(boss)[0][0] == "interrupted" and not ran
    assert boss.usage["usd"] == pytest.approx(1)


def test_an_agent_may_be_its_own_tool(via):
    agent = Agent(model=ScriptedModel(ask(), "Inner.", "Outer."))
    result = via.run(agent, "Go", tools=[as_helper(agent)])
    assert results(agent) == [("ok", "Inner.")] and result.text == "Outer."
    assert result.usage["requests"] == agent.usage["requests"] == 3


def test_an_agent_in_the_list_of_tools_names_as_tool():
    with pytest.raises(TypeError, match="as_tool"):
        Agent(model=ScriptedModel(), tools=[Agent(model=ScriptedModel())])
