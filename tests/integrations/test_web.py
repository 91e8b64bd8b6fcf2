"""The support copilot, served by uvicorn, over plain HTTP and in a browser."""

import json
import logging
import re
import shutil
import subprocess
import sys
import uuid

import pytest
import urllib3
from fake_provider import Call, Fail, Reply
from playwright.sync_api import expect, sync_playwright
from support.web import PATIENCE, serving, until
from support_copilot import app as copilot

from stepframe.sessions import Sessions

REFUND = Reply("I will refund it.", [Call("refund", {"order_id": "A100", "usd": 39})])
STALLED = Reply("Let me think about that some more", stall_after=4)
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def served():
    with serving(copilot.app) as url:
        yield url


@pytest.fixture
def url(served, server, monkeypatch, tmp_path):
    params = server.params("openai")
    monkeypatch.setenv("STEPFRAME_MODEL", params["model"])
    monkeypatch.setenv("OPENAI_BASE_URL", params["api_base"])
    monkeypatch.setenv("OPENAI_API_KEY", params["api_key"])
    copilot.app.state.db = tmp_path / "copilot.db"
    return served


@pytest.fixture
def refunds(caplog):
    caplog.set_level(logging.INFO, "support_copilot")
    return lambda: [r.args[0] for r in caplog.records if r.name == "support_copilot"]


class Visitor:
    def __init__(self, url):
        self.url, self.headers = url, {"Origin": url}
        self.set_cookie = self.send("/").headers["set-cookie"]
        self.headers["Cookie"] = self.set_cookie.partition(";")[0]

    def send(self, path, body=None, stream=False, **headers):
        headers = {name: value for name, value in (self.headers | headers).items() if value}
        options = {"headers": headers, "preload_content": not stream, "timeout": PATIENCE}
        method = "GET" if body is None else "POST"
        return urllib3.request(method, self.url + path, json=body, retries=False, **options)

    def post(self, *said, resume=None, **options):
        messages = [{"id": uuid.uuid4().hex, "role": "user", "content": text} for text in said]
        body = {"threadId": "support", "runId": "r", "messages": messages, "resume": resume}
        return self.send("/agent", body, **options)

    def run(self, *said, **options):
        lines = self.post(*said, **options).data.splitlines()
        return [json.loads(line[6:]) for line in lines if line]

    def history(self, **options):
        return [m.get("content") for e in self.run(**options) for m in e.get("messages", ())]

    def ask_for_refund(self):
        [interrupt] = self.run("Refund A100")[-1]["outcome"]["interrupts"]
        return {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}

    def is_waiting(self):
        return self.run()[-1]["outcome"]["type"] == "interrupt"


def test_an_approved_refund_runs_once(url, server, refunds):
    server.script(REFUND, "Refunded.")
    visitor = Visitor(url)
    decision = visitor.ask_for_refund()
    visitor.run("Hello?")
    assert visitor.is_waiting() and refunds() == []
    for _ in range(2):
        visitor.run(resume=[decision])
        assert visitor.history()[-1] == "Refunded." and refunds() == [39]


@pytest.mark.parametrize("edit", [{"usd": 39.01}, {"usd": -1}, {"usd": "NaN"}, {"order_id": "Z"}])
def test_no_refund_is_more_than_the_order(url, server, refunds, edit):
    server.script(REFUND)
    visitor = Visitor(url)
    decision = visitor.ask_for_refund()
    decision["payload"]["editedArgs"] = {"order_id": "A100", "usd": 39, **edit}
    visitor.run(resume=[decision])
    assert visitor.is_waiting() and refunds() == []


def test_visitors_cannot_read_or_approve_each_other(url, server, refunds):
    server.script(REFUND)
    first, second = Visitor(url), Visitor(url)
    assert second.history(resume=[first.ask_for_refund()]) == []
    assert (names := Sessions(copilot.app.state.db).names())
    for name in names:  # a name in the store is not a key
        assert first.history(Cookie=f"{copilot.COOKIE}={name}") == []
    for cookie in (None, f"{copilot.COOKIE}=1"):
        assert first.post(Cookie=cookie).status == 401
    assert "HttpOnly" in first.set_cookie and "SameSite=lax" in first.set_cookie
    assert first.is_waiting() and refunds() == []


