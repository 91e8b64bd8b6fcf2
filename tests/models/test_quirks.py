"""Small streams of our own, one for each oddity that real providers' replies have."""

import json

import pytest
from fake_provider import Call, Fail, Raw, Reply
from fake_provider.client_side import deltas_before, forecasts
from fake_provider.protocols.sse import event
from fake_provider.raw import DONE, chunk, fragment, stream
from support.agents import joined, of_type

from stepframe import AuthError, ContextOverflow, ModelError, RateLimitError

OSLO = '{"city": "Oslo"}'
CALL = fragment("forecast", OSLO, index=0, id="a")
PRICES = {"input": 1e6, "output": 2e6}  # 1 and 2 USD a token


@pytest.fixture
def two_steps(server, make, via, weather):
    """Plays a reply with a call, and gives its deltas and the request that carries it back."""

    def play(first, route, model=None):
        server.script(first, "Sunny.")
        agent = make(route, model, tools=[weather.forecast], retries=0)
        deltas = via.chat(agent, "Weather?", execute_tools=False)
        via.execute(agent)
        frame = agent.messages
        agent.messages = frame[frame.content != ""]
        assert via.run(agent).text == "Sunny."
        return deltas, server.requests[-1]

    return play


def counts(usage):
    return [usage[f"{kind}_tokens"] for kind in ("prompt", "completion", "cached", "reasoning")]


def tokens(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **more}


# Chat Completions


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "Hmm"},
        {"reasoning": "Hmm", "reasoning_content": "Hmm"},
        {"reasoning": "Hmm", "reasoning_details": [{"type": "reasoning.text", "text": "Hmm"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}]},
    ],
)
def test_reasoning_by_any_name_comes_once(delta, server, make, via):
    server.script(stream(chunk(**delta), chunk("stop", content=[{"type": "text", "text": "Hi"}])))
    deltas = via.chat(make("direct"), "Hello")
    assert (joined(deltas, "reasoning"), joined(deltas)) == ("Hmm", "Hi")


USAGES = {
    "a running total on every chunk": (
        [chunk(content="A", usage=tokens(10, 1)), chunk("stop", tokens(10, 7))],
        [10, 7, 0, 0],
    ),
    "null counts until the end": (
        [chunk(content="A", usage=tokens(10, None)), chunk("stop", tokens(10, 7))],
        [10, 7, 0, 0],
    ),
    "reasoning counted apart from the completion": (
        [
            chunk("stop", content="A"),
            {
                "choices": [],
                "usage": tokens(
                    10, 2, total_tokens=17, completion_tokens_details={"reasoning_tokens": 5}
                ),
            },
        ],
        [10, 7, 0, 5],
    ),
    "null details": (
        [chunk("stop", tokens(10, 7, prompt_tokens_details=None), content="A", tool_calls=None)],
        [10, 7, 0, 0],
    ),
    "under Groq's own key": (
        [chunk("stop", content="A") | {"x_groq": {"usage": tokens(10, 7)}}],
        [10, 7, 0, 0],
    ),
    "a first chunk with no choices": (
        [{"choices": [], "prompt_filter_results": []}, chunk("stop", tokens(10, 7), content="A")],
        [10, 7, 0, 0],
    ),
}


@pytest.mark.parametrize("shape", USAGES)
def test_usage_in_any_shape(shape, server, make, via):
    chunks, expected = USAGES[shape]
    server.script(stream(*chunks, DONE))
    usage = via.run(make("openai", "groq/some-model"), "Hi").usage
    assert (counts(usage), usage["estimated"]) == (expected, False)


def test_openrouters_charge_is_the_cost(server, make, via):
    server.script(stream(chunk("stop", content="A"), chunk("stop", tokens(9, 9, cost=0.25)), DONE))
    assert via.run(make("openai", "openrouter/some/model"), "Hi").usage["usd"] == 0.25


def test_openrouters_reasoning_details_go_back_whole(two_steps, weather):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    secret = {"type": "reasoning.encrypted", "data": "c2VjcmV0", "id": "rs_1", "index": 1}
    first = stream(
        b": OPENROUTER PROCESSING\n\n",
        *(chunk(reasoning=p, reasoning_details=[text | {"text": p}]) for p in ("Look", " it up")),
        chunk(reasoning_details=[text | {"signature": "c2lnbmVk"}, secret]),
        CALL,
        *[chunk("tool_calls", content="")] * 2,
        DONE,
    )
    _, request = two_steps(first, "openai", "openrouter/anthropic/claude-haiku-4.5")
    whole = text | {"text": "Look it up", "signature": "c2lnbmVk"}
    assert request.body["messages"][1]["reasoning_details"] == [whole, secret]
    assert weather.asked == ["Oslo"]


