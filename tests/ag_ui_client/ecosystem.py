"""The endpoint under uvicorn, driven by `@ag-ui/client` and its verifier. Run by `.ci/ag-ui`."""

import base64
import io
import json
import os
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import urllib3
from fake_provider import Call, Fail, Reply
from fastapi import FastAPI
from PIL import Image
from support.web import serving, until

from stepframe import CancelToolCall, tool
from stepframe.ag_ui import endpoint

REFUND = Reply("I will refund it.", [Call("refund", {"usd": 500}, "r1")])
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}}
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": NUMBER}


class Client:
    def __init__(self, node, url):
        self.node, self.place = node, {"name": uuid.uuid4().hex, "url": url, "threadId": "t"}

    def send(self, *messages, **parameters):
        add = [m if isinstance(m, dict) else {"role": "user", "content": m} for m in messages]
        add = [{"id": uuid.uuid4().hex, **message} for message in add]
        print(
            json.dumps({**self.place, "add": add, **parameters}), file=self.node.stdin, flush=True
        )

    def read(self):
        self.last = SimpleNamespace(**json.loads(self.node.stdout.readline()))
        return self

    def run(self, *messages, **parameters):
        self.send(*messages, **parameters)
        assert (self.read().last.thrown, self.last.warnings) == (None, [])
        assert "Secret prompt" not in self.wire
        return self

    def resume(self, *messages, **payload):
        entries = [
            {"interruptId": one["id"], "status": "resolved", "payload": payload}
            for one in self.last.interrupts
        ]
        return self.run(*messages, resume=entries)

    def answer(self, text, **parameters):
        [call_id] = self.end["outcome"]["pendingToolCallIds"]
        return self.run({"role": "tool", "toolCallId": call_id, "content": text}, **parameters)

    @property
    def end(self):
        return self.last.events[-1]

    @property
    def wire(self):
        return json.dumps(self.last.events)

    @property
    def lines(self):
        """The client's messages, a line for each text, call and activity."""
        lines = []
        for message in self.last.messages:
            if message["role"] == "activity":
                lines.append(f"[{message['activityType']}]")
            elif message.get("content"):
                lines.append(f"{message['role']}: {message['content']}")
            for call in message.get("toolCalls", ()):
                arguments = json.loads(call["function"]["arguments"])
                lines.append(f"{call['function']['name']}({arguments})")
        return lines


