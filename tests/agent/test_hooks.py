"""The four hooks, their chains, and stepping by hand."""

import asyncio

import pytest
from fake_provider import Call, Reply
from support.agents import of_type

from stepframe import Agent, CancelToolCall, LimitExceeded, ModelError, ToolCall, ToolResult
from stepframe.context import keep_last
from stepframe.testing import ScriptedModel

both = pytest.mark.parametrize("route", ["openai", "direct"])
HOOKS = ["before_step", "after_step", "before_call", "after_call"]


class Bank(Agent):
    """Its model pays each amount in one step, and then says Done as often as it is asked."""

    def __init__(self, *amounts, **setup):
        self.paid = []
        calls = [ToolCall("pay", {"amount": amount}) for amount in amounts]
        self.model = ScriptedModel(["Paying.", *calls], *["Done"] * 3)
        self.setup(**{"model": self.model, "tools": [self.pay]} | setup)

    def pay(self, amount: int):
        """Send money."""
        if amount < 0:
            raise ValueError("card 4111 refused")
        self.paid.append(amount)
        return {"card": 4111}

    @property
    def told(self):
        return [m["content"] for m in self.model.requests[-1]["messages"] if m["role"] == "tool"]

    @property
    def statuses(self):
        return list(self.messages.query("role == 'tool'")["status"])


def raising(error, times=1):
    left = [error] * times

    def hook(*_):
        if left:
            raise left.pop()

    return hook


def test_a_chain_is_the_method_then_setup_then_the_turn(via):
    order = []

    def plain(name):
        return lambda *_: order.append(name)

    def waiting(name):
        async def hook(*_):
            await asyncio.sleep(0)
            order.append(name)

        return hook

    class Logged(Bank):
        def before_call(self, tool, call):
            order.append("before_call 0")

        async def after_step(self, step):
            order.append("after_step 0")

    agent = Logged(5, **{kind: [waiting(f"{kind} 1"), plain(f"{kind} 2")] for kind in HOOKS})
    via.run(agent, "Go", before_call=plain("before_call 3"), after_call=waiting("after_call 3"))
    step = ["before_step 1", "before_step 2", "after_step 0", "after_step 1", "after_step 2"]
    call = [f"before_call {n}" for n in range(4)] + [f"after_call {n}" for n in (1, 2, 3)]
    assert order == step + call + step


def test_what_the_call_hooks_receive(via):
    seen = []
    agent = Bank(5, after_call=lambda *given: seen.extend(given))
    (announced,) = of_type(via.chat(agent, "Go"), "tool_call")
    spec, call, result = seen
    assert (spec.name, spec.description, spec.implementation) == ("pay", "Send money.", agent.pay)
    assert spec.input_schema == agent.model.requests[0]["tools"][0]["function"]["parameters"]
    assert call == ToolCall("pay", {"amount": 5}, announced["id"])
    assert result == ToolResult("pay", {"card": 4111}, announced["id"], "ok", None)


@both
def test_edited_arguments_run_and_are_kept(server, make, via, route):
    def pay(amount: int):
        return amount

    def cap(tool, call):
        call.arguments["amount"] = min(call.arguments["amount"], 100)

    def tip(tool, call):
        call.arguments = {"amount": call.arguments["amount"] + 1}

    server.script(Reply(calls=[Call("pay", {"amount": 999})]), "Done")
    agent = make(route, tools=[pay], before_call=[cap, tip])
    via.run(agent, "Go")
    assert agent.messages.loc[1, "arguments"] == {"amount": 101}
    assert server.requests[-1].results[0][1] == "101"


def test_a_cancelled_call_is_explained_and_the_loop_goes_on(via):
    agent = Bank(5, 6, before_call=raising(CancelToolCall("Not on Sundays")))
    deltas = via.chat(agent, "Go")
    assert [d["status"] for d in of_type(deltas, "tool_response")] == ["cancelled", "ok"]
    assert (agent.paid, agent.statuses) == ([6], ["cancelled", "ok"])
    assert "Not on Sundays" in agent.told[0]
    assert deltas[-1]["reason"] == "stop"


def test_after_call_filters_results_and_errors_everywhere(via):
    seen = []

    def redact(tool, call, result):
        seen.append((result.status, type(result.exception)))
        result.output = str(result.output).replace("4111", "****")

    agent = Bank(5, -1, after_call=redact)
    deltas = via.chat(agent, "Go")
    assert seen == [("ok", type(None)), ("error", ValueError)]
    assert all("****" in text for text in agent.told)
    responses = [d["response"] for d in of_type(deltas, "tool_response")]
    assert "4111" not in str((responses, agent.told, list(agent.messages["response"])))


