"""The fake provider's checks can fail: each rule refuses a request that breaks only that rule."""

import base64
import http.client
import json
import struct
import time
import urllib.error
import urllib.request

import pytest
from fake_provider import Call, Fail, FakeProvider, Raw, Reply

PATHS = {
    "responses": "/responses",
    "anthropic": "/v1/messages",
    "gemini": "/models/gemini-3.5-flash:streamGenerateContent?alt=sse",
    "cohere": "",
}
HI = {"role": "user", "content": "hi"}
SAID = {"role": "assistant", "content": "hello"}
ASK = {"role": "user", "parts": [{"text": "hi"}]}
MARK = {"cache_control": {"type": "ephemeral"}}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def fake():
    with FakeProvider() as server:
        yield server


def send(fake, route, raw=None, **fields):
    params = fake.params(route)
    body = {"model": params["model"].split("/")[-1], "stream": True, "max_tokens": 99}
    body |= {"responses": {"input": [HI]}, "gemini": {"contents": [ASK]}}.get(
        route, {"messages": [HI]}
    )
    url = params["api_base"] + PATHS.get(route, "/chat/completions")
    try:
        return OPENER.open(url, raw or json.dumps(body | fields).encode(), timeout=10)
    except urllib.error.HTTPError as error:
        return error


def events(fake, route, **fields):
    with send(fake, route, **fields) as response:
        return [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]


def eventually(condition):
    deadline = time.monotonic() + 5
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def obj(**properties):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(properties)}


def function(schema=None, name="f", **fields):
    return {"type": "function", "function": {"name": name, "parameters": schema, **fields}}


def strict(schema):
    return {"tools": [function(schema, strict=True)]}


def loop(call_id="abcdefghi", arguments="{}", result="ok"):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    answer = {"role": "tool", "tool_call_id": call_id, "content": result}
    return [HI, {"role": "assistant", "tool_calls": [call]}, answer]


def text(value="hi", **fields):
    return {"type": "text", "text": value, **fields}


def user(*blocks):
    return {"messages": [{"role": "user", "content": blocks}]}


def claude_loop(call_id="a", before_call=(), before_result=()):
    call = {"type": "tool_use", "id": call_id, "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}
    return [
        HI,
        {"role": "assistant", "content": [*before_call, call]},
        {"role": "user", "content": [*before_result, result]},
    ]


def claude_strict(schema, count=1):
    tools = [{"name": f"f{n}", "strict": True, "input_schema": schema} for n in range(count)]
    return {"tools": tools}


def png(side, media_type="image/png"):
    data = base64.b64encode(b"\x89PNG".ljust(16) + struct.pack(">II", side, 1)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def gemini_loop(signature="skip_thought_signature_validator", response=None, results=1):
    call = {"functionCall": {"name": "f", "args": {}}, "thoughtSignature": signature}
    result = {"functionResponse": {"name": "f", "response": response or {"content": "ok"}}}
    turns = [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result] * results}]
    return {"contents": [ASK, *turns]}


def declare(name="f", **fields):
    return {"tools": [{"functionDeclarations": [{"name": name, **fields}]}]}


def gemini_output(schema):
    return {"generationConfig": {"responseJsonSchema": schema}}


IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
ITEM = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
MANY = {f"p{i}": {"type": ["string", "null"]} for i in range(25)}
THINKS = {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}
REFUSED = {
    "openai": [
        ("UTF-8", {"raw": b'{"model": "\xff"}'}),
        ("surrogate", user(text("\ud800"))),
        ("NaN", {"temperature": float("nan")}),
        ("malformed", {"messages": [{}]}),
        ("only streaming", {"stream": False}),
        ("no tool message", {"messages": loop()[:2]}),
        ("no preceding call", {"messages": [HI, loop()[2]]}),
        ("40 characters", {"messages": loop("a" * 41)}),
        ("must be text", {"messages": loop(result=IMAGE)}),
        ("function.name", {"tools": [function(name="a.b")]}),
        ("128", {"tools": [function()] * 129}),
        ("top level", {"tools": [function({"anyOf": []})]}),
        ("/v1/responses", {"model": "gpt-6-luna", "tools": [function()]}),
        ("/v1/responses", {"model": "gpt-5.4", "reasoning_effort": "low", "tools": [function()]}),
        ("/v1/responses", {"model": "gpt-5-pro"}),
        ("root", strict({"type": "array"})),
        ("additionalProperties", strict(obj(a={"type": "object"}))),
        ("required", strict(obj(a={}) | {"required": []})),
        ("allOf", strict(obj(a={"allOf": []}))),
        ("siblings", strict(obj(a={"$ref": "#", "title": "a"}))),
        ("format", strict(obj(a={"format": "uri"}))),
        ("1000 enum", strict(obj(a={"enum": list(range(1001))}))),
        ("too long", strict(obj(a={"enum": ["a" * 60] * 251}))),
    ],
    "responses": [
        ("No tool output", {"input": [HI, ITEM]}),
        ("No tool call", {"input": [HI, OUTPUT]}),
        ("encrypted", {"input": [HI, {"type": "reasoning", "encrypted_content": "AAAA"}]}),
        ("root", {"text": {"format": {"strict": True, "schema": {"type": "array"}}}}),
    ],
    "anthropic": [
        ("next message", {"messages": [*claude_loop()[:2], HI]}),
        ("before any other", {"messages": claude_loop(before_result=[text()])}),
        ("unique", {"messages": claude_loop() * 2}),
        ("tool_use.id", {"messages": claude_loop("a.b")}),
        ("tools.name", {"tools": [{"name": "a.b"}]}),
        ("non-whitespace", user(text(" "))),
        ("prefill", {"messages": [HI, SAID]}),
        ("forced", {"tool_choice": {"type": "any"}}),
        ("forces", {"tool_choice": {"type": "any"}, **THINKS}),
        ("sampling", {"temperature": 0}),
        ("maximum of 4", user(*[text(**MARK)] * 5)),
        ("8000", user(png(8001))),
        ("2000", user(*[png(2001)] * 21)),
        ("600", user(*[png(1)] * 601)),
        ("JPEG", user(png(1, "image/bmp"))),
        ("minimum", claude_strict(obj(a={"minimum": 1}))),
        ("recursive", claude_strict(obj(a={"$ref": "#"}))),
        ("strict tools", claude_strict(obj(), 21)),
        ("optional", claude_strict(obj(**MANY) | {"required": []})),
        ("union", claude_strict(obj(**MANY))),
    ],
    "gemini": [
        ("missing a thought_signature", gemini_loop(None)),
        ("Corrupted", gemini_loop("AAAA")),
        ("number of function response", gemini_loop(results=2)),
        ("$ref", gemini_loop(response={"a": [{"$ref": "b"}]})),
        ("JSON object", gemini_loop(response=["a"])),
        ("function name", declare("1f")),
        ("parameter name", declare(parameters={"properties": {"a-b": {}}})),
        ("additionalProperties", declare(parameters=obj())),
        ("not both", declare(parameters={"type": "object"}, parametersJsonSchema=obj())),
        ("beside $ref", gemini_output(obj(a={"$ref": "#", "title": "a"}))),
        ("cycle", gemini_output(obj(a={"$ref": "#"}))),
    ],
    "mistral": [
        ("tool call id", {"messages": loop("call_1")}),
        ("last role", {"messages": [HI, SAID]}),
    ],
    "deepseek": [
        ("reasoning_content", {"messages": loop()}),
        ("tool_choice", {"tool_choice": "required"}),
    ],
    "cohere": [
        ("tool_choice", {"tool_choice": "auto"}),
        ("response_format", {"tools": [function()], "response_format": {"type": "json_object"}}),
        ("text or documents", {"messages": loop(result=IMAGE)}),
    ],
    "llamacpp": [("parse", {"messages": loop(arguments="{")})],
}
ACCEPTED = {
    "openai": {"messages": loop(), **strict(obj(a={"type": "string"}))},
    "responses": {"input": [HI, ITEM, OUTPUT]},
    "anthropic": {"messages": claude_loop(), **claude_strict(obj())},
    "gemini": gemini_loop(),
    "mistral": {"messages": [*loop(), HI]},
    "deepseek": {"messages": loop(), "thinking": {"type": "disabled"}},
    "cohere": {"messages": loop()},
    "llamacpp": {"messages": loop()},
}


