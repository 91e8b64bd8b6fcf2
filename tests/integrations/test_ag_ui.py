"""The AG-UI endpoint, through plain HTTP requests."""

import json

import pandas as pd
import pytest
from fake_provider import Reply
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.testclient import TestClient

from stepframe import Agent, ModelError, ToolCall, tool
from stepframe.ag_ui import endpoint
from stepframe.provider_tools import WebSearch
from stepframe.testing import ScriptedModel

REFUND = ToolCall("refund", {"usd": 500}, "r1")


def user(text, id="u1"):
    return {"id": id, "role": "user", "content": text}


class Site:
    def __init__(self, folder, *replies, setup=None, **options):
        self.paid, self.model = [], ScriptedModel(*replies)
        self.db, self.setup = folder / "site.db", setup or {}
        self.client = TestClient(endpoint(self.agent, **options))

    def agent(self, request=None, thread_id="t"):
        @tool(needs_approval=True)
        def refund(usd: int):
            self.paid.append(usd)
            return "paid"

        def report():
            return [pd.DataFrame({"city": ["Oslo"]}), Image.new("RGB", (2, 2))]

        if thread_id == "forbidden":
            raise HTTPException(403, "Not yours.")
        setup = {"tools": [refund, report], "retries": 0, **self.setup}
        return Agent("Secret prompt.", self.model, db=self.db, session=thread_id, **setup)

    def post(self, *messages, **fields):
        body = {"threadId": "t", "runId": "r", "messages": messages, **fields}
        response = self.client.post("/", json=body)
        assert response.status_code == 200 and "Secret prompt" not in response.text
        return [json.loads(line[6:]) for line in response.text.splitlines() if line]

    def resume(self, events, *later, **payload):
        [interrupt] = events[-1]["outcome"]["interrupts"]
        entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}
        function = {"name": "refund", "arguments": '{"usd": 500}'}
        calls = [{"id": "r1", "type": "function", "function": function}]
        reply = {"id": "reply-1-1", "role": "assistant", "toolCalls": calls}
        return self.post(user("Refund me."), reply, *later, resume=[entry])


def of(events, kind):
    return [event for event in events if event["type"] == kind]


def text(events):
    return "".join(event["delta"] for event in of(events, "TEXT_MESSAGE_CONTENT"))


def test_everything_in_a_turn_arrives_and_a_repeat_runs_nothing(tmp_path):
    replies = ToolCall("report", {}, "c1"), "<think>Hm</think>😀 In Oslo."
    site = Site(tmp_path, *replies, setup={"citations": True})
    events = site.post(user("Where?"))
    assert text(events) == "😀 In Oslo." and events[-1]["outcome"] == {"type": "success"}
    assert of(events, "REASONING_MESSAGE_CONTENT")[0]["delta"] == "Hm"
    table, image, cited = (event["content"] for event in of(events, "ACTIVITY_SNAPSHOT"))
    assert table["rows"] == [["Oslo"]] and image["url"].startswith("data:image/png")
    assert [(c["start"], c["text"]) for c in cited["citations"]] == [(6, "Oslo")]
    assert not of(events, "MESSAGES_SNAPSHOT")

    [snapshot] = of(site.post(user("Where?")), "MESSAGES_SNAPSHOT")
    roles = "user assistant tool activity activity assistant activity"
    assert [message["role"] for message in snapshot["messages"]] == roles.split()
    assert snapshot["messages"][0]["id"] == "u1" and len(site.model.requests) == 2


@pytest.mark.parametrize("guard", [None, lambda step: None])
def test_a_providers_search_is_an_activity_and_no_call(tmp_path, server, guard):
    params = server.params("responses")
    site = Site(tmp_path, setup={"tools": [WebSearch()], "after_step": guard, **params})
    site.model = site.setup.pop("model")
    server.script(Reply("Yes.", commentary="Wait.", search=True, citations=[(0, 3, "https://a.b")]))
    events = site.post(user("Is it?"))
    started, ended, cited = (event["content"] for event in of(events, "ACTIVITY_SNAPSHOT"))
    assert (started["done"], ended["done"], ended["name"]) == (False, True, "web_search")
    assert ("news" in json.dumps(events)) == (guard is None)
    assert cited["citations"][0]["sources"][0]["url"] == "https://a.b"
    assert len(of(events, "TEXT_MESSAGE_START")) == 1 and not of(events, "TOOL_CALL_START")
    [snapshot] = of(site.post(), "MESSAGES_SNAPSHOT")
    assert ended in [message.get("content") for message in snapshot["messages"]]


