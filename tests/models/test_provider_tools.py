"""Tools that the provider runs: their requests, work, citations, files and fees."""

import base64
import io
import json

import pytest
from fake_provider import Call, Fail, Raw, Reply
from fake_provider.protocols.bedrock import CONTENT_TYPE, frame
from fake_provider.raw import DONE, chunk, stream
from PIL import Image
from pydantic import TypeAdapter
from support.agents import of_type

from stepframe import (
    Agent,
    File,
    LimitExceeded,
    ModelError,
    ProviderToolDelta,
    SchemaError,
    StreamInterrupted,
    tool,
)
from stepframe.display import show
from stepframe.experiments import Recording
from stepframe.provider_tools import CodeExecution, ProviderTool, WebSearch
from stepframe.testing import ScriptedModel

BOTH = [WebSearch(), CodeExecution()]
THREE = ["responses", "anthropic", "gemini"]
FREE = {"input": 0, "output": 0}
URL, LINK = "https://example.org/a", "([example.org](https://example.org/a))"


def png():
    Image.new("RGB", (3, 2), "red").save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def sse(*events):
    return Raw("".join(f"data: {json.dumps(event)}\n\n" for event in events))


def claude(*blocks, searches=0, **ending):
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 9}}}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 9, "server_tool_use": {"web_search_requests": searches}}
    ending = {"stop_reason": "end_turn", **ending}
    return sse(
        *events,
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    )


def openai(*items):
    done = {"type": "response.output_item.done"}
    usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
    response = {"id": "r", "created_at": 1, "status": "completed", "output": [], "usage": usage}
    return sse(
        *(done | {"output_index": at, "item": item} for at, item in enumerate(items)),
        {"type": "response.completed", "response": response},
    )


def message(text, *notes):
    part = {"type": "output_text", "text": text, "annotations": list(notes)}
    return {"type": "message", "role": "assistant", "content": [part]}


def gemini(*parts, **grounding):
    candidate = {"content": {"parts": parts}, "groundingMetadata": grounding}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 9}
    return sse({"candidates": [candidate | {"finishReason": "STOP"}], "usageMetadata": usage})


def plotted(route, server):
    """A reply in which the code prints a word and draws an image."""
    data = base64.b64encode(png()).decode()
    if route == "gemini":
        return gemini(
            {"executableCode": {"language": "PYTHON", "code": "plot()"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "hunter2"}},
            {"inlineData": {"mimeType": "image/png", "data": data}},
            {"text": "Done."},
        )
    if route == "responses":
        image = {"type": "image", "url": f"data:image/png;base64,{data}"}
        ran = {"type": "code_interpreter_call", "id": "ci_1", "code": "plot()", "container_id": "c"}
        return openai(
            ran | {"outputs": [{"type": "logs", "logs": "hunter2"}, image]}, message("Done.")
        )
    server.files["/files/file_1/content"] = png()
    result = {"stdout": "hunter2", "return_code": 0, "content": [{"file_id": "file_1"}]}
    use = {"type": "server_tool_use", "id": "s1", "name": "bash_code_execution"}
    return claude(
        use | {"input": {"command": "plot()"}},
        {"type": "bash_code_execution_tool_result", "tool_use_id": "s1", "content": result},
        {"type": "text", "text": "Done."},
        container={"id": "c", "expires_at": "2999-01-01T00:00:00Z"},
    )


OPENAI_FORMS = [{"type": "web_search"}, {"type": "code_interpreter", "container": {"type": "auto"}}]
GOOGLE_FORMS = [{"googleSearch": {}}, {"codeExecution": {}}]
CLAUDE_FORMS = [
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": "code_execution_20250825", "name": "code_execution"},
]


