"""Real providers' recorded replies, through `Agent`."""

import base64
import json
import os
import re
from itertools import groupby
from pathlib import Path

import pytest
from fake_provider import Raw
from support.agents import joined, of_type

from stepframe import Agent, ModelError, OpenAICompatible, Tool
from stepframe.schema import tool_def_gen

FOLDER = os.environ.get("STEPFRAME_RECORDINGS")
FILES = sorted(Path(FOLDER).glob("*/*.json")) if FOLDER else []
CASES = [(file, False) for file in FILES]
CASES += [(file, True) for file in FILES if file.parent.name == "openai-chat"]
MORE = sorted(Path(FOLDER).with_name("more-recordings").glob("*/*.json")) if FOLDER else []
NOT_A_REPLY = ("user", "developer", "function_call_output")
OUR_NAMES = {
    **dict.fromkeys(("bash_code_execution", "code_interpreter", "codeExecution"), "code_execution"),
    **dict.fromkeys(("googleSearch", "GOOGLE_SEARCH_WEB"), "web_search"),
    "urlContext": "url_context",
}
ROUTES = {"bedrock-converse": "bedrock", "openai-chat": "openai", "openai-responses": "responses"}


class Anything(Tool):
    def __init__(self, name):
        self.name = name

    def tool_def(self):
        definition = tool_def_gen(self.name)
        definition["function"]["parameters"]["additionalProperties"] = True
        return definition

    def main(self, **arguments):
        return "done"


@pytest.fixture
def lenient(server, monkeypatch):
    """The recordings' ids and signatures were redacted, so the strict rules do not apply."""
    monkeypatch.setattr(server, "strict", False)
    return server


def test_the_recordings_are_there():
    if not FOLDER:
        pytest.skip("set STEPFRAME_RECORDINGS to a folder of recorded provider replies")
    assert FILES and MORE


@pytest.mark.parametrize(
    ("file", "direct"), CASES, ids=[file.stem + "-direct" * direct for file, direct in CASES]
)
def test_recording(file, direct, lenient, via):
    case = json.loads(file.read_text(encoding="utf-8"))
    base = lenient.params(ROUTES.get(case["protocol"], case["protocol"]))["api_base"]
    names = {c["name"] for e in case["exchanges"] for c in e["expect"]["tool_calls"]}
    model = OpenAICompatible(case["model"].partition("/")[2], base) if direct else case["model"]
    tools = [Anything(name) for name in sorted(names)]
    agent = Agent("Be brief.", model, api_base=base, api_key="dummy-key", retries=0, tools=tools)
    owed, seen_ids = [], set()
    for exchange in case["exchanges"]:
        expect, before, deltas = exchange["expect"], agent.usage, []
        lenient.script(Raw(exchange["body"], exchange["status"], exchange["content_type"]))
        message = None if via.execute(agent) else "Go on."
        frame = agent.messages
        agent.messages = frame[(frame.role != "assistant") | (frame.content != "")]
        error = None
        try:
            for delta in via.iterate(agent, message, execute_tools=False):
                deltas.append(delta)
        except ModelError as raised:
            error = raised

        sent = json.dumps(lenient.requests[-1].body, ensure_ascii=False)
        assert all(json.dumps(value, ensure_ascii=False)[1:-1] in sent for value in owed)
        assert joined(deltas) == "".join(
            expect.get(k, "") for k in ("tool_plan", "text", "refusal")
        )
        assert joined(deltas, "reasoning") == expect["reasoning"]
        assert (error and error.message) == expect["error"]
        if usage := expect["usage"]:
            assert {key: agent.usage[key] - before[key] for key in usage} == {
                key: count or 0 for key, count in usage.items()
            }
        if error:
            assert not agent.pending
            continue

        calls = expect["tool_calls"] if expect["finish"] == "tool_calls" else []
        reason = "paused" if calls else "refusal" if "refusal" in expect else expect["finish"]
        assert deltas[-1]["reason"] == reason
        assert agent.usage["estimated"] == (not usage)
        assert [(c.name, c.arguments) for c in agent.pending] == [
            (c["name"], c["arguments"]) for c in calls
        ]
        for ours, theirs in zip(agent.pending, calls, strict=True):
            assert ours.tool_call_id == theirs["id"] or theirs["id"] in {None, *seen_ids}
            seen_ids.add(theirs["id"])
        # Perplexity's are bare URLs, which are not read.
        cited = [c for c in expect.get("citations", ()) if isinstance(c, dict)]
        found = of_type(deltas, "citation")
        if passages := [c["cited_text"] for c in cited if "cited_text" in c]:  # Claude's
            assert [source["response"] for c in found for source in c["sources"]] == passages
        else:
            assert [(c["start"], c["end"], c["text"]) for c in found] == [
                (c["start"], c["end"], c["text"])
                for c in cited
                # A recording may cite a call that it does not hold.
                if any(
                    source["type"] != "tool" or source["id"].rpartition(":")[0] in seen_ids
                    for source in c["sources"]
                )
            ]
        owed += expect.get("signatures", ())
        if case["model"].startswith("deepseek/"):
            owed.append(expect["reasoning"])


