"""Citations on any model: exact spans, no marker on show, and look-alikes left alone."""

import json

import pandas as pd
import pytest
from fake_provider import Call, Reply
from hypothesis import given
from hypothesis import strategies as st
from support.agents import ROUTES, joined, of_type

from stepframe import Agent, StreamInterrupted, ToolCall
from stepframe.testing import ScriptedModel

EVENTS = ["08:00", "09:00", "11:00", "12:00"]
MARKED = 'You have <src id="1">four meetings</src> today.'
CLEAN = "You have four meetings today."
BY_MARKERS = [route for route in ROUTES if route != "cohere"]


def events():
    return EVENTS


def weather():
    return "Sunny"


class Chunked:
    """Calls both tools, and then answers in exactly these chunks."""

    name = "chunked"

    def __init__(self, chunks):
        self.chunks, self.opening = chunks, ScriptedModel([ToolCall("events"), ToolCall("weather")])

    def stream(self, request):
        if not self.opening.requests:
            yield from self.opening.stream(request)
            return
        for chunk in self.chunks:
            yield {"choices": [{"delta": {"content": chunk}}]}
        yield {"choices": [{"delta": {}, "finish_reason": "stop"}]}

    async def astream(self, request):
        for chunk in self.stream(request):
            yield chunk


def answering(chunks, citations=True):
    return Agent(model=Chunked(chunks), tools=[events, weather], citations=citations)


def spans(citations):
    return [(c["text"], [source["name"] for source in c["sources"]]) for c in citations]


def read(deltas):
    """The answer and its spans, once it is seen that every view of them agrees."""
    text, citations = deltas[-1]["text"], of_type(deltas, "citation")
    assert joined(deltas) == text
    assert all(text.startswith(delta["content"]) for delta in of_type(deltas, "text"))
    assert all(text[c["start"] : c["end"]] == c["text"] != "" for c in citations)
    return text, spans(citations)


@pytest.mark.parametrize("route", BY_MARKERS)
def test_the_calendar_answer_on_every_provider(route, server, make, via):
    server.script(Reply(calls=[Call("events", {})]), Reply(chunks=list(MARKED)), "Bye.")
    agent = make(route, system_message="Be brief.", tools=[events], citations=True)
    deltas = via.chat(agent, "How many meetings?")
    [citation], [call] = of_type(deltas, "citation"), of_type(deltas, "tool_call")
    assert joined(deltas) == CLEAN and len(server.requests) == 2
    assert (citation["start"], citation["end"], citation["text"]) == (9, 22, "four meetings")
    [source] = json.loads(json.dumps(citation))["sources"]
    assert (source["id"], source["name"]) == (call["id"], "events")
    assert "08:00" in str(source["response"])

    assert via.run(agent, "Thanks").citations == []
    assert [request.system for request in server.requests] == ["Be brief."] * 3
    assert b"src" not in server.requests[0].raw and "<src" in str(server.requests[1].results)
    assert server.requests[2].results == server.requests[1].results
    assert citation["by"] == "model"
    assert list(agent.messages.content[[0, 3]]) == ["Be brief.", CLEAN]
    assert spans(agent.messages.citations[3]) == [("four meetings", ["events"])]


E, W = ["events"], ["weather"]
ANSWERS = {
    "emoji": ('👩‍👩‍👧 é <src id="2">☀️ 晴</src>!', "👩‍👩‍👧 é ☀️ 晴!", [("☀️ 晴", W)]),
    "two sources": ('<src id="1, 2">Both</src>', "Both", [("Both", E + W)]),
    "neighbours": ('<src id="1">a</src><src id="2">b</src>', "ab", [("a", E), ("b", W)]),
    "no such result": ('<src id="3">a</src> <src id="0">b</src>', "a b", []),
    "one of two exists": ('<src id="9,2">a</src>', "a", [("a", W)]),
    "one source twice": ('<src id="2,2">a</src>', "a", [("a", W)]),
    "empty": ('a<src id="1"></src>b', "ab", []),
    "single or no quotes": ("<src id='1'>a</src> <src id=2>b</src>", "a b", [("a", E), ("b", W)]),
    "a further attribute": ('<src id="1" data-ref="b 2">a</src>', "a", [("a", E)]),
    "a name for an id": ('<src id="events">a</src>', "a", []),
    "across lines": ('<src id="1">a\nb</src>', "a\nb", [("a\nb", E)]),
    "around code": ('<src id="1">`ls`</src> it', "`ls` it", [("`ls`", E)]),
    "after code": ('```\nx\n```\n<src id="1">a</src>', "```\nx\n```\na", [("a", E)]),
    "after a lone backtick": ('A ` sign.\n\n<src id="1">a</src>', "A ` sign.\n\na", [("a", E)]),
    "after a less-than": ('1 <<src id="1">2</src>', "1 <2", [("2", E)]),
}


