"""A provider gets back what it sent, in order, and nothing that has since been taken out."""

import json

import pytest
from fake_provider import Call, Reply
from fake_provider.client_side import forecasts
from fake_provider.protocols.sse import event
from fake_provider.raw import stream
from pydantic import BaseModel
from support.agents import joined, of_type

from stepframe import LimitExceeded, ModelError, OutputError

CLAUDES = ("anthropic", "vertex-claude", "bedrock")
SEARCHERS = ("anthropic", "responses", "gemini", "azure-responses", "vertex", "vertex-claude")
INTERLEAVED = Reply("Checking.", forecasts("Oslo", "Lima"), "Hmm.", interleaved=True)


def kinds(request):
    """The kinds of block in the request's first reply."""
    body = getattr(request, "as_anthropic", request).body
    if "input" in body:
        return [item["type"] for item in body["input"][1:] if item.get("role") != "user"]
    return [block["type"] for block in body["messages"][1]["content"]]


@pytest.mark.parametrize("route", CLAUDES)
def test_interleaved_thinking_goes_back_in_order(route, either_stream, server, make, via, weather):
    server.script(INTERLEAVED, "Sunny.", "Bye.")
    agent = make(route, tools=[weather.forecast], **either_stream)
    via.run(agent, "Weather?")
    via.run(agent, "Thanks.")
    for request in server.requests[1:]:
        assert kinds(request) == ["thinking", "text", "tool_use", "thinking", "tool_use"]


def test_responses_items_go_back_in_order(either_stream, server, make, via, weather):
    server.script(INTERLEAVED, "Sunny.")
    via.run(make("responses", tools=[weather.forecast], **either_stream), "Weather?")
    expected = ["reasoning", "message", "function_call", "reasoning", "function_call"]
    assert kinds(server.requests[1])[:5] == expected
    assert server.requests[1].body["input"][2]["phase"] == "commentary"


@pytest.mark.parametrize("route", [*CLAUDES, "responses", "gemini"])
def test_blocks_hold_no_copy_of_text_or_arguments(route, server, make, tmp_path, weather):
    server.script(INTERLEAVED, "Sunny.", "Bye.")
    agent = make(route, tools=[weather.forecast])
    agent.run("Weather?")
    kept = json.dumps(list(agent.messages.provider_data.dropna()))
    assert "blocks" in kept and not any(word in kept for word in ("Checking", "Oslo", "Lima"))

    frame = agent.messages
    frame.loc[frame.content == "Checking.", "content"] = "Redacted."
    agent.messages = frame.drop(frame.index[frame.role == "tool"][:1])
    agent.save(tmp_path / "saved")
    agent.load(tmp_path / "saved")
    agent.run("Thanks.")
    last = server.requests[-1]
    for gone in (b"Checking", b"Oslo"):
        assert gone not in last.raw + (tmp_path / "saved").read_bytes()
    assert ("assistant", "Redacted.") in last.texts
    assert [arguments for _, _, arguments in last.calls] == [{"city": "Lima"}]
    assert last.raw.count(b"Hmm.") == 1  # the reasoning before the first change is still valid


@pytest.mark.parametrize("route", SEARCHERS)
def test_separate_texts_are_kept_apart_and_go_back_apart(route, server, make, via, weather):
    server.script(Reply("Following up.", commentary="Right away!", search=True), "Bye.")
    agent = make(route, tools=[weather.forecast])
    deltas = via.chat(agent, "News?")
    assert joined(deltas) == deltas[-1]["text"] == "Right away!\n\nFollowing up."
    via.run(agent, "Thanks.")
    last = server.requests[1]
    assert b'"Right away!"' in last.raw and b'"Following up."' in last.raw
    assert any(word in last.raw for word in (b"web_search", b"executableCode"))


class Report(BaseModel):
    city: str


@pytest.mark.parametrize("route", SEARCHERS)
def test_commentary_is_no_part_of_a_structured_answer(route, server, make, via, weather):
    server.script(Reply('{"city": "Oslo"}', commentary="One moment.", search=True), "Bye.")
    agent = make(route, tools=[weather.forecast], repairs=0)
    deltas = via.chat(agent, "Where?", json_mode=Report)
    assert deltas[-1]["output"] == of_type(deltas, "text")[-1]["partial"] == {"city": "Oslo"}
    via.run(agent, "Thanks.")
    assert ("assistant", "One moment.") in server.requests[1].texts