def replies_in(request):
    """Each reply in a request's history, as the list of its blocks."""
    body = request if isinstance(request, dict) else request.body
    if "input" in body:
        runs = groupby(
            body["input"], lambda item: item.get("role", item.get("type")) in NOT_A_REPLY
        )
        return [list(run) for is_other, run in runs if not is_other]
    turns = body.get("messages") or body["contents"]
    turns = [turn for turn in turns if turn["role"] in ("assistant", "model")]
    return [turn.get("parts") or turn.get("content") for turn in turns]


def kind_of(block):
    if block.get("thought"):
        return "thought"
    keys = [key for key in block if key != "thoughtSignature"]
    return block.get("type") or {"citationsContent": "text"}.get(keys[0], keys[0])


def text_in(block):
    if kind_of(block) not in ("text", "message"):
        return ""
    inner = block.get("citationsContent", block)
    return inner.get("text") or "".join(part["text"] for part in inner.get("content", ()))


def covers(ours, theirs):
    """Whether ours has all that theirs has, in which long values may have been shortened."""
    if isinstance(theirs, dict):
        return all(covers(ours.get(key), value) for key, value in theirs.items() if value)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(covers, ours, theirs))
    # The recorder also straightened quotes and dashes.
    ours, theirs = (re.sub("[-'’–]", "", str(value)) for value in (ours, theirs))
    return ours == theirs or ("...[" in theirs and ours.startswith(theirs.partition("...[")[0]))