@pytest.mark.parametrize(
    ("route", "model", "forms"),
    [
        ("responses", "gpt-6-luna", OPENAI_FORMS),
        ("openai", "gpt-4o-mini", OPENAI_FORMS),
        ("azure-responses", None, OPENAI_FORMS),
        ("anthropic", None, CLAUDE_FORMS),
        ("vertex-claude", None, CLAUDE_FORMS[:1]),
        ("gemini", None, GOOGLE_FORMS),
        ("vertex", None, GOOGLE_FORMS),
    ],
)
def test_they_work_alone_and_beside_ours(make, server, either_stream, route, model, forms):
    def city(name: str):
        return "sunny"

    def note(tool, call):
        seen.append(call)

    seen, theirs = [], BOTH[: len(forms)]
    agent = make(route, model, tools=[city, *theirs], before_call=note, **either_stream)
    if either_stream and route == "azure-responses":
        with pytest.raises(ModelError, match="does not stream"):
            agent.run("Look.")
        return
    first = Reply(calls=[Call("city", {"name": "Oslo"})], search=True, reasoning="Hm.")
    server.script(first if "gpt-4o" not in str(model) else Reply(calls=first.calls, search=True))
    server.script("Sunny.", "Yes.")
    deltas = list(agent.chat("Look."))
    agent.run("Sure?", tools=theirs)

    assert [(d["type"], d.get("done")) for d in deltas if "tool" in d["type"]] == [
        *(("provider_tool", False), ("provider_tool", True)),
        *(("tool_call", None), ("tool_response", None)),
    ]
    assert [call.name for call in seen] == ["city"]
    assert server.requests[0].body["tools"][1:] == forms
    assert server.requests[2].body["tools"][-len(forms) :] == forms  # LiteLLM may add a stand-in
    assert [name for _, name, _ in server.requests[2].calls] == ["city"]


def test_the_limits_of_a_search(make, server):
    search = WebSearch(max_uses=2, allowed_domains=["python.org"])
    server.script("A.", "B.")
    make("responses", tools=[search]).run("Look.")
    make("anthropic", tools=[search]).run("Look.")
    first, second = (request.body for request in server.requests)
    assert first["tools"] == [
        {"type": "web_search", "filters": {"allowed_domains": ["python.org"]}}
    ]
    assert first["max_tool_calls"] == 2 and "web_search_call.action.sources" in first["include"]
    assert second["tools"] == [CLAUDE_FORMS[0] | {"max_uses": 2, "allowed_domains": ["python.org"]}]


@pytest.mark.parametrize("route", ["anthropic", "direct"])
def test_a_definition_goes_as_it_is(make, server, route):
    definition = {"type": "web_fetch_20250910", "name": "web_fetch"}
    server.strict = route == "anthropic"
    if route == "direct":
        definition["function"] = {"name": "web_fetch"}  # the server reads a name there
    server.script("A.")
    make(route, tools=[ProviderTool(definition)]).run("Look.")
    assert server.requests[0].body["tools"] == [definition]


def echo(text: str):
    return text


@pytest.mark.parametrize(
    ("route", "model", "setup", "why"),
    [
        ("gemini", "gemini/gemini-2.5-flash", {"tools": [WebSearch(), echo]}, r"functions \(echo"),
        ("gemini", "gemini/gemini-2.5-flash", {"tools": [echo], "web_search_options": {}}, "echo"),
        ("gemini", None, {"tools": [WebSearch(max_uses=1)]}, "no max_uses"),
        ("gemini", "gemini/gemma-3-27b-it", {"tools": BOTH}, "not known"),
        ("openai", "gpt-3.5-turbo", {"tools": BOTH}, "not known"),
        ("llamacpp", None, {"tools": BOTH}, "not known"),
        ("direct", None, {"tools": BOTH}, "not known"),
        ("bedrock", None, {"tools": BOTH}, "does not run web_search"),
        ("vertex-claude", None, {"tools": BOTH}, "does not run code_execution"),
        ("mistral", None, {"tools": BOTH}, "only OpenAI"),
        ("anthropic", None, {"tools": BOTH, "fallback_models": ["gpt-4"]}, "gpt-4 cannot"),
    ],
)
def test_a_model_that_cannot_have_one_is_an_error_at_once(make, server, route, model, setup, why):
    agent = make(route, model, **setup)
    with pytest.raises(ModelError, match=why):
        agent.run("Look.")
    assert not server.requests and agent.messages.empty