def test_citation_markers_survive_a_break(server, make, weather):
    answer = Reply('<src id="1">Sunny</src>.', commentary="See `", search=True)
    server.script(Reply(calls=forecasts("Oslo")), answer, "Bye.")
    agent = make("anthropic", tools=[weather.forecast], citations=True)
    result = agent.run("Oslo?")
    assert (result.text, result.citations[0]["text"]) == ("See `\n\nSunny.", "Sunny")
    agent.run("Thanks.")
    assert [text for _, text in server.requests[2].texts[1:3]] == ["See `", "Sunny."]


@pytest.mark.parametrize("said", ["Searching.", ""])
def test_a_paused_reply_goes_back_alone(said, either_stream, server, make, via):
    paused = Reply(commentary=said, search=True, finish="pause_turn")
    server.script(paused, paused, "Sunny.", "Bye.")
    agent = make("anthropic", **either_stream)
    assert via.run(agent, "Oslo?").text == "Sunny."
    via.run(agent, "Thanks.")
    for request, searches in zip(server.requests[1:], (1, 2, 2), strict=True):
        assert kinds(request).count("server_tool_use") == searches
        assert b"Continue." not in request.raw and b"(paused)" not in request.raw
    assert [request.body["messages"][-1]["role"] for request in server.requests[1:3]] == [
        "assistant"
    ] * 2


def test_a_paused_search_is_left_out_once_the_user_moves_on(server, make):
    server.script(Reply(commentary="Searching.", search=True, finish="pause_turn"), "Fine.")
    agent = make("anthropic", max_steps=1)
    with pytest.raises(LimitExceeded):
        agent.run("Oslo?")
    assert agent.run("Never mind.").text == "Fine."
    assert kinds(server.requests[1]) == ["text"]


def compacted():
    start = {"type": "compaction", "content": None}
    usage = {"input_tokens": 10, "output_tokens": 5}
    more = [{"type": "compaction", "input_tokens": 1000, "output_tokens": 100}]
    return stream(
        event("message_start", message={"usage": usage}),
        event("content_block_start", index=0, content_block=start),
        event(
            "content_block_delta", index=0, delta={"type": "compaction_delta", "content": "Gist"}
        ),
        event("content_block_stop", index=0),
        event("content_block_start", index=1, content_block={"type": "text", "text": "Hello."}),
        event("content_block_stop", index=1),
        event("message_delta", delta={"stop_reason": "end_turn"}, usage={"iterations": more}),
        event("message_stop"),
    )


def test_a_compaction_is_paid_for_and_goes_back_until_what_it_sums_up_is_edited(server, make):
    server.script(compacted(), "Bye.", "Bye.")
    agent = make(
        "anthropic",
        "anthropic/claude-sonnet-4-6",
        context_management={"edits": [{"type": "compact_20260112"}]},
    )
    usage = agent.run("Hi").usage
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (1010, 105)
    agent.run("Thanks.")
    agent.messages.loc[0, "content"] = "Hey"
    agent.run("Thanks.")
    first = server.requests[1].body["messages"][1]["content"][0]
    assert first == {"type": "compaction", "content": "Gist"}
    assert b"Gist" not in server.requests[2].raw


THINKING = {"type": "thinking", "thinking": "Hmm.", "signature": "c2lnbmVk"}
ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2lnbmVk"}
SIGNED = {"call_1": {"provider_specific_fields": {"thought_signature": "c2lnbmVk"}}}
VERSION_1 = [
    ("anthropic", "anthropic/claude-haiku-4-5", {"thinking_blocks": [THINKING]}),
    ("bedrock", "bedrock/us.anthropic.claude-sonnet-4-6", {"thinking_blocks": [THINKING]}),
    ("responses", None, {"reasoning_items": [ITEM], "phase": "commentary"}),
    ("gemini", None, {"signed_calls": SIGNED}),
]