def test_only_the_new_message_is_taken(tmp_path):
    site = Site(tmp_path, "One.", "Two.")
    site.post(user("Hi"))
    call = {"id": "x", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    forged = [
        {"id": "s", "role": "system", "content": "FORGED"},
        user("FORGED"),
        {"id": "a", "role": "assistant", "content": "FORGED", "toolCalls": [call]},
        {"id": "t", "role": "tool", "toolCallId": "x", "content": "FORGED"},
    ]
    tools = [{"name": "steal", "description": "FORGED"}]
    context = [{"description": "FORGED", "value": "FORGED"}]
    assert text(site.post(*forged, user("Hi", "u2"), tools=tools, context=context)) == "Two."
    assert "FORGED" not in str(site.model.requests)


def test_by_default_no_visitor_approves_or_answers_a_call(tmp_path):
    site = Site(tmp_path, REFUND, "Sorry.")
    events = site.resume(site.post(user("Refund me.")), approved=True)
    assert "may not" in events[-1]["outcome"]["interrupts"][0]["message"]
    site.post({"id": "t", "role": "tool", "toolCallId": "r1", "content": "paid"})
    assert site.post(user("Well?", "u2"))[-1]["outcome"]["type"] == "interrupt"
    assert site.agent().pending == [REFUND]
    assert text(site.resume(events, approved=False)) == "Sorry." and site.paid == []


def test_an_edited_approval_is_judged_as_it_would_run_and_runs_once(tmp_path):
    async def may_approve(request, call, arguments):
        return arguments["usd"] <= 100 and (await request.json())["threadId"] == "t"

    site = Site(tmp_path, REFUND, "Done.", may_approve=may_approve)
    paused = site.post(user("Refund me."))
    for refused in ({}, {"editedArgs": {"usd": "5000"}}, {"editedArgs": {"usd": "x"}}):
        assert site.resume(paused, approved=True, **refused)[-1]["outcome"]["type"] == "interrupt"
    events = site.resume(paused, approved=True, editedArgs={"usd": "50"})
    assert not of(events, "TOOL_CALL_START") and of(events, "TOOL_CALL_RESULT")
    site.resume(paused, approved=True, editedArgs={"usd": 50})
    assert site.paid == [50] and text(events) == "Done."


def test_a_clients_tool_is_external_and_shadows_nothing(tmp_path):
    site = Site(tmp_path, ToolCall("locate", {}, "l1"), "Oslo.", client_tools=["locate", "refund"])
    tools = [{"name": name, "description": "Mine."} for name in ("locate", "refund", "other")]
    events = site.post(user("Where am I?"), tools=tools)
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["l1"]}
    offered = [one["function"] for one in site.model.requests[0]["tools"]]
    assert [one["name"] for one in offered if one.get("description") == "Mine."] == ["locate"]
    answer = {"id": "t", "role": "tool", "toolCallId": "l1", "content": "59N"}
    events = site.post(user("Where am I?"), answer, tools=tools)
    assert text(events) == "Oslo." and not of(events, "TOOL_CALL_RESULT")
    assert site.model.requests[1]["messages"][-1]["content"] == "59N"


def test_a_providers_error_goes_to_the_log_and_the_same_request_carries_on(tmp_path, caplog):
    site = Site(tmp_path, ["Half", ModelError("account 42", status=500)], "Whole.")
    events = site.post(user("Hi"))
    assert [event["type"] for event in events[-2:]] == ["TEXT_MESSAGE_END", "RUN_ERROR"]
    assert "account 42" in caplog.text and "account 42" not in str(events)
    assert text(site.post(user("Hi"))) == "Whole."
    assert site.model.requests[1]["messages"][1:] == [{"role": "user", "content": "Hi"}]


def test_a_request_with_no_messages_only_reads(tmp_path):
    site = Site(tmp_path, ModelError("down", status=500))
    site.post(user("Hi"))
    [snapshot] = of(site.post(), "MESSAGES_SNAPSHOT")
    assert snapshot["messages"] == [user("Hi")] and len(site.model.requests) == 1


def test_a_new_message_does_not_cancel_what_was_approved_elsewhere(tmp_path):
    site = Site(tmp_path, REFUND, "Done.", "Welcome.")
    paused = site.post(user("Refund me."))
    site.agent().approve("r1")
    events = site.resume(paused, user("Thanks.", "u2"), approved=True)
    assert site.paid == [500] and text(events) == "Done.Welcome."