def test_bad_input():
    for bad in ({"max_uses": 0}, {"allowed_domains": []}, {"allowed_domains": "python.org"}):
        with pytest.raises(ValueError, match="must"):
            WebSearch(**bad)
    with pytest.raises(TypeError, match="runs at the provider"):
        tool(needs_approval=True)(WebSearch())
    with pytest.raises(SchemaError, match="Two tools"):
        Agent(tools=[WebSearch(), tool(name="web_search")(echo)])


def test_a_hook_or_a_choice_withholds_one_and_a_call_of_it_never_runs():
    model = ScriptedModel("A.", "B.", "C.", "D.")
    agent = Agent(model=model, tools=[WebSearch()])
    agent.run("1", tool_choice="web_search")
    agent.run("2", tool_choice="none")
    Agent(model=model, tools=BOTH, before_step=lambda step: step.tools.pop() and None).run("3")
    names = [[t["name"] for t in request.get("provider_tools", ())] for request in model.requests]
    assert names == [["web_search"], [], ["web_search"]]
    assert model.requests[0]["messages"][-1]["content"] == "Call the tool web_search now."


@pytest.mark.parametrize(
    ("route", "model"), [("responses", None), ("gemini", "gemini/gemini-2.5-flash")]
)
def test_json_mode_is_described_where_a_search_refuses_it(make, server, route, model):
    server.script('{"a": 1}')
    assert make(route, model, tools=[WebSearch()]).run("Look.", json_mode=True).output == {"a": 1}


@pytest.mark.parametrize("route", THREE)
def test_the_work_and_its_image_are_shown_saved_and_sent_back(make, server, via, route, tmp_path):
    server.script(plotted(route, server), "Yes.")
    agent = make(route, tools=BOTH)
    began, ended = of_type(via.chat(agent, "Plot."), "provider_tool")
    for delta in (began, ended):
        assert TypeAdapter(ProviderToolDelta).validate_python(dict(delta), strict=True) == delta
    assert (ended["name"], ended["response"]) == ("code_execution", "hunter2")
    assert "plot()" in ended["arguments"] and ended.value[0].size == (3, 2)
    agent.save(tmp_path / "chat.jsonl")
    again = make(route, tools=BOTH)
    again.load(tmp_path / "chat.jsonl")
    [call] = again.messages.response.iloc[-1]
    assert call["response"] == "hunter2" and call["files"][0].getpixel((0, 0)) == (255, 0, 0)
    html = again._repr_html_()
    assert "hunter2" in html and "<img" in html
    again.run("Sure?")
    sent = server.requests[-1]
    assert b"hunter2" in sent.raw and not sent.calls and not sent.results
    assert sent.body.get("container") == ("c" if route == "anthropic" else None)


@pytest.mark.parametrize("edit", ["inside", "cell", "row"])
def test_what_an_edit_takes_out_of_the_work_is_nowhere(make, server, edit, tmp_path):
    first = Reply("Wait.", [Call("echo", {"text": "x"})], search=True)
    server.script(first, "Done.", "Yes.")
    setup = {"tools": [echo, *BOTH], "db": tmp_path / "chats.db", "session": "s"}
    agent = make("responses", **setup)
    agent.run("Look.")
    frame = agent.messages
    assert b'"news"' in server.requests[-1].raw
    if edit == "inside":
        frame.response[1][0]["arguments"]["query"] = "..."
    elif edit == "cell":
        frame.loc[1, "response"] = None
    else:
        agent.messages = frame.drop(1)
    agent.run("Sure?")
    make("responses", **setup).save(tmp_path / "chat.jsonl")
    assert b'"news"' not in server.requests[-1].raw + (tmp_path / "chat.jsonl").read_bytes()


def test_a_linked_file_is_fetched_and_a_missing_one_is_said_to_be(make, server, either_stream):
    note = {"type": "container_file_citation", "container_id": "c", "end_index": 4}
    notes = [note | {"file_id": name, "filename": f"{name}.csv"} for name in "ab"]
    server.files["/containers/c/files/a/content"] = b"x,y\n1,2\n"
    server.script(openai(message("Here.", *notes)))
    agent = make("responses", tools=BOTH, **either_stream)
    assert agent.run("Save.").text == "Here."
    [kept], [lost] = (call["files"] for call in agent.messages.response.iloc[-1])
    assert kept == File(b"x,y\n1,2\n", name="a.csv") and "status 404" in lost