@pytest.mark.parametrize(("marked", "clean", "cited"), ANSWERS.values(), ids=ANSWERS)
def test_markers_become_spans(marked, clean, cited, via):
    for chunks in ([marked], list(marked)):
        assert read(via.chat(answering(chunks), "Go")) == (clean, cited)


@pytest.mark.parametrize(
    ("marked", "clean"),
    [
        ('It is <src id="1">four', "It is four"),
        ('It is <src id="1', "It is "),
        ('It is <src id="1">four</sr', "It is four"),
        ('It is four<src id="1"/>.', "It is four."),
        ('<src id="1">a <src id="2">b</src> c</src>', "a b c"),
    ],
)
def test_a_malformed_marker_does_not_show(marked, clean, via):
    for chunks in ([marked], list(marked)):
        assert read(via.chat(answering(chunks), "Go"))[0] == clean


@pytest.mark.parametrize(
    "text",
    [
        "See [1] and items[2], or [^1].",
        'Write `<src id="1">x</src>` there.',
        'Write ``a ` <src id="1">x</src>`` there.',
        '```xml\n<src id="1">x</src>\n\n<src id="2">y</src>\n```',
        '~~~xml\n<src id="1">x</src>\n~~~',
        '<img src="a.png"> <source id="1"> <srcs> cp <src> <dst>',
        "<src>main.c</src>",
        "a < b, a <s and a <",
    ],
)
def test_what_only_looks_like_a_marker_is_untouched(text, via):
    for chunks in ([text], list(text)):
        assert read(via.chat(answering(chunks), "Go")) == (text, [])


WORDS = st.sampled_from(["a", " ", "\n", "🎉", "é", "[1]", "< ", "<b>", ">", '"', " `</src>` "])
PHRASES = st.lists(WORDS, max_size=4).map(lambda words: "".join(["x", *words, "."]))