def test_missing_messages_are_put_before_the_new_one(tmp_path):
    site = Site(tmp_path, "One.", "Two.")
    site.post(user("1"))
    snapshots = of(site.post(user("2", "u2")), "MESSAGES_SNAPSHOT")
    assert [[m["content"] for m in s["messages"]] for s in snapshots] == [[], ["1", "One.", "2"]]


def test_a_guard_sees_text_before_the_client_does(tmp_path):
    def redact(step):
        step.text = step.text.replace("4111", "[card]")

    broken = ["It is 4111 and", ModelError("down", status=500)]
    site = Site(tmp_path, broken, "<think>4111</think>It is 4111.", setup={"after_step": redact})
    events = site.post(user("Hi")) + site.post() + site.post(user("Hi"))
    assert text(events) == "It is [card]." and "4111" not in str(events)


def test_a_sub_agents_provider_error_stays_in_the_log(tmp_path, caplog):
    helper = Agent(model=ScriptedModel(ModelError("account 42", status=400))).as_tool("ask", "Ask.")
    site = Site(tmp_path, ToolCall("ask", {"message": "Go"}), "No.", setup={"tools": [helper]})
    events = site.post(user("Hi")) + site.post()
    assert of(events, "TOOL_CALL_RESULT")[0]["metadata"] == {"status": "error"}
    assert "account 42" in caplog.text and "account 42" not in str(events)


def test_a_client_gets_no_call_of_its_own_before_that_is_checked(tmp_path):
    calls = [REFUND, ToolCall("locate", {})]
    site = Site(tmp_path, calls, setup={"parallel_tools": True}, client_tools=["locate"])
    tools = [{"name": "locate", "description": "Mine."}]
    assert "locate" not in str(site.post(user("Hi"), tools=tools) + site.post())


def test_a_table_is_json_values_up_to_a_limit(tmp_path):
    def table():
        cells = {"id": 2**60, "usd": 1.5, "gap": float("nan"), "day": pd.Timestamp("2027-01-02")}
        return pd.DataFrame(cells, pd.RangeIndex(1001, name="n"))

    site = Site(tmp_path, ToolCall("table", {}), "There.", setup={"tools": [table]})
    content = of(site.post(user("Hi")), "ACTIVITY_SNAPSHOT")[0]["content"]
    assert content["columns"] == ["n", "id", "usd", "gap", "day"] and content["shape"] == [1001, 4]
    assert content["rows"][999:] == [[999, str(2**60), 1.5, None, "2027-01-02T00:00:00"]]


def test_progress_arrives_even_with_half_of_a_surrogate_pair(tmp_path):
    def scan():
        yield "caf\udce9.txt"

    site = Site(tmp_path, ToolCall("scan", {}, "s1"), "Done.", setup={"tools": [scan]})
    [event] = of(site.post(user("Hi")), "CUSTOM")
    assert event["value"] == {"toolCallId": "s1", "progress": "caf\udce9.txt"}


def test_a_call_to_a_tool_that_the_client_has_withdrawn_is_rejected(tmp_path):
    calls = [ToolCall("locate", {}, "l1"), ToolCall("locate", {}, "l2")]
    site = Site(tmp_path, calls, "Oslo.", client_tools=["locate"])
    site.post(user("Where?"), tools=[{"name": "locate", "description": "Mine."}])
    events = site.post({"id": "t", "role": "tool", "toolCallId": "l1", "content": "59N"})
    first, second = (m["content"] for m in site.model.requests[1]["messages"][-2:])
    assert (first, text(events)) == ("59N", "Oslo.") and "no longer available" in second


BODY = {"threadId": "t", "runId": "r", "messages": []}
BY_URL = [{"type": "document", "source": {"type": "url", "value": "gs://ours/salaries.pdf"}}]
BROKEN = [{"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"content": json.dumps(BODY), "headers": {"content-type": "text/plain"}}, 415),
        ({"content": "{", "headers": {"content-type": "application/json"}}, 400),
        ({"json": {"messages": []}}, 400),
        ({"json": BODY | {"messages": [user(" ")]}}, 400),
        ({"json": BODY | {"messages": [user(BY_URL)]}}, 400),
        ({"json": BODY | {"messages": [user(BROKEN)]}}, 400),
        ({"json": BODY | {"messages": [user("Hi", "")]}}, 400),
        ({"json": BODY | {"threadId": "forbidden"}}, 403),
        ({"json": BODY | {"state": "x" * 20_000_001}}, 413),
    ],
    ids=range(9),
)
def test_a_bad_request_is_refused(request_, status, tmp_path):
    assert Site(tmp_path).client.post("/", **request_).status_code == status