def test_geminis_signature_through_chat_completions_goes_back(two_steps):
    signed = {"google": {"thought_signature": "c2lnbmVk"}}
    first = stream(fragment("forecast", OSLO, id="", extra_content=signed), chunk("stop"), DONE)
    _, request = two_steps(first, "direct")
    assert request.body["messages"][1]["tool_calls"][0]["extra_content"] == signed


def test_an_error_after_the_finish_reason_is_a_failure_with_a_cost(server, make, via, weather):
    error = chunk(usage=tokens(40, 9)) | {"error": {"code": 400, "message": "Out of tokens"}}
    server.script(stream(CALL, chunk("tool_calls"), error, DONE))
    agent = make("direct", tools=[weather.forecast])
    _, raised = deltas_before(ModelError, via.iterate(agent, "Hi"))
    assert (raised.status, raised.message, weather.asked) == (400, "Out of tokens", [])
    assert counts(agent.usage) == [40, 9, 0, 0]


def test_groqs_error_in_the_stream_keeps_its_status(server, make, via):
    error = {"message": "No tool was called", "code": "tool_use_failed", "status_code": 400}
    server.script(stream(chunk(reasoning="Hmm"), event("error", error=error)))
    _, raised = deltas_before(ModelError, via.iterate(make("openai", "groq/some-model"), "Hi"))
    assert (raised.status, raised.message) == (400, "No tool was called")


@pytest.mark.parametrize(
    ("route", "status", "message", "kind"),
    [
        ("gemini", 400, "API key not valid. Pass another.", AuthError),
        ("gemini", 400, "The input token count (9) exceeds the maximum (8).", ContextOverflow),
        (
            "vertex",
            400,
            "the input token count is 9 but model only supports up to 8",
            ContextOverflow,
        ),
        ("anthropic", 400, "prompt is too long: 9 tokens > 8 maximum", ContextOverflow),
        ("deepseek", 400, "The maximum context length is 8 tokens.", ContextOverflow),
        ("llamacpp", 400, "the request exceeds the available context size", ContextOverflow),
        ("cohere", 400, "too many tokens: the limit is 8", ContextOverflow),
    ],
)
def test_a_400_is_told_by_its_words(route, status, message, kind, server, make, via):
    server.script(Fail(status, message))
    _, raised = deltas_before(ModelError, via.iterate(make(route), "Hi"))
    assert (type(raised), raised.message) == (kind, message)


def test_openrouters_upstream_error_is_read(server, make, via):
    raw = json.dumps({"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}})
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}
    server.script(Fail(400, "", body={"error": error}))
    with pytest.raises(ContextOverflow, match="9 tokens > 8"):
        via.run(make("openai", "openrouter/some/model"), "Hi")


def test_too_many_tokens_in_a_stream_is_throttling(server, make, via):
    server.script(
        stream({"error": {"message": "Too many tokens, please wait before trying again."}})
    )
    with pytest.raises(RateLimitError):
        via.run(make(retries=0), "Hi")


@pytest.mark.parametrize("finish", ["stop", "tool_calls"])
def test_a_relays_stop_does_not_hide_the_real_reason(finish, server, make, via):
    last = chunk(finish, content="Half")
    last["choices"][0]["native_finish_reason"] = "MALFORMED_FUNCTION_CALL"
    server.script(stream(last, DONE))
    with pytest.raises(ModelError, match="malformed"):
        via.run(make("direct", retries=0), "Hi")


# Responses


@pytest.mark.parametrize(
    "code", ["bio_policy", "invalid_image", "image_too_large", "failed_to_download_image"]
)
def test_a_policy_refusal_or_a_bad_image_is_final(code, server, make, via):
    server.script(response(ending="failed", error={"code": code, "message": "No"}))
    with pytest.raises(ModelError, match="No"):
        via.run(make("responses", fallback_models=["openai/gpt-4o"]), "Hi")
    assert len(server.requests) == 1


def response(*events, ending="completed", **fields):
    return stream(*events, event(f"response.{ending}", response={"status": ending, **fields}))


def test_a_local_responses_server_streams_reasoning_and_sends_arguments_whole(two_steps, weather):
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "forecast"}
    first = response(
        event("response.reasoning_text.delta", output_index=0, delta="Look it up"),
        event("response.reasoning_text.done", output_index=0, text="Look it up"),
        event("response.output_item.added", output_index=1, item=call | {"arguments": ""}),
        event("response.function_call_arguments.done", output_index=1, arguments=OSLO),
        event("response.output_item.done", output_index=1, item=call | {"arguments": OSLO}),
    )
    deltas, request = two_steps(first, "responses", "openai/responses/some-org/unknown")
    assert (joined(deltas, "reasoning"), weather.asked) == ("Look it up", ["Oslo"])
    assert request.results == [("call_1", "Sunny in Oslo")]


