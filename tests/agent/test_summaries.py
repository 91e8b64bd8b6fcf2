"""`summarize_older` reads all that it replaces, and never stops a conversation."""

import pytest
from fake_provider.raw import chunk, fragment
from PIL import Image

from stepframe import Agent, ContextOverflow, ToolCall
from stepframe.context import keep_last, summarize_older
from stepframe.testing import ScriptedModel

GOOD = [chunk("stop", content="Gist.")]


def parts(request):
    contents = (message["content"] or "" for message in request["messages"])
    return [p for c in contents for p in ([{"text": c}] if isinstance(c, str) else c)]


def words(*requests):
    return "".join(part.get("text", "") for request in requests for part in parts(request))


def size(request):
    return sum(len(p["text"].encode()) // 4 if "text" in p else 1000 for p in parts(request))


class Model:
    """Gives `replies` to the summary requests, and repeats the last."""

    name = "m"

    def __init__(self, *replies):
        self.replies, self.summaries, self.steps = list(replies), [], []

    def stream(self, request):
        if request["messages"][0]["content"] == "Be brief.":
            self.steps.append(request)
            yield chunk("stop", content="Noted.")
            return
        self.summaries.append(request)
        reply = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        yield from reply


def talk(model, messages, tokens=2000, hook=summarize_older):
    hook = hook(tokens=tokens)
    agent = Agent("Be brief.", model=model, before_step=hook, max_tokens=300, retries=0)
    for message in messages:
        assert agent.run(message).text == "Noted."
    return agent


@pytest.mark.parametrize("tokens", [1, 2000])
def test_every_character_and_image_is_read_in_requests_that_fit(tokens):
    texts = ["".join(chr(0x4E00 + 4000 * n + at) for at in range(3500)) for n in range(3)]
    image, model = Image.new("RGB", (4, 4)), Model(GOOD)
    talk(model, [*([text, image, image] for text in texts), "Last"], tokens)
    assert [c for c in words(*model.summaries) if not c.isascii()] == list("".join(texts))
    assert sum("text" not in p for request in model.summaries for p in parts(request)) == 6
    assert all(size(r) <= max(tokens, 1100) and "max_tokens" not in r for r in model.summaries)


def test_the_middle_one_of_three_long_results_is_read():
    def look(n: int):
        return " ".join(f"r{n}w{at:04}" for at in range(4500))

    calls = [ToolCall("look", {"n": n}) for n in range(3)]
    first = Agent("Be brief.", model=ScriptedModel(calls, "Seen."), tools=[look])
    first.run("Look")
    agent = talk(model := Model(GOOD), [], tokens=8000)
    agent.messages = first.messages
    agent.run("And?")
    assert set(words(*model.summaries).split()) >= {w for n in range(3) for w in look(n).split()}


LONG = ["first " * 1500, "second"]


@pytest.mark.parametrize("hook", [keep_last, summarize_older])
@pytest.mark.parametrize("before", [[], ["Hello"]])
def test_a_long_question_is_left_out_once_its_turn_is_over(hook, before):
    talk(model := Model(GOOD), before + LONG, hook=hook)
    assert size(model.steps[-1]) < 2000


@pytest.mark.parametrize(
    "failure",
    [
        [chunk("stop", content="")],
        [chunk("content_filter", content="No.")],
        [fragment("look", "{}", index=0, id="a"), chunk("tool_calls")],
        ContextOverflow("Too long.", status=400),
    ],
)
def test_without_a_summary_the_messages_go_whole_and_the_next_turn_tries_again(failure, caplog):
    agent = talk(model := Model(failure, GOOD), LONG)
    assert LONG[0] in words(model.steps[-1]) and "No summary" in caplog.text
    agent.run("third")
    assert "Gist." in words(model.steps[-1]) and "first" not in words(model.steps[-1])


@pytest.mark.parametrize("bad", [chunk("length", content="Gi"), chunk("stop", content="a " * 9000)])
def test_a_cut_or_overlong_summary_is_asked_for_again(bad):
    talk(model := Model([bad], GOOD), LONG)
    assert "Gist." in words(model.steps[-1]) and max(map(size, model.summaries)) <= 2000


def test_a_summary_that_is_always_cut_is_used(caplog):
    talk(model := Model([chunk("length", content="Gis")]), LONG)
    assert "Gis" in words(model.steps[-1]) and "three times" in caplog.text
