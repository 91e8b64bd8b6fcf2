"""The file: its size, its damage, and who else touches it."""

import json
import signal
import subprocess
import sys

import pytest
from support.batches import Clerk

from stepframe import Agent, HistoryError, ModelError, Profile
from stepframe.experiments import Recording
from stepframe.testing import ScriptedModel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recording.jsonl"


def ask(path, question, model=None):
    return Agent(model=Recording(path, model)).run(question).text


def test_a_reply_is_one_line_with_its_text_in_one_piece(path):
    ask(path, "Où?", ScriptedModel("It is in the café."))
    profile, exchange = path.read_text(encoding="utf-8").splitlines()
    assert "It is in the café." in exchange and "Où?" in exchange
    assert json.loads(profile)["recording"] == json.loads(exchange)["recording"] == 1


class Claude(Clerk):
    """Its cache markers move with every request."""

    def profile(self, options):
        return Profile.of(Clerk(name="claude-haiku-4-5"), options)


def tell_the_time(step):
    step.messages[0]["content"] = f"There are {len(step.messages)} messages."


def forget(step):
    del step.messages[1 : len(step.messages) // 4 * 2 + 1]


@pytest.mark.parametrize("hook", [[], tell_the_time, forget])
def test_the_file_grows_with_the_conversation_and_not_with_its_square(path, hook):
    agent = Agent("Be brief.", model=Recording(path, Claude()), before_step=hook)
    sizes = []
    for turn in range(90):
        agent.run(f"Question {turn}")
        sizes.append(path.stat().st_size)
    assert sizes[89] - sizes[69] < 1.05 * (sizes[29] - sizes[9])


def test_a_killed_process_loses_only_the_reply_in_flight(path):
    code = """
import os, sys
from stepframe import Agent
from stepframe.experiments import Recording
from stepframe.testing import ScriptedModel
agent = Agent(model=Recording(sys.argv[1], ScriptedModel("One.", "Two and more.")))
agent.run("First")
for delta in agent.chat("Second"):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    agent = Agent(model=Recording(path, ScriptedModel("Again.")))
    assert [agent.run(question).text for question in ("First", "Second")] == ["One.", "Again."]


@pytest.mark.parametrize("kept", [1, 5, 40, -2, -1])
def test_a_torn_line_costs_no_other(path, kept):
    ask(path, "a", Clerk())
    ask(path, "b", Clerk())
    *whole, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(whole) + last[:kept])
    clerk = Clerk()
    assert [ask(path, question, clerk) for question in "acb"] == list("ACB")
    assert clerk.asked == (["c"] if kept == -1 else ["c", "b"])
    copy = path.with_name("copy.jsonl")
    copy.write_bytes(path.read_bytes())
    assert [ask(copy, question) for question in "abc"] == list("ABC")


def test_deleting_a_line_or_the_file_asks_again(path):
    for question in "ab":
        ask(path, question, Clerk())
    profile, _, second = path.read_text().splitlines(keepends=True)
    path.write_text(profile + second)
    assert [ask(path, question, Clerk(str.lower)) for question in "ab"] == ["a", "B"]
    path.unlink()
    assert ask(path, "b", Clerk(str.lower)) == "b"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("my notes", "not a recording's"),
        ('{"role": "user"}\n', "not a recording's"),
        ('{"recording":2}\n', "format version 2"),
    ],
)
def test_another_kind_of_file_is_refused_and_left_alone(path, text, problem):
    path.write_text(text)
    with pytest.raises(HistoryError, match=problem):
        Recording(path, Clerk())
    assert path.read_text() == text


def test_a_missing_file_needs_a_model(path):
    with pytest.raises(ModelError, match="Nothing is recorded"):
        Recording(path)


def test_nothing_is_paid_for_that_cannot_be_written(tmp_path):
    clerk = Clerk()
    agent = Agent(model=Recording(tmp_path / "folder" / "recording.jsonl", clerk))
    (tmp_path / "folder").write_text("now a file")
    with pytest.raises(OSError):
        agent.run("Hi")
    assert not clerk.asked