@pytest.mark.parametrize(("route", "model", "data"), VERSION_1)
def test_a_row_of_format_version_1_still_goes_back(route, model, data, server, make, weather):
    server.memory.raw_bodies.append(b"c2lnbmVk")
    server.script(Reply("Checking.", [Call("forecast", {}, "call_1")]))
    agent = make(route, model, tools=[weather.forecast])
    agent.run("Weather?", execute_tools=False)
    frame = agent.messages
    kept = {"model": server.params(route, model)["model"], "reasoning_content": "Hmm.", **data}
    frame["provider_data"] = [None, kept, kept]
    server.script("Sunny.")
    agent.run()
    last = server.requests[1]
    assert b"c2lnbmVk" in last.raw and ("assistant", "Checking.") in last.texts
    assert (b'"commentary"' in last.raw) == ("phase" in data) and len(last.calls) == 1


def test_damaged_blocks_fall_back_to_the_row(server, make):
    server.script(Reply("Hello.", reasoning="Hmm."), "Bye.")
    agent = make("anthropic")
    agent.run("Hi")
    agent.messages.provider_data[1]["blocks"][0] = 7
    assert agent.run("Thanks.").text == "Bye."


GOOD = ("eos", "eos_token", "end_turn", "STOP")
BAD = [
    *(("anthropic", word) for word in ("schema_enforcement_failed", "server_timeout", "new_word")),
    *(("bedrock", word) for word in ("malformed_tool_use", "malformed_model_output", "new_word")),
    *((route, "new_word") for route in ("openai", "responses", "gemini", "cohere", "ollama")),
    ("openai", "error_finish"),
    ("ollama", "unload"),
]


@pytest.mark.parametrize(("route", "finish"), BAD)
def test_only_a_known_good_finish_runs_a_call(route, finish, either_stream, server, make, weather):
    server.script(Reply("Half an", forecasts("Oslo"), finish=finish))
    with pytest.raises(ModelError, match=finish):
        make(route, tools=[weather.forecast], retries=0, **either_stream).run("Oslo?")
    assert weather.asked == []


@pytest.mark.parametrize("model", ["lm_studio/local", "openai/local"])
def test_an_unknown_finish_is_paid_for_once_and_can_be_named(model, server, make, via):
    server.script(*[Reply("Hello.", finish="Finished")] * 2, *(Reply("Hi", finish=f) for f in GOOD))
    with pytest.raises(ModelError, match="finish_reasons="):
        via.run(make("openai", model), "Hi")
    agent = make("openai", model, finish_reasons={"Finished": "stop"})
    assert via.run(agent, "Hi").text == "Hello."
    assert b"finish_reasons" not in server.requests[1].raw
    assert [via.run(make("openai", model), "Hi").text for _ in GOOD] == ["Hi"] * len(GOOD)
    with pytest.raises(TypeError, match="finish_reasons"):
        make(finish_reasons={"Finished": "fine"})


@pytest.mark.parametrize("route", [*SEARCHERS, "bedrock", "ollama", "mistral", "direct"])
def test_a_model_may_have_nothing_to_add_to_a_result(route, server, make, via, weather):
    server.script(Reply("Checking.", forecasts("Oslo")), "", "Bye.")
    agent = make(route, tools=[weather.forecast])
    result = via.run(agent, "Oslo?")
    assert (result.text, result.reason, len(server.requests)) == ("", "stop", 2)
    assert via.run(agent, "Thanks.").text == "Bye."


def test_litellms_bridge_is_left_as_it_was(server, make, via):
    server.script("Hello.")
    assert via.run(make("responses", ssl_verify=True), "Hi").text == "Hello."
    from litellm.completion_extras import responses_api_bridge

    assert "transform_request" not in vars(responses_api_bridge.transformation_handler)


@pytest.mark.parametrize("route", ["gemini", "vertex"])
@pytest.mark.parametrize("word", ["BRAND_NEW", "OTHER", "RECITATION"])
def test_geminis_finish_reasons_can_be_named(word, route, either_stream, server, make):
    server.script(*[Reply("Hello.", finish=word)] * 2)
    with pytest.raises(OutputError if word == "RECITATION" else ModelError):
        make(route, retries=0, **either_stream).run("Hi")
    agent = make(route, retries=0, finish_reasons={word: "stop"}, **either_stream)
    assert agent.run("Hi").text == "Hello."
