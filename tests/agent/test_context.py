"""Long conversations: the two hooks shape the request, and nothing is dropped silently."""

import json
from itertools import pairwise

import pandas as pd
import pytest
from fake_provider import Call, Fail, Reply
from PIL import Image
from support.agents import ROUTES, joined

from stepframe import Agent, AuthError, ContextOverflow, LimitExceeded, ToolCall
from stepframe.context import keep_last, summarize_older
from stepframe.testing import ScriptedModel

SYSTEM, PADDING = "Be brief.", " word" * 80  # about 100 tokens
PRICES = {"input": 1000, "output": 0}  # so a prompt of 1,000 tokens costs a dollar
both = pytest.mark.parametrize("hook", [keep_last, summarize_older])


def look(n: int = 0):
    return f"result {n}.{PADDING}"


def size(request):
    """In tokens, at four characters each."""
    return sum(len(text) for _, text in request.texts + request.results) // 4


def is_summary(request):
    return not request.system.startswith(SYSTEM)


def steps(server):
    return [request for request in server.requests if not is_summary(request)]


def summaries(server):
    return list(filter(is_summary, server.requests))


@pytest.fixture
def talk(server, make):
    """Makes an agent whose requests each cost a dollar, and whose summaries are numbered."""

    def respond(request):
        text = f"Summary {len(summaries(server))}." if is_summary(request) else "Noted."
        return Reply(text, usage=(1000, 1))

    server.respond = respond
    return lambda route="direct", **setup: make(
        route, system_message=SYSTEM, prices=PRICES, **setup
    )


def converse(via, agent, turns, start=0):
    for n in range(start, start + turns):
        assert joined(via.chat(agent, f"question {n}.{PADDING}")) == "Noted."


def with_a_past(agent, turns=30):
    past = [{"role": "system", "content": SYSTEM}]
    for n in range(turns):
        past.append({"role": "user", "content": f"question {n}.{PADDING}"})
        past.append({"role": "assistant", "content": "Noted."})
    agent.messages = past
    return agent


@both
def test_requests_stay_small_the_history_whole_and_the_cut_moves_rarely(hook, talk, server, via):
    converse(via, agent := talk(before_step=hook(tokens=1500)), 40)
    sent = steps(server)
    assert [request.texts[-1][1] for request in sent] == list(agent.messages.content[1::2])
    assert len(agent.messages) == 81 and len(sent) == 40
    assert 1000 < max(map(size, sent)) <= 1500
    moves = sum(new.texts[: len(old.texts)] != old.texts for old, new in pairwise(sent))
    assert 2 <= moves <= 6
    assert len(summaries(server)) == (moves if hook is summarize_older else 0)


@both
def test_a_conversation_that_fits_is_untouched(hook, talk, server, via):
    for hooks in ([], [hook(tokens=1500)]):
        converse(via, talk(before_step=hooks), 3)
    assert [r.body for r in server.requests[:3]] == [r.body for r in server.requests[3:]]


@both
@pytest.mark.parametrize("route", ROUTES)
def test_one_long_turn_keeps_its_question_and_its_pairs(hook, route, talk, server, via):
    def respond(request):
        if is_summary(request):
            return "Summary."
        n = len(steps(server))
        calls = [Call("look", {"n": n}), Call("look", {"n": -n})]
        return Reply("Looking.", calls, reasoning="Hm.") if n < 7 else "Done."

    agent = talk(route, tools=[look], before_step=hook(tokens=800))
    server.respond = respond
    assert via.run(agent, "The question.").text == "Done."
    for n, request in enumerate(steps(server)[1:], 1):
        assert any("The question." in text for _, text in request.texts)
        assert len(request.calls) == len(request.results) < 10
        assert [text for _, text in request.results[-2:]] == [look(n), look(-n)]
    assert (agent.messages.role == "tool").sum() == 12


@both
def test_a_question_and_a_step_over_the_limit_are_sent_whole(hook, talk, server, via):
    server.script(Reply(calls=[Call("look", {})]))
    via.run(talk(tools=[look], before_step=hook(tokens=50)), PADDING)
    last = server.requests[-1]
    assert (last.texts[0][1], last.results[0][1], len(server.requests)) == (PADDING, look(), 2)


def test_the_question_outlasts_a_repair_and_another_round(via):
    def once_more(step):
        if step.number == 2:
            step.again("Check it again.")

    model = ScriptedModel(PADDING, json.dumps({"a": PADDING}), "{}")
    agent = Agent(model=model, before_step=keep_last(tokens=80), after_step=once_more)
    via.run(agent, "The question.", json_mode=True)
    assert ["The question." in str(request["messages"]) for request in model.requests] == [True] * 3


def test_the_question_outlasts_images_in_results(via):
    def photo():
        return Image.new("RGB", (2, 2))

    model = ScriptedModel(*[ToolCall("photo")] * 6, "Seen.")
    via.run(Agent(model=model, tools=[photo], before_step=keep_last(tokens=2500)), "The question.")
    last = str(model.requests[-1]["messages"])
    assert "The question." in last and 1 <= last.count("data:image") <= 2


def test_a_table_that_was_left_out_is_still_there_for_its_handle(via):
    def fetch():
        return pd.DataFrame({"n": range(99)})

    def count(table: pd.DataFrame):
        return len(table)

    via.run(
        first := Agent(model=(model := ScriptedModel(ToolCall("fetch"), "Ok."))),
        "Go",
        tools=[fetch],
    )
    handle = model.requests[1]["messages"][-1]["content"].split()[1].rstrip(":")
    model = ScriptedModel(ToolCall("count", {"table": handle}), "Ok.")
    second = Agent(model=model, tools=[count], before_step=keep_last(tokens=20))
    second.messages = first.messages
    via.run(second, "Count it")
    assert handle not in str(model.requests[0]["messages"])
    assert model.requests[1]["messages"][-1]["content"] == "99"