@pytest.mark.parametrize("unit", ["characters", "utf-16", "bytes", "blocks"])
def test_a_web_source_covers_the_right_words(make, server, unit, capsys):
    before, cited = f"Æ 😀😀 {LINK} and ", LINK
    start = len(before.encode("utf-16-le")) // 2 if unit == "utf-16" else len(before)
    if unit == "bytes":
        start = len(f"Wait.{before}".encode())
        segment = {"startIndex": start, "endIndex": start + len(cited), "text": cited}
        route, reply = (
            "gemini",
            gemini(
                {"text": "Wait."},
                {"executableCode": {"code": "1"}},
                {"text": f"{before}{cited}."},
                groundingChunks=[{"web": {"uri": URL, "title": "A page"}}],
                groundingSupports=[{"segment": segment, "groundingChunkIndices": [0]}],
            ),
        )
    elif unit == "blocks":
        texts = [{"type": "text", "text": text} for text in (f"Wait.\n\n{before}", cited, ".")]
        texts[1]["citations"] = [{"url": URL, "title": "A page"}]
        route, reply = "anthropic", claude(*texts)
    else:
        note = {"type": "url_citation", "url": URL, "title": "A page", "start_index": start}
        answer = message(f"{before}{cited}.", note | {"end_index": start + len(cited)})
        route, reply = "responses", openai(message("Wait."), answer)
    server.script(reply)
    result = show(make(route, tools=BOTH).chat("Look."))
    [citation] = result.citations
    assert result.text[: citation["start"]] == f"Wait.\n\n{before}"
    assert result.text[citation["start"] : citation["end"]] == citation["text"] == cited
    assert citation["by"] == "provider"
    assert [(s["url"], s["title"]) for s in citation["sources"]] == [(URL, "A page")]
    assert "A page" in capsys.readouterr().out


def test_a_citation_keeps_no_words_that_an_edit_removed(make, server, tmp_path):
    server.script(Reply("It is hunter2.", search=True, citations=[(6, 13, URL)]))
    agent = make("responses", tools=BOTH)
    assert agent.run("What is it?").citations[0]["text"] == "hunter2"
    agent.messages.loc[1, "content"] = "It is hidden."
    agent.save(tmp_path / "chat.jsonl")
    assert "hunter2" not in (tmp_path / "chat.jsonl").read_text()


def test_claude_cites_the_pages_of_a_document(make, server):
    place = {"document_index": 1, "start_page_number": 2, "end_page_number": 4}
    note = {"cited_text": "It is 5.", "document_title": "a.pdf", **place}
    server.script(claude({"type": "text", "text": "Five.", "citations": [note]}))
    assert make("anthropic").run("How many?").citations[0]["sources"] == [
        {
            "id": "doc:1",
            "name": "document",
            "response": "It is 5.",
            "title": "a.pdf",
            "pages": [2, 3],
        }
    ]


def searched(route):
    if route == "gemini":
        return gemini({"text": "A."}, webSearchQueries=["a", "", "b"])
    if route == "anthropic":
        return claude({"type": "text", "text": "A."}, searches=2)
    kinds = enumerate(("search", "open_page", "search"))
    calls = [{"type": "web_search_call", "id": f"w{n}", "action": {"type": k}} for n, k in kinds]
    return openai(*calls, message("A."))


@pytest.mark.parametrize(
    ("route", "model", "prices", "usd", "estimated"),
    [
        ("responses", None, FREE, 0.02, False),
        ("anthropic", "anthropic/claude-sonnet-4-5", FREE, 0.02, False),
        ("anthropic", "anthropic/claude-haiku-4-5", FREE, 0, True),
        ("anthropic", "anthropic/claude-haiku-4-5", {"search": 0.5}, 1 + 9e-6 + 45e-6, False),
        ("gemini", "gemini/gemini-3-flash-preview", FREE, 0.028, False),
        ("gemini", "gemini/gemini-2.5-flash", FREE, 0.035, False),
        ("vertex", "vertex_ai/gemini-2.5-flash", FREE, 0.035, False),
    ],
)
def test_the_fee_for_two_searches(make, server, route, model, prices, usd, estimated):
    server.script(searched(route.replace("vertex", "gemini")))
    usage = make(route, model, tools=[WebSearch()], prices=prices).run("Look.").usage
    assert (usage["usd"], usage["estimated"]) == (pytest.approx(usd), estimated)