@pytest.mark.parametrize(
    ("route", "why", "fields"), [(route, *case) for route in REFUSED for case in REFUSED[route]]
)
def test_a_broken_rule_is_refused_and_uses_no_reply(fake, route, why, fields):
    fake.script("kept")
    with send(fake, route, **fields) as response:
        assert response.status == (500 if route == "llamacpp" else 400)
    assert "kept" in str(events(fake, route))
    [refusal] = fake.refused
    assert why in refusal


@pytest.mark.parametrize("route", ACCEPTED)
def test_a_valid_tool_loop_is_accepted_and_viewed_alike(fake, route):
    fake.respond = lambda request: "fine"
    assert "fine" in str(events(fake, route, **ACCEPTED[route]))
    [request] = fake.requests
    [(call_id, *call)] = request.calls
    assert (request.route, call, request.results) == (route, ["f", {}], [(call_id, "ok")])
    assert request.texts[0] == ("user", "hi")


def test_mistral_can_refuse_a_user_message_after_a_result(fake):
    fake.mistral_refuses_user_after_tool = True
    events(fake, "mistral", **ACCEPTED["mistral"])
    assert "after role 'tool'" in fake.refused[0]


def test_thinking_must_come_back_unchanged_and_in_its_place(fake):
    def refusal(*blocks, **fields):
        fake.refused.clear()
        events(fake, "anthropic", messages=claude_loop("a", blocks), **fields)
        return "".join(fake.refused)

    fake.respond = lambda request: Reply(calls=[Call("f", {}, "a")], reasoning="hm")
    sent = events(fake, "anthropic", system="s")
    block = {"type": "thinking", "thinking": "hm", "signature": sent[3]["delta"]["signature"]}
    assert not refusal(block, system=[text("s", **MARK)])
    assert "Invalid `signature`" in refusal(block | {"thinking": "hmm"}, system="s")
    assert "different conversation" in refusal(block, system="edited")
    assert "different conversation" in refusal(block, system="s", tools=[{"name": "g"}])
    assert "Expected `thinking`" in refusal(system="s")
    assert not refusal(system="edited")
    assert not refusal(block, system="edited", model="claude-haiku-4-5")


def test_the_cache_needs_a_long_unchanged_prefix_within_reach(fake):
    def read_and_written(system, blocks):
        fields = user(*[text()] * blocks, text(**MARK))
        usage = events(fake, "anthropic", system=system, **fields)[-2]["usage"]
        return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]

    fake.respond = lambda request: "ok"
    assert read_and_written("short", 0) == (0, 0)
    assert read_and_written("x" * 4000, 0) == (0, 1002)
    assert read_and_written("x" * 4000, 5) == (1002, 5)
    assert read_and_written("x" * 4000, 30) == (0, 1032)
    assert read_and_written("y" * 4000, 5) == (0, 1007)


def test_llamacpp_drops_calls_under_a_response_format(fake):
    fake.script(Reply("{}", [Call("f", {})]))
    assert "tool_calls" not in str(events(fake, "llamacpp", response_format={"type": "json"}))


def test_failures_raw_bodies_and_an_empty_script(fake):
    fake.script(Fail(429, "slow", {"retry-after": 1}), Raw(iter([b"a", b"", b"b"])))
    with send(fake, "anthropic") as response:
        assert (response.status, response.headers["retry-after"]) == (429, "1")
        assert json.load(response)["error"] == {"type": "rate_limit_error", "message": "slow"}
    with send(fake, "openai") as response:
        assert response.read() == b"ab"
    events(fake, "openai")
    assert fake.refused == ["openai: the script has no reply left"]


@pytest.mark.parametrize("route", ACCEPTED)
def test_streams_break_as_scripted(fake, route):
    fake.script(*(Reply("a b c", **{f"{fault}_after": 2}) for fault in ("end", "error", "cut")))
    assert len(events(fake, route)) == 2
    assert "overloaded" in str(events(fake, route)[2])
    with send(fake, route) as response, pytest.raises(http.client.IncompleteRead):
        response.read()


@pytest.mark.parametrize("reply", [Reply("a", stall_after=1), Reply("a", gap=60)])
def test_a_stream_is_open_until_the_client_leaves(fake, reply):
    fake.script(reply)
    with send(fake, "anthropic") as response:
        response.readline()
        assert (fake.open_streams, fake.open_connections) == (1, 1)
    eventually(lambda: (fake.open_streams, fake.open_connections) == (0, 0))