def test_other_sites_are_refused(url, server):
    server.script(REFUND)
    visitor = Visitor(url)
    decision = visitor.ask_for_refund()
    for origin in (None, "null", "http://127.0.0.1:1", "https://shop.example"):
        assert visitor.post(resume=[decision], Origin=origin).status == 403
    assert visitor.post(Host="shop.example").status == 400
    assert "frame-ancestors 'none'" in visitor.send("/").headers["content-security-policy"]
    assert visitor.is_waiting()


PARTS = [{"type": "text", "text": "Hi"}]


@pytest.mark.parametrize("message", ["  ", "x" * 4001, PARTS], ids=["blank", "long", "list"])
def test_a_bad_message_is_refused(url, message):
    visitor = Visitor(url)
    assert visitor.post(message).status == 400 and visitor.history() == []


def test_a_provider_error_goes_to_the_log_and_the_turn_can_go_on(page, server, caplog):
    server.script(Fail(400, "account 42 is closed"), "Hello.")
    say(page, "Hi")
    expect(page.get_by_role("alert")).to_contain_text("could not finish")
    assert "account" not in page.content() and "account 42" in caplog.text
    page.get_by_role("button", name="Carry on").click()
    expect(page.get_by_role("log")).to_contain_text("Hello.")


@pytest.mark.parametrize("reply", [STALLED, Reply("Late", delay=600)], ids=["stalled", "silent"])
def test_leaving_stops_the_model_and_frees_the_session(url, server, reply):
    server.script(reply, "Here I am.")
    visitor = Visitor(url)
    response = visitor.post("Hi", stream=True)
    until(lambda: server.open_streams)
    assert visitor.run("Me too")[-1]["code"] == "conflict"
    response.close()
    until(lambda: not server.open_streams)
    until(lambda: visitor.run("Me too")[-1]["type"] == "RUN_FINISHED")
    assert visitor.history()[-1] == "Here I am."


def test_the_command_listens_on_loopback(tmp_path):
    command = [sys.executable, copilot.__file__, "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "running on" in line)
            assert Visitor(re.search(r"http://127\.0\.0\.1:\d+", line)[0]).set_cookie
        finally:
            process.kill()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, url):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
        assert not errors


def say(page, message):
    page.get_by_label("Message").fill(message)
    page.get_by_role("button", name="Send").click()


def test_reject_then_edit_and_approve_after_a_reload(page, browser, url, server, refunds):
    markup = "<b>Refunded</b> <img src=x>"
    server.script(REFUND, "As you wish.", REFUND, markup)
    say(page, "Refund <i>A100</i>")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("log")).to_contain_text("As you wish.")
    assert "Rejected" in server.requests[1].results[0][1] and refunds() == []

    say(page, "Do it after all")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    with browser.new_context() as stranger:
        (other := stranger.new_page()).goto(url)
        expect(other.get_by_role("button", name="Send")).to_be_enabled()
        expect(other.get_by_role("log")).to_be_empty()
    page.reload()
    amount = page.get_by_label("Dollars to refund for order A100")
    expect(amount).to_have_value("39")
    amount.fill("40")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#why")).to_contain_text("may not approve")
    amount.fill("12.5")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("log")).to_contain_text(markup)
    assert page.locator("#log p *").count() == 0 and refunds() == [12.5]


@pytest.mark.parametrize("how", ["stop", "navigate", "close"])
def test_text_streams_until_the_browser_leaves(page, server, how):
    server.script(STALLED, "The whole answer.")
    say(page, "Hi")
    expect(page.get_by_role("log")).to_contain_text("Let me")
    assert server.open_streams == 1
    stop = page.get_by_role("button", name="Stop")
    {"stop": stop.click, "navigate": lambda: page.goto("about:blank"), "close": page.close}[how]()
    until(lambda: not server.open_streams)
    if how == "stop":
        until(lambda: "partial" in set(Sessions(copilot.app.state.db).frame().status))
        expect(page.get_by_role("button", name="Carry on")).to_be_visible()
        page.reload()
        page.get_by_role("button", name="Carry on").click()
        expect(page.locator("#log p")).to_have_text(["Hi", "The whole answer."])