@both
def test_claudes_cache_keeps_working(hook, talk, server, via):
    agent = talk("anthropic", before_step=hook(tokens=4000))
    server.respond = lambda request: "Noted."
    for n in range(24):
        via.run(agent, f"question {n}.{PADDING * 3}")
    assert agent.usage["cached_tokens"] > 0.6 * agent.usage["prompt_tokens"]


@both
@pytest.mark.parametrize("tokens", [0, -5, "100", None])
def test_a_bad_limit_is_refused_at_once(hook, tokens):
    with pytest.raises((TypeError, ValueError), match="tokens"):
        hook(tokens=tokens)


# Summaries


def test_each_summary_builds_on_the_last_and_is_paid_for(talk, server, via):
    converse(via, agent := talk(before_step=summarize_older(tokens=1000)), 25)
    made, last = [request.raw.decode() for request in summaries(server)], steps(server)[-1]
    for n, request in enumerate(made[1:], 1):
        assert f"Summary {n}." in request
    assert f"Summary {len(made)}.".encode() in last.raw
    everything = "".join(made) + last.raw.decode()
    assert [everything.count(f"question {n}.") for n in range(25)] == [1] * 25
    assert agent.usage["requests"] == 25 + len(made)
    assert agent.usage["usd"] == pytest.approx(25 + len(made)) == agent.messages.usd.sum()
    assert "Summary" not in str(agent.to_openai())


def test_a_long_past_is_summarised_in_requests_that_fit(talk, server, via):
    converse(via, with_a_past(talk(before_step=summarize_older(tokens=1000)), 60), 1, start=60)
    assert max(map(size, server.requests)) < 1500


def test_a_summary_is_not_made_again_after_a_load(tmp_path, talk, server, via):
    converse(via, first := with_a_past(talk(before_step=summarize_older(tokens=3000))), 1)
    first.save(tmp_path / "chat")
    made = len(summaries(server))
    (second := talk(before_step=summarize_older(tokens=3000))).load(tmp_path / "chat")
    converse(via, second, 1)
    assert len(summaries(server)) == made > 0 and b"Summary" in server.requests[-1].raw


def test_an_edit_of_what_was_summarised_reaches_the_model(talk, server, via):
    converse(via, agent := with_a_past(talk(before_step=summarize_older(tokens=3000))), 1)
    agent.messages.loc[1, "content"] = "Corrected."
    converse(via, agent, 1)
    assert any(b"Corrected." in request.raw for request in server.requests)


def test_agents_that_share_the_hook_share_no_summary(talk, server, via):
    hook = summarize_older(tokens=3000)
    converse(via, with_a_past(talk(before_step=hook)), 1)
    converse(via, talk(before_step=hook), 1)
    assert b"Summary" not in server.requests[-1].raw


def test_a_failed_summary_is_an_error_and_can_be_tried_again(talk, server, via):
    server.script(Fail(401, "Who are you?"))
    agent = with_a_past(talk(before_step=summarize_older(tokens=3000)))
    with pytest.raises(AuthError):
        via.run(agent, "And now?")
    assert via.run(agent).text == "Noted." and b"Summary" in server.requests[-1].raw


def test_a_summary_counts_towards_max_usd_and_is_kept_past_the_limit(talk, server, via):
    agent = with_a_past(talk(before_step=summarize_older(tokens=3000), max_usd=0.5))
    with pytest.raises(LimitExceeded):
        via.run(agent, "And now?")
    agent.max_usd = 10
    via.run(agent)
    assert list(map(is_summary, server.requests)) == [True, False]
    assert agent.usage["usd"] == pytest.approx(2) == agent.messages.usd.sum()


def test_a_summary_is_plain_text_whatever_the_turn_asks_for(talk, server, via):
    server.script("Summary.", "{}")
    agent = with_a_past(talk(tools=[look], before_step=summarize_older(tokens=3000)))
    assert via.run(agent, "And now?", json_mode=True, stop_words=["END"]).output == {}
    assert not {"tools", "response_format", "stop"} & server.requests[0].body.keys()


# Overflow

OVERFLOWS = [
    ("openai", "This model's maximum context length is 128000 tokens. However, you sent 200000."),
    ("responses", "Your input exceeds the context window of this model."),
    ("anthropic", "prompt is too long: 210000 tokens > 200000 maximum"),
    ("anthropic", "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
    ("gemini", "The input token count (2000000) exceeds the maximum number of tokens allowed."),
    ("cohere", "too many tokens: total number of tokens in the prompt cannot exceed 256000"),
    (
        "mistral",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    ),
    ("deepseek", "This model's maximum context length is 131072 tokens."),
    ("llamacpp", "request (5000 tokens) exceeds the available context size (4096 tokens)"),
    ("direct", "The decoder prompt (length 5000) is longer than the maximum model length of 4096."),
]


@pytest.mark.parametrize(("route", "message"), OVERFLOWS)
def test_an_overflow_names_the_hooks_and_drops_nothing(route, message, talk, server, via):
    server.script(Fail(400, message))
    agent = with_a_past(talk(route))
    with pytest.raises(ContextOverflow, match="keep_last.*summarize_older"):
        via.run(agent, "And now?")
    assert via.run(agent).text == "Noted."
    assert [len(request.texts) for request in server.requests] == [61, 61]