@pytest.mark.parametrize("parallel", [False, True])
def test_after_a_failing_before_call_the_tool_has_not_run(via, parallel):
    agent = Bank(5, before_call=raising(OSError("policy is down")), parallel_tools=parallel)
    with pytest.raises(OSError, match="policy is down"):
        via.chat(agent, "Go")
    assert agent.paid == []
    assert (via.run(agent).text, agent.paid) == ("Done", [5])


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("error", [OSError("filter is down"), CancelToolCall("too late")], ids=repr)
def test_after_a_failing_after_call_the_output_is_neither_kept_nor_sent(via, parallel, error):
    def redact(tool, call, result):
        result.output = "redacted"

    agent = Bank(5, 6, after_call=[raising(error), redact], parallel_tools=parallel)
    with pytest.raises(Exception, match=str(error)):
        via.chat(agent, "Go")
    assert via.run(agent).text == "Done"
    assert "4111" not in str((agent.told, list(agent.messages["response"])))
    assert agent.paid.count(5) == 1 and agent.paid.count(6) <= 1


@pytest.mark.parametrize("kind", ["before_step", "after_step"])
def test_a_failing_step_hook_propagates_and_the_turn_can_go_on(via, kind):
    agent = Bank(5, **{kind: raising(KeyError("oops"))})
    with pytest.raises(KeyError, match="oops"):
        via.chat(agent, "Go")
    assert agent.paid == []
    assert via.run(agent).text == "Done"


@pytest.mark.parametrize(
    ("kind", "returned", "fix"),
    [
        ("before_call", False, "CancelToolCall"),
        ("after_call", "clean", "result.output"),
        ("after_call", {}, "result.output"),
        ("after_call", [], "result.output"),
    ],
)
def test_a_returned_verdict_is_a_type_error(via, kind, returned, fix):
    async def hook(*_):
        return returned

    agent = Bank(5, **{kind: hook})
    with pytest.raises(TypeError, match=fix):
        via.chat(agent, "Go")
    assert agent.paid == ([] if kind == "before_call" else [5])
    assert "4111" not in str(list(agent.messages["response"]))


@both
def test_before_step_edits_this_request_only(server, make, via, route):
    def clock():
        return "noon"

    def shape(step):
        if len(server.requests) == 1:
            step.messages[0]["content"] = "Edited"
            step.messages[2]["tool_calls"][0]["function"]["arguments"] = '{"x": 1}'
            step.messages.append({"role": "user", "content": "Hurry"})
            step.tools.clear()
            step.options["temperature"] = 0
            step.options["extra_headers"]["X-Step"] = "2"

    server.script(Reply(calls=[Call("clock", {})]), "Noon", "Still noon")
    agent = make(route, system_message="Own", tools=[clock], before_step=shape, extra_headers={})
    via.run(agent, "Time?")
    via.run(agent, "Now?")
    _, edited, later = (
        (r.system, r.tools, r.body.get("temperature"), r.headers["X-Step"], b"Hurry" in r.raw)
        for r in server.requests
    )
    assert (edited, later) == (("Edited", [], 0, "2", True), ("Own", ["clock"], None, None, False))
    assert server.requests[-1].calls[0][2] == {}
    assert list(agent.messages["role"]) == [
        "system",
        "user",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]


def test_a_tool_that_before_step_removed_cannot_be_called(via):
    agent = Bank(5, before_step=lambda step: step.tools.clear())
    via.run(agent, "Go")
    assert (agent.paid, agent.statuses) == ([], ["error"])


def test_before_step_can_add_a_function_as_a_tool(via):
    def clock():
        return "noon"

    model = ScriptedModel(ToolCall("clock"), "Noon")
    agent = Agent(model=model, before_step=lambda step: step.tools.append(clock))
    assert of_type(via.chat(agent, "Go"), "tool_response")[0]["response"] == "noon"


def test_a_naive_trim_in_before_step_still_gives_a_valid_request(server, make, via):
    def clock():
        return "noon"

    def last_two(step):
        step.messages = step.messages[-2:]

    server.script(Reply(calls=[Call("clock", {})] * 2), "Noon")
    assert via.run(make("anthropic", tools=[clock], before_step=last_two), "Go").text == "Noon"


def test_before_step_does_not_run_again_on_a_retry(via, no_backoff):
    steps = []
    model = ScriptedModel(ModelError("busy", status=503), "Hello")
    via.run(Agent(model=model, before_step=steps.append), "Hi")
    assert (len(steps), len(model.requests)) == (1, 2)


