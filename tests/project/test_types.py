"""Type checkers accept right programs and flag mistakes, and the declared types are true."""

import json
import os
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from fake_provider import Call, Reply
from pydantic import BaseModel, TypeAdapter
from support.agents import ROOT

import stepframe
from stepframe import Agent, Delta, Result, ToolCall, tool
from stepframe.testing import ScriptedModel

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))
DELTAS = {
    typing.get_args(typing.get_type_hints(kind)["type"])[0]: kind for kind in typing.get_args(Delta)
}


def output_of(*command):
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # no look for a newer one
    command = [sys.executable, "-m", *command, *PROGRAMS]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.stdout


def mypy():
    found = re.findall(r"^(.+?):(\d+): error: (.*)", output_of("mypy", "--strict"), re.M)
    return {(Path(path).name, int(line)): message for path, line, message in found}


def pyright():
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))
    return {
        (Path(found["file"]).name, found["range"]["start"]["line"] + 1): found["message"]
        for found in report["generalDiagnostics"]
    }


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_flags_each_mistake_and_nothing_else(checker):
    marked = {
        (path.name, number): line
        for path in PROGRAMS
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if line.endswith("# mistake")
    }
    flagged = checker()
    assert {at: message for at, message in flagged.items() if at not in marked} == {}
    assert marked and [line for at, line in marked.items() if at not in flagged] == []


class Person(BaseModel):
    name: str


def check(kind, value):
    """The value has every declared key in its declared type, and no other key."""
    declared = typing.get_type_hints(kind)
    whole = {**value, **{key: value[key] for key in declared if key in value}}
    assert TypeAdapter(kind).validate_python(whole, strict=True, extra="forbid") == whole


def look():
    """Look."""
    yield "half way"
    return {"city": "Oslo"}


@tool(needs_approval=True)
def pay(usd: int):
    """Pay."""


def test_real_deltas_have_their_declared_types(make, server, via):
    server.script(
        Reply("Looking.", reasoning="Hm.", calls=[Call("look", {}), Call("pay", {"usd": "x"})]),
        Reply(calls=[Call("pay", {"usd": 1})]),
        'In <src id="1">Oslo</src>.',
        "{}",
        '{"name": "Ada"}',
    )
    agent = make("anthropic", tools=[look, pay], citations=True)
    deltas = via.chat(agent, "Where?")
    assert deltas[-1]["pending"]
    agent.approve(agent.pending[0])
    deltas += via.chat(agent) + via.chat(agent, "Who?", json_mode=Person) + via.chat(agent)
    assert {delta["type"] for delta in deltas} == DELTAS.keys() - {"provider_tool"}
    for delta in deltas:
        check(DELTAS[delta["type"]], delta)
        assert json.loads(json.dumps(delta))["type"] == delta["type"]


def test_real_results_have_their_declared_types(via):
    model = ScriptedModel(ToolCall("look"), "In Oslo.", '[{"name": "Ada"}]')
    agent = Agent(model=model, tools=[look], citations=True)
    cited, parsed = via.run(agent, "Where?"), via.run(agent, "Who?", json_mode=list[Person])
    assert cited.citations and parsed.output == [Person(name="Ada")]
    for result in (cited, parsed):
        for name, kind in (typing.get_type_hints(Result) | {"output": object}).items():
            value = getattr(result, name)
            assert TypeAdapter(kind).validate_python(value, strict=True, extra="forbid") == value


def test_the_version_is_the_newest_in_the_changelog():
    changelog = (ROOT / "docs" / "changelog.md").read_text(encoding="utf-8")
    assert re.search(r"^## (\S+)", changelog, re.M)[1] == stepframe.__version__