@pytest.mark.parametrize(
    ("route", "prices", "usd", "estimated"),
    [
        ("responses", {}, 0.03, False),
        ("gemini", {}, 0, False),
        ("anthropic", {}, 0, True),
        ("anthropic", {"code": 0.05}, 0.05, False),
    ],
)
def test_a_container_is_paid_for_once(make, server, route, prices, usd, estimated):
    server.script(plotted(route, server), plotted(route, server))
    agent = make(route, tools=BOTH, prices=FREE | prices)
    agent.run("Plot.")
    agent.run("Again.")
    assert (agent.usage["usd"], agent.usage["estimated"]) == (pytest.approx(usd), estimated)


def test_fees_count_towards_max_usd(make, server):
    server.script(searched("responses"))
    agent = make("responses", tools=BOTH, prices=FREE, max_usd=0.015)
    agent.run("Look.")
    with pytest.raises(LimitExceeded):
        agent.run("Again.")


def test_a_reply_that_breaks_off_keeps_its_searches_and_their_fee(make, server):
    whole = searched("responses").body
    server.script(Raw(whole[: whole.rindex("data:")]))
    agent = make("responses", tools=BOTH, prices=FREE)
    with pytest.raises(StreamInterrupted):
        list(agent.chat("Look."))
    assert len(agent.messages.response.iloc[-1]) == 3 and agent.usage["usd"] == pytest.approx(0.02)


def test_a_search_whose_result_opens_the_next_reply(make, server):
    server.script(Reply(search=True, finish="pause_turn"), "Found.")
    deltas = of_type(list(make("anthropic", tools=BOTH).chat("Look.")), "provider_tool")
    assert [(d["step"], d["done"], d["name"], d["arguments"]) for d in deltas] == [
        (step, step == 2, "web_search", '{"query":"news"}') for step in (1, 2)
    ]


@pytest.mark.parametrize("route", THREE)
def test_a_recording_keys_and_replays_them(server, route, tmp_path):
    params, path = server.params(route), tmp_path / "replies.jsonl"
    name = params.pop("model")
    server.script(plotted(route, server), searched(route))

    def talk(model, tools=BOTH):
        agent = Agent(model=model, tools=tools, **params)
        deltas = of_type([*agent.chat("Plot."), *agent.chat("Look.")], "provider_tool")
        return [(dict(d), [image.tobytes() for image in d.value]) for d in deltas]

    live = talk(Recording(path, name))
    assert talk(Recording(path)) == live and live[1][1] and len(server.requests) == 2
    with pytest.raises(ModelError, match="provider_tools"):
        talk(Recording(path), BOTH[:1])


def test_a_key_in_a_definition_is_in_no_recording_or_error(server, tmp_path):
    key, params = "tok-0123456789abcdefghij", server.params("responses")
    remote = ProviderTool({"type": "mcp", "server_label": "crm", "authorization": key})
    server.script("A.", Fail(400, f"Bad token {key}"))
    agent = Agent(
        model=Recording(tmp_path / "r.jsonl", params.pop("model")), tools=[remote], **params
    )
    agent.run("Look.")
    with pytest.raises(ModelError, match="Bad token") as raised:
        agent.run("Again.")
    assert key not in (tmp_path / "r.jsonl").read_text() + str(raised.value)


def test_a_passage_is_not_sent_once_its_document_has_gone(make, server):
    place = {"type": "page_location", "document_index": 0, "document_title": "pay.pdf"}
    citation = place | {"cited_text": "hunter2", "start_page_number": 1, "end_page_number": 2}
    server.script(claude({"type": "text", "text": "It says so.", "citations": [citation]}))
    server.script("Yes.", "Yes.")
    agent, pdf = make("anthropic", tools=BOTH, citations=True), File(b"%PDF-1", name="pay.pdf")
    agent.run(["Read it.", pdf])
    agent.run("Sure?")
    agent.messages.at[0, "content"] = "Read it."
    agent.run("Sure?")
    sent = [(request.files, b"hunter2" in request.raw) for request in server.requests[1:]]
    assert sent == [([pdf.data], True), ([], False)]
    assert ("assistant", "It says so.") in server.requests[2].texts