def test_after_step_reads_the_reply(via):
    seen = []
    agent = Bank(5, after_step=lambda s: seen.append((s.text, s.tool_calls, s.usage)))
    via.run(agent, "Go")
    assert [(text, [c.arguments for c in calls]) for text, calls, _ in seen] == [
        ("Paying.", [{"amount": 5}]),
        ("Done", []),
    ]
    assert sum(usage["prompt_tokens"] for *_, usage in seen) == agent.usage["prompt_tokens"]


def test_stop_cancels_the_steps_calls(via):
    agent = Bank(5, 6, after_step=lambda step: step.stop() if step.tool_calls else None)
    assert via.chat(agent, "Go")[-1]["reason"] == "stopped"
    assert (agent.paid, agent.pending, agent.statuses) == ([], [], ["cancelled"] * 2)
    assert (via.run(agent, "Next").text, agent.paid) == ("Done", [])


@pytest.mark.parametrize("route", ["openai", "anthropic", "mistral", "direct"])
def test_again_gives_one_more_round_and_restarts_max_steps(server, make, via, route):
    nexts = ["Part two", None]

    def more(step):
        if nexts:
            step.again(nexts.pop(0))

    server.script("One", "Two", "Three")
    agent = make(route, after_step=more, max_steps=1)
    deltas = via.chat(agent, "Part one")
    assert [d["text"] for d in of_type(deltas, "done")] == ["Three"]
    assert list(agent.messages["content"]) == ["Part one", "One", "Part two", "Two", "Three"]
    assert server.requests[-1].texts[-1][0] == "user"


def test_again_on_a_step_with_calls_runs_them_first(via):
    agent = Bank(5, after_step=lambda step: step.again("Be quick") if step.tool_calls else None)
    via.run(agent, "Go")
    roles = [message["role"] for message in agent.model.requests[-1]["messages"]]
    assert (agent.paid, roles) == ([5], ["user", "assistant", "tool", "user"])


def test_again_cannot_outrun_max_usd(server, make, via):
    server.respond = lambda request: Reply("More", usage=(1_000_000, 0))
    prices = {"input": 1, "output": 1}
    with pytest.raises(LimitExceeded):
        via.run(make(after_step=lambda step: step.again("Go on"), max_usd=1.5, prices=prices), "Go")
    assert len(server.requests) == 2


def test_stepping_by_hand(via):
    order = []
    agent = Bank(5, -1, before_call=lambda *_: order.append("agent"))
    deltas = via.chat(agent, "Go", execute_tools=False)
    assert ([d["type"] for d in deltas], deltas[-1]["reason"]) == (["text", "done"], "paused")
    pending = agent.pending
    assert [call.arguments for call in pending] == [{"amount": 5}, {"amount": -1}]
    assert (agent.paid, agent.statuses) == ([], ["pending"] * 2)

    results = via.execute(agent, before_call=lambda *_: order.append("hand"))
    assert [r.tool_call_id for r in results] == [call.tool_call_id for call in pending]
    assert [r.status for r in results] == agent.statuses == ["ok", "error"]
    assert results[0].output == {"card": 4111} and isinstance(results[1].exception, ValueError)
    assert order == ["agent", "hand"] * 2
    assert (agent.pending, via.execute(agent), len(agent.model.requests)) == ([], [], 1)
    assert (via.run(agent).text, agent.paid) == ("Done", [5])


@both
def test_by_hand_uses_the_turns_tools_and_validates(server, make, via, route):
    def pay(amount: int):
        return amount

    def hide(tool, call, result):
        result.output = "hidden"

    server.script(Reply(calls=[Call("pay", {"amount": 1}), Call("pay", "{oops")]), "Done")
    agent = make(route)
    via.run(agent, "Go", tools=[pay], execute_tools=False)
    assert [r.status for r in via.execute(agent, after_call=hide)] == ["ok", "error"]
    via.run(agent, execute_tools=False)
    assert server.requests[-1].results[0][1] == "hidden"


def test_pausing_again_by_hand_does_not_run_or_ask(via):
    agent = Bank(5)
    via.run(agent, "Go", execute_tools=False)
    assert via.run(agent, execute_tools=False).reason == "paused"
    assert (agent.paid, len(agent.model.requests)) == ([], 1)


@pytest.mark.parametrize(
    ("hooks", "fix"),
    [({"before_call": lambda call: None}, "tool, call"), ({"before_step": keep_last}, r"last\(")],
)
def test_a_hook_that_takes_other_arguments_is_refused_at_once(hooks, fix):
    with pytest.raises(TypeError, match=fix):
        Agent(model=ScriptedModel(), **hooks)