def test_a_spent_quota_inside_a_stream_is_not_retried(server, make, via):
    error = {"code": "insufficient_quota", "message": "The quota is spent"}
    server.script(response(event("error", error=error), ending="failed", error=error))
    server.script(response(ending="failed", error=error))
    for _ in range(2):
        _, raised = deltas_before(RateLimitError, via.iterate(make("responses"), "Hi"))
        assert raised.message == "The quota is spent"


def test_a_response_that_a_filter_cut_is_a_refusal(server, make, via):
    text = event("response.output_text.delta", output_index=0, delta="First,")
    server.script(
        response(text, ending="incomplete", incomplete_details={"reason": "content_filter"})
    )
    assert via.chat(make("responses"), "Hi")[-1]["reason"] == "refusal"


# Anthropic


def message(*blocks, reason="tool_use"):
    events = [event("message_start", message={"usage": {"input_tokens": 9, "output_tokens": 1}})]
    for index, (start, *deltas) in enumerate(blocks):
        events.append(event("content_block_start", index=index, content_block=start))
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    events.append(event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 5}))
    return stream(*events, b'event: message_stop\ndata: {"type": "message_stop"   }  \n\n')


def test_redacted_and_empty_thinking_go_back_in_order(two_steps, weather):
    hidden = {"type": "redacted_thinking", "data": "aGlkZGVu"}
    empty = {"type": "thinking", "thinking": ""}
    first = message(
        [hidden],
        [empty, {"type": "signature_delta", "signature": "c2lnbmVk"}],
        [{"type": "text", "text": ""}],
        [{"type": "tool_use", "id": "toolu_1", "name": "forecast", "input": {}}],
    )
    _, request = two_steps(first, "anthropic")
    assert request.body["messages"][1]["content"][:-1] == [
        hidden,
        empty | {"signature": "c2lnbmVk"},
    ]
    assert weather.asked == ["here"]


def test_several_thinking_blocks_are_not_merged(two_steps):
    def thought(signature):
        start = {"type": "thinking", "thinking": ""}
        text = {"type": "thinking_delta", "thinking": "Hmm"}
        return [start, text, {"type": "signature_delta", "signature": signature}]

    call = {"type": "tool_use", "name": "forecast", "input": {}}
    first = message(thought("b25l"), thought("dHdv"), [call | {"id": "a"}], [call | {"id": "b"}])
    _, request = two_steps(first, "anthropic")
    sent = request.body["messages"][1]["content"]
    assert [block.get("signature") or block["id"] for block in sent] == ["b25l", "dHdv", "a", "b"]


def test_a_tool_that_anthropic_runs_itself_is_not_ours_to_run(server, make, via):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    cited = {"type": "citations_delta", "citation": {"type": "char_location"}}
    server.script(
        message(
            [search, {"type": "input_json_delta", "partial_json": OSLO}],
            [{"type": "text", "text": ""}, cited, {"type": "text_delta", "text": "Sunny."}],
            reason="end_turn",
        )
    )
    deltas = via.chat(make("anthropic"), "Oslo?")
    assert [delta["type"] for delta in deltas] == ["provider_tool", "text", "citation", "done"]
    assert counts(deltas[-1]["usage"]) == [9, 5, 0, 0]


@pytest.mark.parametrize("route", ["anthropic", "gemini", "responses", "deepseek", "cohere"])
def test_cached_and_reasoning_tokens_are_inside_the_totals(route, server, make, via):
    server.script(
        Reply("Hi", usage={"prompt": 100, "completion": 30, "cached": 60, "reasoning": 20})
    )
    assert counts(via.run(make(route), "Hello").usage) == [100, 30, 60, 20]