def test_bedrock_gets_no_passage_of_a_document_that_has_gone(make, server):
    citation = {"title": "pay pdf (1)", "sourceContent": [{"text": "hunter2"}]}
    citation["location"] = {"documentPage": {"documentIndex": 0, "start": 1, "end": 2}}
    pieces = [{"citation": citation}, {"text": "It says so."}]
    events = [frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": p}) for p in pieces]
    events.append(frame("contentBlockStop", {"contentBlockIndex": 0}))
    events.append(frame("messageStop", {"stopReason": "end_turn"}))
    events.append(frame("metadata", {"usage": {"inputTokens": 9, "outputTokens": 9}}))
    server.script(Raw(b"".join(events), content_type=CONTENT_TYPE), "Yes.", "Yes.")
    agent = make("bedrock", citations=True)
    agent.run(["Read it.", File(b"%PDF-1", name="pay.pdf")])
    agent.run("Sure?")
    agent.messages.at[0, "content"] = "Read it."
    agent.run("Sure?")
    assert [b"hunter2" in request.raw for request in server.requests[1:]] == [True, False]
    assert ("assistant", "It says so.") in server.requests[2].texts


@pytest.mark.parametrize("by", ["hook", "edit", "drop"])
@pytest.mark.parametrize("place", ["preamble", "passage", "step with a call"])
def test_a_changed_reply_leaves_no_words_in_its_blocks(place, by, make, server, weather, tmp_path):
    def hide(step):
        step.text = '{"a": 2}'

    note = {"cited_text": "It is hunter2.", "document_index": 0}
    blocks = [{"type": "text", "text": "It is hunter2.", "citations": [note]}]
    if place == "preamble":
        server.script(Reply('{"a": 1}', commentary="It is hunter2.", search=True))
    elif place == "passage":
        server.script(claude(*blocks))
    else:
        call = {"type": "tool_use", "id": "toolu_1", "name": "forecast", "input": {"city": "Oslo"}}
        server.script(claude(*blocks, call), "Done.")
    hooks = {"after_step": hide, "db": tmp_path / "db", "session": "a"} if by == "hook" else {}
    agent = make("anthropic", tools=[weather.forecast], **hooks)
    agent.run("What is it?", json_mode={"type": "object"} if place == "preamble" else False)
    if by != "hook":
        assert "hunter2" in str(agent.messages.provider_data[1])
    if by == "edit":
        agent.messages.loc[1, "content"] = "Hidden."
    elif by == "drop":
        agent.messages = agent.messages.drop(1)
    agent.save(tmp_path / "chat.jsonl")
    assert not [file.name for file in tmp_path.iterdir() if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("route", ["openai", "direct"])
@pytest.mark.parametrize("thought", ["", "<think>Hmm.</think>"])
@pytest.mark.parametrize("has_place", [True, False])
def test_chat_annotations_are_citations(has_place, thought, route, make, server):
    place = {"start_index": len(thought) + 9, "end_index": len(thought) + 14} if has_place else {}
    note = {"type": "url_citation", "url_citation": {"url": URL, "title": "A page", **place}}
    pieces = [chunk(content=f"{thought}Sunny or "), chunk(content="Sunny.")]
    server.script(stream(*pieces, chunk(annotations=[note, {"type": "file"}]), chunk("stop"), DONE))
    server.script("Yes.")
    agent = make(route)
    [cited] = agent.run("Oslo?").citations
    assert (cited["start"], cited["end"]) == ((9, 14) if has_place else (0, 15))
    assert cited["by"] == "provider"
    assert [(s["url"], s["title"]) for s in cited["sources"]] == [(URL, "A page")]
    agent.run("Sure?")
    assert URL.encode() not in server.requests[1].raw
