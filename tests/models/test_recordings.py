"""Real providers' recorded replies, through `Agent`."""

import json
import os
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
ROUTES = {"openai-chat": "openai", "openai-responses": "responses"}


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
    assert FILES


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
        cited = [c for c in expect.get("citations", ()) if any(str(i) in str(c) for i in seen_ids)]
        assert [(c["start"], c["end"], c["text"]) for c in of_type(deltas, "citation")] == [
            (c["start"], c["end"], c["text"]) for c in cited
        ]
        owed += expect.get("signatures", ())
        if case["model"].startswith("deepseek/"):
            owed.append(expect["reasoning"])
