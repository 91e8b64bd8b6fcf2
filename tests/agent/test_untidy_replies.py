"""Repeated calls, `<think>` blocks and calls written as text, from a model with one method."""

from types import SimpleNamespace

import pytest
from fake_provider.raw import chunk, fragment
from support.agents import joined, of_type

from stepframe import Agent, OutputError

FIVE, SIX = '{"usd": 5}', '{"usd": 6}'
CALL = '{"name": "pay", "arguments": {"usd": 5}}'


def paying(*replies, method="stream"):
    """An agent whose model gives these lists of chunks and then "Done", and what it has paid."""
    left, paid = list(replies), []

    def stream(request):
        yield from left.pop(0) if left else text("Done")

    async def astream(request):
        for one in stream(request):
            yield one

    def pay(usd: int):
        paid.append(usd)

    model = SimpleNamespace(name="m", **{method: {"stream": stream, "astream": astream}[method]})
    return Agent(model=model, tools=[pay]), paid


def text(*pieces):
    return [*(chunk(content=piece) for piece in pieces), chunk("stop")]


def whole(arguments=FIVE, **keys):
    return [fragment("pay", arguments, **keys)]


def split(index=0, **keys):
    pieces = (fragment(None, piece, index=index) for piece in (FIVE[:4], FIVE[4:]))
    return [fragment("pay", "", index=index, **keys), *pieces]


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_either_method_is_enough_for_both_drivers(method, via):
    agent, paid = paying([*whole(), chunk("tool_calls")], method=method)
    assert (via.run(agent, "Go").text, paid) == ("Done", [5])


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (split(id="a") + whole(index=0, id="a"), [5]),
        (split(id="a") + whole(index=0), [5]),
        (split(id="a") + whole('{"usd":5}', index=1, id="a"), [5]),
        (split(id="a") + split(1, id="a"), [5]),
        (split(id="a") + [fragment(None, FIVE, index=0)], [5]),
        (split() + whole(index=0), [5]),
        ((whole(index=0, id="a") + whole(SIX, index=1, id="b")) * 2, [5, 6]),
        (whole(index=0, id="a") + whole(index=0, id="b"), [5, 5]),
        (whole(index=0) + whole(index=1), [5, 5]),
        (whole(index=0, id="a") + whole(SIX, index=0, id="a"), [5, 6]),
    ],
)
def test_a_repeated_call_runs_once_and_distinct_ones_all_run(chunks, expected):
    agent, paid = paying([*chunks, chunk("tool_calls")])
    agent.run("Go")
    assert paid == expected and set(agent.messages.status) == {"ok"}


@pytest.mark.parametrize(
    ("reply", "reasoning", "answer"),
    [
        ("\n<think>a<b</think>\n\nHi <think>", "a<b", "Hi <think>"),
        ("<thinker>Hi", "", "<thinker>Hi"),
        ("<thi", "", "<thi"),
        (" Hi <think>a</think>", "", " Hi <think>a</think>"),
    ],
)
def test_a_leading_think_block_is_reasoning_at_every_split(reply, reasoning, answer):
    for pieces in (reply, *((reply[:at], reply[at:]) for at in range(len(reply)))):
        deltas = list(paying(text(*pieces))[0].chat("Go"))
        assert joined(deltas, "reasoning") == reasoning
        assert joined(deltas) == deltas[-1]["text"] == answer


@pytest.mark.parametrize(
    "reply",
    [
        CALL,
        CALL.replace('"', "'"),
        f"{CALL}\n{CALL}",
        f"```json\n[{CALL}]\n```",
        f"<think>Hm</think><tool_call>\n{CALL}\n</tool_call>",
        '<tool_call>{"name": "pay"}',
        f"<tools>{CALL}</tools>",
        f"[TOOL_CALLS]pay[ARGS]{FIVE}",
        f"<function=pay>{FIVE}</function>",
        f"functions.pay({FIVE})",
        "`pay(usd=5)`",
        "[pay(5), pay(6)]",
        "```tool_code\nprint(default_api.pay(usd=5))\n```",
    ],
)
def test_a_call_written_as_text_is_not_run_but_asked_for_again(reply):
    agent, paid = paying(text(reply))
    deltas = list(agent.chat("Go"))
    assert (len(of_type(deltas, "retry")), deltas[-1]["text"], paid) == (1, "Done", [])


@pytest.mark.parametrize(
    "reply",
    [
        *("pay", "pay(ment)", "pay (monthly)", "pay {amount}", "Call pay(usd=5).", "pay(5) + 1"),
        '{"action": "pay"}',
        '{"name": "pay", "description": "Pays", "parameters": {}}',
        f"{CALL} is the format.",
        CALL.replace("pay", "repay"),
    ],
)
def test_an_ordinary_answer_is_not_taken_for_a_call(reply):
    assert paying(text(reply))[0].run("Go").text == reply


def test_a_second_written_call_is_an_error_and_json_mode_takes_it_as_the_answer():
    with pytest.raises(OutputError, match="as text"):
        paying(text(CALL), text(CALL))[0].run("Go")
    assert paying(text(CALL))[0].run("Go", json_mode=True).output["name"] == "pay"
