"""Sessions that end, forks, signing in, and a server's questions."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest
from mcp_servers.helpers import agent_for, bare, call, results
from mcp_servers.hosted import Hosted

from stepframe import ToolCall
from stepframe.mcp import MCPServer, MCPServerError


def oauth():
    return pytest.importorskip("mcp.client.oauth", reason="the SDK for Python 3.10 lacks it")


TOKEN = "issued-0123456789"


@pytest.fixture
def hosted():
    with Hosted() as hosted, MCPServer(url=hosted.url, parallel=True, timeout=20) as hosted.source:
        yield hosted
    assert not hosted.sessions or sys.version_info < (3, 11)  # SDK 2.3 leaves them to expire


def test_after_a_404_the_call_runs_once_in_a_new_session(hosted, via):
    for restart in range(2):
        hosted.sessions.clear()
        status, said = call(via, hosted.source, "note", n=restart)
        assert status == "ok" and "state was reset" in said and said.endswith("Noted.")
    assert call(via, hosted.source, "note", n=2) == ("ok", "Noted.")
    assert (hosted.ran, hosted.handshakes) == ([{"n": 0}, {"n": 1}, {"n": 2}], 3)


def test_parallel_calls_share_one_new_session(hosted, via):
    hosted.sessions.clear()
    hosted.before_call = threading.Barrier(3, timeout=20).wait
    agent = agent_for(hosted.source, *(ToolCall("note", {"n": n}) for n in range(3)))
    via.run(agent, "Go")
    assert [(status, "was reset" in said) for status, said in results(agent)] == [("ok", True)] * 3
    assert (len(hosted.ran), hosted.handshakes) == (3, 2)


def test_a_second_404_is_not_followed_by_a_third_try(hosted, via):
    hosted.forgets = True
    status, said = call(via, hosted.source, "note")
    assert status == "error" and "was reset" in said and "Session not found" in said
    assert len(hosted.sent) == 2


@pytest.mark.parametrize("code", [400, 500, 503])
def test_no_other_failure_sends_a_call_again(hosted, code):
    agent = agent_for(hosted.source, ToolCall("note", {"fail": code}))
    agent.run("Go")
    assert results(agent)[0][0] == "error"
    assert (len(hosted.sent), hosted.handshakes) == (1, 1)


def test_a_400_for_an_unknown_session_starts_a_new_one_and_sends_nothing_again(hosted, via):
    hosted.unknown_session = 400, "Bad Request: No valid session ID provided"
    hosted.sessions.clear()
    status, said = call(via, hosted.source, "note")
    assert (status, len(hosted.sent)) == ("error", 1) and "was reset" in said
    assert call(via, hosted.source, "note") == ("ok", "Noted.")


def test_a_server_that_is_not_back_yet_is_tried_again_by_the_next_call(hosted, via):
    hosted.sessions.clear()
    hosted.is_down = True
    status, said = call(via, hosted.source, "note")
    assert status == "error" and said.endswith("Starting up. The call has not run.")
    hosted.is_down = False
    status, said = call(via, hosted.source, "note")
    assert (status, len(hosted.ran)) == ("ok", 1) and "was reset" in said


FORK = """
import gc, os, sys
from stepframe import Agent, ToolCall
from stepframe.mcp import MCPServer
from stepframe.testing import ScriptedModel

def server_pid():
    agent = Agent(model=ScriptedModel(ToolCall("echo", {"pid": 1}), "Done."), tools=[source])
    agent.run("Go")
    return agent.messages.response[1]["pid"]

with MCPServer(sys.argv[2:], timeout=20) as source:
    ours = server_pid()
    if not os.fork():
        if sys.argv[1] == "calls":
            assert server_pid() == server_pid() != ours
        source.close()
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
    assert server_pid() == ours
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("child", ["calls", "only exits"])
def test_a_forked_child_has_its_own_connection_and_spares_its_parents(child):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK, child, *bare()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


def test_oauth_signs_in_and_its_token_is_in_no_error(via):
    with Hosted(TOKEN) as hosted:
        client = {"client_id": "us", "client_secret": "secret", "scopes": []}
        auth = oauth().ClientCredentialsAuth(hosted.url, issuer=hosted.origin, **client)
        with MCPServer(url=hosted.url, auth=auth) as source:
            assert call(via, source, "note") == ("ok", "Noted.")
            assert call(via, source, "note", fail=500)[1].endswith("Failed for Bearer [hidden]")


def test_a_refused_token_fails_the_opening_or_one_call(via):
    with Hosted(TOKEN) as hosted:
        with pytest.raises(MCPServerError, match="Check url, headers and auth") as caught:
            MCPServer(url=hosted.url, auth=oauth().BearerAuth("hunter2-token")).open()
        assert "hunter2" not in str(caught.value)
        with MCPServer(url=hosted.url, auth=oauth().BearerAuth(TOKEN)) as source:
            hosted.token = "another"
            assert call(via, source, "note")[0] == "error"
            hosted.token = TOKEN
            assert call(via, source, "note") == ("ok", "Noted.")


FIELDS = {"name": {"type": "string"}, "seats": {"type": "integer", "default": 2}}
FORM = {"type": "object", "properties": FIELDS, "required": ["name"]}
QUESTION = {"message": "Who?", "requestedSchema": FORM}
FAILED = {"code": -32603, "message": "The client could not answer the question."}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"name": "Ann"}, {"action": "accept", "content": {"name": "Ann", "seats": 2}}),
        ({"name": "", "seats": 0}, {"action": "accept", "content": {"name": "", "seats": 0}}),
        (None, {"action": "decline"}),
        ({"name": "Ann", "seats": "many"}, FAILED),
        ({}, FAILED),
        (False, FAILED),
        (KeyError("our secret"), FAILED),
    ],
)
def test_a_servers_question_is_answered(answer, expected, via, caplog):
    asked = []

    def on_elicit(message, schema):
        asked.append((message, schema))
        if isinstance(answer, Exception):
            raise answer
        return answer

    with MCPServer(bare(), on_elicit=on_elicit) as source:
        assert call(via, source, "echo", ask=QUESTION) == ("ok", expected)
    assert asked == [("Who?", FORM)]
    assert ("on_elicit could not answer" in caplog.text) == (expected is FAILED)


def test_an_async_answer_runs_on_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def on_elicit(message, schema):
            return {"name": str(asyncio.get_running_loop() is loop)}

        async with MCPServer(bare(), on_elicit=on_elicit) as source:
            await (agent := agent_for(source, ToolCall("echo", {"ask": QUESTION}))).arun("Go")
        return results(agent)[0][1]["content"]["name"]

    assert asyncio.run(main()) == "True"


def test_an_unanswered_question_does_not_hold_up_closing(via):
    release = threading.Event()
    with MCPServer(bare(), on_elicit=lambda *_: release.wait(60) and None, timeout=0.3) as source:
        assert call(via, source, "echo", ask=QUESTION)[0] == "interrupted"
    release.set()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs version 2.4 of the SDK")
def test_a_question_that_we_cannot_put_is_refused(via):
    link = {"mode": "url", "message": "Go", "url": "http://127.0.0.1:9/", "elicitationId": "1"}
    for on_elicit, question in [(None, QUESTION), (lambda *_: {}, link)]:
        with MCPServer(bare(), on_elicit=on_elicit) as source:
            assert "not supported" in call(via, source, "echo", ask=question)[1]["message"]