@pytest.mark.parametrize(
    ("route", "finish", "reason"),
    [
        ("anthropic", "stop_sequence", "stop"),
        ("anthropic", "model_context_window_exceeded", "length"),
        ("cohere", "STOP_SEQUENCE", "stop"),
        ("cohere", "TIMEOUT", None),
        ("gemini", "RECITATION", "refusal"),
        ("gemini", "MALFORMED_FUNCTION_CALL", None),
        ("gemini", "MISSING_THOUGHT_SIGNATURE", None),
        ("mistral", "model_length", "length"),
        ("mistral", "error", None),
        ("deepseek", "insufficient_system_resource", None),
        ("openai", "content_filter", "refusal"),
    ],
)
def test_each_providers_own_finish_reasons(route, finish, reason, server, make, via):
    server.script(Reply("So far", finish=finish))
    deltas = via.iterate(make(route, retries=0), "Hi")
    if reason:
        assert list(deltas)[-1]["reason"] == reason
    else:
        deltas_before(ModelError, deltas)


def test_a_paused_reply_is_not_the_answer(server, make, via):
    server.script(Reply("Searching.", finish="pause_turn"), "Sunny.")
    assert via.run(make("anthropic"), "Oslo?").text.endswith("Sunny.")
    assert ("assistant", "Searching.") in server.requests[1].texts


# Gemini


def candidates(*parts):
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    events[-1]["candidates"][0]["finishReason"] = "STOP"
    return stream(*events)


def piece(text, **flags):
    pieces = [{"jsonPath": "$.city", "stringValue": text, **flags}]
    return {"functionCall": {"partialArgs": pieces, "willContinue": True}}


OPENING = {"functionCall": {"name": "forecast", "willContinue": True}}


def test_vertex_streams_arguments_by_path(two_steps, weather):
    first = candidates(
        {"functionCall": {"name": "forecast"}, "thoughtSignature": "c2lnbmVk"},
        *(OPENING, piece("Os", willContinue=True), piece("lo"), {"functionCall": {}}),
        *(OPENING, piece("Lima"), {"functionCall": {}}),
        {"text": ""},
    )
    _, request = two_steps(first, "gemini")
    assert weather.asked == ["here", "Oslo", "Lima"]
    assert request.body["contents"][1]["parts"][0]["thoughtSignature"] == "c2lnbmVk"


def test_arguments_by_path_that_never_end_do_not_run(server, make, via, weather):
    server.script(candidates({"text": "Checking."}, OPENING, piece("Os", willContinue=True)))
    server.respond = lambda request: "Sorry."
    try:
        result = via.run(make("gemini", tools=[weather.forecast], retries=0), "Oslo?")
    except ModelError:
        result = None
    assert weather.asked == [] and (result is None or result.text == "Sorry.")


def test_a_signature_on_the_last_empty_text_goes_back(server, make, via):
    server.script(candidates({"text": "Hi"}, {"text": "", "thoughtSignature": "c2lnbmVk"}), "Bye.")
    agent = make("gemini")
    via.run(agent, "Hello")
    via.run(agent, "Thanks.")
    assert "c2lnbmVk" in json.dumps(server.requests[1].body["contents"][1])


def test_a_blocked_prompt_is_a_refusal(server, make, via):
    server.script(stream({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))
    assert via.chat(make("gemini"), "Hi")[-1]["reason"] == "refusal"


# Cohere


def test_coheres_plan_is_our_plan_and_its_cost_follows_billed_units(server, make, via, weather):
    usage = {"prompt": 1000, "completion": 50, "billed": (30, 10)}
    server.script(Reply("I will look.", forecasts("Oslo"), usage=usage), Reply("Sun.", usage=usage))
    deltas = via.chat(make("cohere", tools=[weather.forecast], prices=PRICES), "Oslo?")
    assert of_type(deltas, "tool_call")[0]["plan"] == "I will look."
    assert server.requests[1].body["messages"][1]["tool_plan"] == "I will look."
    assert counts(deltas[-1]["usage"]) == [2000, 100, 0, 0]
    assert deltas[-1]["usage"]["usd"] == pytest.approx(2 * (30 + 2 * 10))


def test_cohere_as_bare_lines_of_json(server, make, via):
    lines = [
        {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": "Hi"}}}},
        {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}},
    ]
    server.script(Raw("\n".join(map(json.dumps, lines)), content_type="application/stream+json"))
    assert via.run(make("cohere"), "Hello").text == "Hi"


def test_coheres_call_with_no_arguments(two_steps, weather):
    _, request = two_steps(Reply(calls=[Call("forecast", "")]), "cohere")
    assert (weather.asked, request.calls[0][2]) == (["here"], {})