def first_rows(agent):
    frame = agent.messages
    return list(
        frame[frame.prompt_tokens.notna()]
        .assign(response=lambda f: f.response.where(f.role == "assistant", None))
        .itertuples()
    )


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("callback", [False, True], ids=["ours", "wrapper"])
@pytest.mark.parametrize("file", MORE, ids=[file.stem for file in MORE])
def test_a_recorded_reply_goes_back_as_it_came(file, callback, lenient, via):
    case = json.loads(file.read_text(encoding="utf-8"))
    if callback and "deepseek" in case["model"]:
        pytest.skip("LiteLLM does not stream a Responses model that it does not know")
    route, exchanges = ROUTES.get(case["protocol"], case["protocol"]), case["exchanges"]
    params = lenient.params(route, case["model"])
    params |= {"logger_fn": lambda details: None} if callback else {}
    params |= {"store": True} if route == "responses" else {}  # as some of these were recorded
    names = {call["name"] for each in exchanges for call in each["expect"]["tool_calls"]}
    steps = []
    tools = [Anything(name) for name in sorted(names)]
    agent = Agent(retries=0, tools=tools, after_step=steps.append, prompt_caching=False, **params)
    for each in exchanges:
        body = each.get("body") or base64.b64decode(each["body_base64"])
        lenient.script(Raw(body, each["status"], each["content_type"]))
    lenient.respond = lambda request: "Bye."
    deltas = []
    while len(steps) <= len(exchanges):
        deltas.append(via.chat(agent, "Go on."))
    assert all(turn[-1]["reason"] == "stop" for turn in deltas)

    expects = [each["expect"] for each in exchanges]
    every = [delta for turn in deltas for delta in turn]
    replies = first_rows(agent)
    started, ended = (
        [d["id"] for d in of_type(every, "provider_tool") if d["done"] == done]
        for done in (False, True)
    )
    assert sorted(started) == sorted(ended)
    assert joined(every, "reasoning") == "".join(expect["reasoning"] for expect in expects)
    for number, (step, expect) in enumerate(zip(steps, expects, strict=False)):
        assert expect["text"] in (step.text, "") or squeezed(step.text) == squeezed(expect["text"])
        assert [(call.tool_call_id, call.name, call.arguments) for call in step.tool_calls] == [
            (call["id"], call["name"], call["arguments"]) for call in expect["tool_calls"]
        ]
        usage = dict(expect["usage"])
        usage["prompt_tokens"] += expect.get("tool_prompt_tokens", 0)
        assert {key: step.usage[key] for key in usage} == {k: n or 0 for k, n in usage.items()}
        # The table has no fee for these two.
        has_fee = route == "anthropic" and '"container":{' in squeezed(exchanges[0]["body"])
        has_fee |= "sonnet-4-0" in case["model"]
        assert has_fee or not step.usage["estimated"]

        row = replies[number]
        ran = [call for call in row.response or () if call["arguments"] is not None]
        assert [call["name"] for call in ran if call["name"] != "file"] == [
            OUR_NAMES.get(name, name) for name in expect["provider_calls"]
        ]
        cited = row.citations or ()
        sources = [source for citation in cited for source in citation["sources"]]
        assert {s["url"] for s in sources if "url" in s} == set(expect["cited_urls"])
        assert all(s["title"] for s in sources) and all(c["by"] == "provider" for c in cited)
        assert all(step.text[c["start"] : c["end"]] == c["text"] for c in cited)
        given = [c for c in expect.get("citations", ()) if "container_id" not in c]
        assert bool(cited) == bool(given)
        if route == "responses":
            assert [c["text"] for c in cited] == [
                expect["text"][c["start_index"] : c["end_index"]] for c in given
            ]
        elif route == "gemini":
            assert [c["text"] for c in cited] == [c["segment"]["text"] for c in given]
        elif route == "anthropic":
            assert {s["response"] for s in sources} == {c["cited_text"] for c in given}

        following = lenient.requests[number + 1]
        assert all(value.encode() in following.raw for value in expect.get("signatures", ()))
        if route == "ollama":
            sent = following.body["messages"][-1 - max(len(step.tool_calls), 1)]
            assert (sent["content"], sent.get("thinking", "")) == (step.text, expect["reasoning"])
            continue
        blocks, kinds, text = replies_in(following)[-1], expect["blocks"], expect["text"]
        if number and expects[number - 1]["finish_raw"] == "pause_turn":  # the two are one turn
            kinds, text = expects[number - 1]["blocks"] + kinds, expects[number - 1]["text"] + text
        blocks = [block for block in blocks if block.get("text") != "" or block.get("thought")]
        merged = [kind for kind, _ in groupby(kinds)]  # a blank text block joins the one before
        assert [kind for kind, _ in groupby(map(kind_of, blocks))] == merged
        assert [kind_of(b) for b in blocks if kind_of(b) != "text"] == [
            kind for kind in kinds if kind != "text"
        ]
        assert "".join(map(text_in, blocks)) == text
        assert [b.get("phase") for b in blocks if kind_of(b) == "message"] == expect.get(
            "phases", [None] * kinds.count("message")
        )

        # What the provider accepted from another client, where that client kept every block.
        accepted = exchanges[number + 1]["request"] if number + 1 < len(exchanges) else None
        if accepted and list(map(kind_of, theirs := replies_in(accepted)[-1])) == kinds:
            assert covers(blocks, theirs)