@pytest.fixture
def node():
    command = [os.environ["NODE"], Path(__file__).with_name("client.cjs")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process:
        yield process
        process.kill()


@pytest.fixture
def site(node, make, tmp_path):
    @tool(needs_approval=True)
    def refund(usd: int):
        site.paid.append(usd)
        return f"Paid {usd}."

    def report():
        yield "half way"
        table = pd.DataFrame({"city": ["Oslo", *["x"] * 1499], "n": range(1500), "gap": None})
        return [table, Image.new("RGB", (2, 2))]

    def double(n: int):
        return 2 * n

    def agent(request=None, thread_id="t"):
        billing = make(tools=[refund], retries=0).as_tool("billing", "Pays.")
        setup = {"tools": [refund, report, double, billing], "retries": 0, **site.setup}
        return make(system_message="Secret prompt.", db=db, session=thread_id, **setup)

    def client(path="/agent"):
        return Client(node, url + path)

    db, app = tmp_path / "site.db", FastAPI()
    options = {
        "may_approve": lambda _, call, given: given["usd"] <= 100,
        "client_tools": ["locate"],
    }
    app.add_route("/agent", endpoint(agent, **options))
    app.mount("/default", endpoint(agent))
    with serving(app) as url:
        site = SimpleNamespace(paid=[], setup={}, agent=agent, client=client, url=url)
        yield site


def test_everything_in_a_turn_arrives_and_a_new_page_gets_the_same(site, server):
    site.setup = {"citations": True}
    answer = Reply('😀 In <src id="1">Oslo</src>.', reasoning="Look it up")
    server.script(Reply("Wait.", [Call("report", {}, "c1")]), answer)
    client = site.client().run("Where?")
    roles = "user assistant tool activity activity reasoning assistant activity"
    assert [message["role"] for message in client.last.messages] == roles.split()
    table, image, reasoning, text, cited = (m["content"] for m in client.last.messages[3:])
    assert (table["columns"], table["rows"][0]) == (["city", "n", "gap"], ["Oslo", 0, None])
    assert (len(table["rows"]), table["shape"]) == (1000, [1500, 3])
    assert image["url"].startswith("data:image/png") and reasoning == "Look it up"
    [citation] = cited["citations"]
    assert (text, citation["start"], citation["sources"][0]["id"]) == ("😀 In Oslo.", 6, "c1")
    assert "half way" in client.wire and "MESSAGES_SNAPSHOT" not in client.wire
    stored = [message for message in client.last.messages if message["role"] != "reasoning"]
    assert site.client().run().last.messages == stored
    assert "MESSAGES_SNAPSHOT" not in client.run().wire and len(server.requests) == 2


def test_a_page_that_lacks_earlier_messages_gets_them_in_order(site, server):
    server.script("One.", "Two.", "Three.")
    first = site.client().run("1")
    lines = ["user: 1", "assistant: One.", "user: 2", "assistant: Two."]
    assert site.client().run("2").lines == lines
    assert first.run("3").lines == [*lines, "user: 3", "assistant: Three."]


def test_a_picture_reaches_the_model_and_stays_in_the_clients_message(site, server):
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    value = base64.b64encode(png.getvalue()).decode()
    picture = {"type": "image", "source": {"type": "data", "value": value, "mimeType": "image/png"}}
    content = [{"type": "text", "text": "What is it?"}, picture]
    server.script(Reply("Half a reply", cut_after=2), "Black.")
    client = site.client().run({"role": "user", "content": content}).run()
    assert [message["content"] for message in client.last.messages] == [content, "Black."]
    assert "data:image/" in str(server.requests[0].body)


@pytest.mark.parametrize("fault", [Fail(400, "account 42"), Reply("Half of it", cut_after=3)])
def test_an_error_is_a_fixed_sentence_and_the_next_run_carries_on(site, server, fault, caplog):
    server.script(fault, "Whole.")
    client = site.client().run("Hi")
    assert (client.end["type"], client.end["code"]) == ("RUN_ERROR", "failed")
    assert "account 42" not in client.wire and "AG-UI run failed" in caplog.text
    assert client.run().lines == ["user: Hi", "assistant: Whole."]


def test_a_sub_agents_provider_error_does_not_reach_the_client(site, server, caplog):
    server.script(Reply("", [Call("billing", {"message": "Go"})]), Fail(400, "account 42"), "No.")
    client = site.client().run("Hi")
    assert client.lines[2:] == ["tool: The call failed.", "assistant: No."]
    assert "account 42" not in client.wire + site.client().run().wire
    assert "account 42" in caplog.text


def test_an_approval_is_an_interrupt_that_resumes_with_edits(site, server):
    server.script(REFUND, "Done.")
    client = site.client().run("Refund me.")
    [interrupt] = paused = client.last.interrupts
    assert interrupt["toolCallId"] == "r1" and site.client().run().last.interrupts == paused
    assert "may not" in client.resume(approved=True).last.interrupts[0]["message"]
    assert "invalid" in client.resume(approved=True, editedArgs={"usd": "x"}).wire
    client.resume(approved=True, editedArgs={"usd": 50})
    assert client.lines[2:] == ["refund({'usd': 50})", "tool: Paid 50.", "assistant: Done."]
    lines, client.last.interrupts = client.lines, paused
    assert client.resume(approved=True, editedArgs={"usd": 50}).lines == lines
    assert site.paid == [50]


def test_by_default_only_the_staff_approve_and_a_message_waits_for_that(site, server):
    server.script(REFUND, "Done.", "You are welcome.")
    site.client("/default/").run("Refund me.").resume(approved=True)
    client = site.client("/default/").run("Thanks.")
    assert client.last.interrupts and client.lines[-1] == "user: Thanks." and not site.paid
    site.agent().approve("r1")
    assert client.resume(approved=True).lines[3:] == [
        *("tool: Paid 500.", "assistant: Done.", "user: Thanks.", "assistant: You are welcome.")
    ]


def test_a_cancelled_interrupt_rejects_the_call(site, server):
    server.script(REFUND, "As you wish.")
    client = site.client().run("Refund me.")
    client.run(resume=[{"interruptId": client.last.interrupts[0]["id"], "status": "cancelled"}])
    assert client.lines[3].startswith("tool: Rejected") and not site.paid


def test_a_sub_agents_approval(site, server):
    server.script(Reply("", [Call("billing", {"message": "Go"}, "b1")]), REFUND, "Paid.", "Done.")
    client = site.client().run("Refund me.")
    assert client.lines[1:] == ["billing({'message': 'Go'})", "refund({'usd': 500})"]
    assert client.last.interrupts[0]["toolCallId"] == "b1/r1"
    assert site.client().run().lines == client.lines
    client.resume(approved=True, editedArgs={"usd": 5})
    assert client.lines[2:] == ["tool: Paid.", "assistant: Done."] and site.paid == [5]


@pytest.mark.parametrize("parallel", [False, True])
def test_several_calls_of_every_kind_in_one_reply(site, server, parallel):
    site.setup = {"parallel_tools": parallel}
    names = [("double", {"n": 1}), ("refund", {"usd": 1}), ("refund", {"usd": 2})]
    names += [("locate", {"n": 1}), ("locate", {"n": 2}), ("double", {"n": 2})]
    server.script(Reply("", [Call(*one) for one in names]), "Done.")
    client = site.client().run("Go", tools=[LOCATE])
    for _ in range(2):
        assert "locate" not in str(client.lines)
        [entry] = client.last.interrupts
        approval = {"status": "resolved", "payload": {"approved": True}}
        client.run(resume=[{"interruptId": entry["id"], **approval}], tools=[LOCATE])
    assert "locate({'n': 2})" not in client.lines
    client.answer("north", tools=[LOCATE]).answer("south", tools=[LOCATE])
    results = ["2", "Paid 1.", "Paid 2.", "north", "south", "4"]
    assert [text for _, text in server.requests[1].results] == results
    expected = [f"{name}({given})" for name, given in names] + [f"tool: {r}" for r in results]
    assert sorted(client.lines[1:-1]) == sorted(expected) and client.lines[-1] == "assistant: Done."


def test_hooks_cover_a_clients_tool(site, server):
    def refuse(tool, call):
        if call.arguments["n"] == 1:
            raise CancelToolCall("Not that.")

    def blur(tool, call, result):
        result.output = "somewhere"

    site.setup = {"before_call": refuse, "after_call": blur}
    server.script(Reply("", [Call("locate", {"n": n}) for n in (1, 2)]), "Done.")
    client = site.client().run("Go", tools=[LOCATE]).answer("59N", tools=[LOCATE])
    assert client.lines[3:] == ["tool: Cancelled: Not that.", "tool: somewhere", "assistant: Done."]


def test_a_new_message_passes_over_the_clients_open_call(site, server):
    server.script(Reply("", [Call("locate", {})]), "Fine.")
    client = site.client().run("Go", tools=[LOCATE]).run("Forget it.", tools=[LOCATE])
    assert client.lines[2].startswith("tool: Rejected")
    assert client.lines[3:] == ["user: Forget it.", "assistant: Fine."]


def test_text_that_a_guard_refuses_or_changes_never_reaches_the_client(site, server):
    def no_cards_in(step):
        if "card" in step.question["content"]:
            step.stop("No cards.")

    def no_cards_out(step):
        step.text = step.text.replace("4111 1111", "[card]")
        if "promise" in step.text:
            step.retry("Say less.")

    site.setup = {"before_step": no_cards_in, "after_step": no_cards_out}
    plan = Reply("Try 4111 1111.", [Call("double", {"n": 1})], reasoning="4111 1111")
    server.script(plan, "I promise.", Reply("It is 4111 1111 ok", cut_after=5), "It is 4111 1111.")
    client = site.client().run("My card")
    assert client.lines == ["user: My card", "assistant: No cards."]
    wire = client.run("Hi").wire + site.client().run().wire + client.run().wire
    assert "4111 1" not in wire and "promise" not in wire and "Say less" not in wire
    assert client.lines == [
        *("user: Hi", "assistant: Try [card].", "double({'n': 1})", "tool: 2"),
        "assistant: It is [card].",
    ]


def test_an_answer_that_the_loop_voids_is_taken_back(site, server):
    server.script('{"name": "double", "arguments": {"n": 1}}', "Two.")
    assert site.client().run("Hi").lines == ["user: Hi", "assistant: Two."]


@pytest.mark.parametrize("reply", [Reply("One two three", stall_after=3), Reply("Late", delay=600)])
def test_a_second_tab_must_wait_and_a_client_that_leaves_frees_the_session(site, server, reply):
    server.script(reply, "Here I am.")
    first, second = site.client(), site.client()
    first.send("Hi")
    until(lambda: server.open_streams)
    assert second.run("Me too").end["code"] == "conflict"
    assert site.client().run().lines == ["user: Hi"]
    first.send(abort=True)
    first.read()
    until(lambda: not server.open_streams)
    until(lambda: second.run().end["type"] == "RUN_FINISHED")
    assert second.lines[-2:] == ["user: Me too", "assistant: Here I am."]
    assert len(server.requests) == 2


def test_eight_tabs_approve_at_once_and_the_call_runs_once(site, server):
    server.script(Reply("", [Call("refund", {"usd": 5})]), "Done.")
    [interrupt] = site.client().run("Refund me.").last.interrupts
    entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
    tabs = [site.client() for _ in range(8)]
    for tab in tabs:
        tab.send(resume=[entry])
    assert {tab.read().end.get("code") for tab in tabs} <= {None, "conflict"}
    assert site.client().run(resume=[entry]).lines[-1] == "assistant: Done." and site.paid == [5]


def test_a_chunked_body_past_the_limit_is_refused(site):
    body, headers = (b" " * 10**6 for _ in range(21)), {"content-type": "application/json"}
    assert urllib3.request("POST", f"{site.url}/agent", body=body, headers=headers).status == 413


def test_a_mount_is_reached_without_its_slash(site, server):
    server.script("Hello.")
    assert site.client("/default").run("Hi").lines[-1] == "assistant: Hello."