@given(st.lists(st.tuples(PHRASES, st.integers(0, 3)), min_size=1, max_size=5), st.data())
def test_no_split_into_chunks_changes_the_answer_or_its_spans(phrases, data):
    marked, clean, expected = "", "", []
    for phrase, source in phrases:  # 0 is not marked, and 3 does not exist
        if source in (1, 2):
            expected.append((len(clean), len(clean + phrase), [E, W][source - 1]))
        marked += f'<src id="{source}">{phrase}</src>' if source else phrase
        clean += phrase
    cuts = sorted(data.draw(st.sets(st.integers(1, len(marked) - 1))))
    chunks = [marked[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    deltas = list(answering(chunks).chat("Go"))
    assert read(deltas) == (clean, [(clean[start:end], names) for start, end, names in expected])
    assert [c["start"] for c in of_type(deltas, "citation")] == [start for start, *_ in expected]


def test_text_still_streams_inside_a_span(via):
    deltas = via.chat(answering(["a ", '<src id="1">', "b ", "c", "</src>", " < d"]), "Go")
    assert [delta["delta"] for delta in of_type(deltas, "text")] == ["a ", "b ", "c", " < d"]


def test_without_the_option_nothing_is_asked_for_or_stripped(via):
    agent = answering([MARKED], citations=False)
    assert read(via.chat(agent, "Go")) == (MARKED, [])


def test_markers_are_off_in_json_mode(via):
    answer = {"html": "<src id='1'>a</src>"}
    model = ScriptedModel(ToolCall("weather"), json.dumps(answer))
    result = via.run(Agent(model=model, tools=[weather], citations=True), "Go", json_mode=True)
    assert (result.output, result.citations) == (answer, [])
    assert "<src" not in str(model.requests[1]) and "Source" not in str(model.requests[1])


def test_a_plan_loses_its_markers_and_does_not_shift_the_spans(via):
    plan = ['I saw <src id="1">sun</src>.', ToolCall("events")]
    model = ScriptedModel(ToolCall("weather"), plan, MARKED.replace("1", "2"))
    deltas = via.chat(Agent(model=model, tools=[events, weather], citations=True), "Go")
    assert of_type(deltas, "tool_call")[1]["plan"] == "I saw sun."
    [citation] = of_type(deltas, "citation")
    assert (citation["start"], spans([citation])) == (9, [("four meetings", E)])


def test_an_earlier_turns_result_is_cited_also_after_a_load(tmp_path, via):
    model = ScriptedModel(ToolCall("events"), MARKED, ToolCall("weather"), MARKED)
    via.run(first := Agent(model=model, tools=[events], citations=True), "Meetings?")
    first.save(tmp_path / "chat")
    second = Agent(model=model, tools=[weather], citations=True)
    second.load(tmp_path / "chat")
    assert spans(second.messages.citations[2]) == [("four meetings", E)]
    assert spans(via.run(second, "And the sky?").citations) == [("four meetings", E)]


@pytest.mark.parametrize("how", ["edit", "hook"])
def test_the_number_that_the_model_saw_is_the_one_that_counts(how, server, make, via):
    def forget(step):
        if len(server.requests) > 2:
            del step.messages[:4]

    def cite(request):
        [(_, text)] = request.results
        return f'<src id="{text.split()[1].rstrip(":")}">Sunny</src>'

    server.script(Reply(calls=[Call("events", {})]), "Four.", Reply(calls=[Call("weather", {})]))
    server.respond = cite
    hooks = [forget] if how == "hook" else []
    agent = make("direct", tools=[events, weather], citations=True, before_step=hooks)
    via.run(agent, "Meetings?")
    if how == "edit":
        agent.messages = agent.messages.query("role != 'tool'")
    assert spans(via.run(agent, "Sky?").citations) == [("Sunny", W)]


def test_a_cited_table_is_filtered_and_the_delta_is_json(via):
    def hide(tool, call, result):
        result.output = pd.DataFrame({"free": ["10:00"]})

    model = ScriptedModel(ToolCall("events"), MARKED)
    deltas = via.chat(Agent(model=model, tools=[events], citations=True, after_call=hide), "Go")
    carried = json.dumps(of_type(deltas, "citation"))
    assert "10:00" in carried and "08:00" not in carried


def test_a_broken_stream_leaves_no_marker_in_the_history(server, make, via):
    chunks = ["You have ", '<src id="1">four', "</s", "rc> today."]
    server.script(Reply(calls=[Call("events", {})]), Reply(chunks=chunks, cut_after=4))
    with pytest.raises(StreamInterrupted):
        via.chat(agent := make("direct", tools=[events], citations=True), "Go")
    assert agent.messages.content.iloc[-1] == "You have four"


def test_an_edited_answer_gives_no_stale_span(via):
    model = ScriptedModel(ToolCall("events"), MARKED, "Yes.")
    via.run(agent := Agent(model=model, tools=[events], citations=True), "Go")
    agent.messages.loc[2, "content"] = "You have no meetings at all today."
    assert via.run(agent).citations == []
    via.run(agent, "Sure?")
    assert model.requests[2]["messages"][-2]["content"] == "You have no meetings at all today."


# Cohere's own


def documents(request):
    results = (m["content"] for m in request.body["messages"] if m["role"] == "tool")
    return [part["document"] for parts in results for part in parts]


def test_cohere_gets_documents_and_no_markers(server, make, via):
    def cite(request):
        first, second = (document["id"] for document in documents(request))
        return Reply("🎉 Four, sunny.", citations=[(2, 6, first), (8, 13, second), (0, 1, "gone")])

    server.script(Reply("Looking.", [Call("events", {}), Call("weather", {})]))
    server.respond = cite
    agent = make("cohere", tools=[events, weather], citations=True)
    for question in ("Today?", "Say it again"):
        assert spans(via.run(agent, question).citations) == [("Four", E), ("sunny", W)]
    assert b"<src" not in server.requests[-1].raw and len(server.requests) == 3


def test_coheres_citations_are_passed_on_without_the_option(server, make, via):
    call = Call("events", {}, "events_abc123")
    server.script(Reply(calls=[call]), Reply(CLEAN, citations=[(9, 22, "events_abc123:0")]))
    deltas = via.chat(make("cohere", tools=[events]), "Go")
    assert read(deltas) == (CLEAN, [("four meetings", E)])


def test_a_span_of_coheres_that_passes_the_end_is_not_passed_on_wrong(server, make, via):
    server.script(Reply(calls=[Call("events", {})]))
    server.respond = lambda request: Reply("Four.", citations=[(7, 9, documents(request)[0]["id"])])
    assert read(via.chat(make("cohere", tools=[events], citations=True), "Go")) == ("Four.", [])
