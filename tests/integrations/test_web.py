"""The support copilot, served by uvicorn, over plain HTTP and in a browser."""

import json
import logging
import re
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
import urllib3
import uvicorn
from fake_provider import Call, Fail, Reply
from playwright.sync_api import expect, sync_playwright
from support_copilot import app as copilot

from stepframe.sessions import Sessions

PATIENCE = 60
REFUND = Reply("I will refund it.", [Call("refund", {"order_id": "A100"})])
STALLED = Reply("Let me think about that some more", stall_after=4)
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def served():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(copilot.app, log_config=None, ws="none"))
        thread = threading.Thread(target=web.run, args=[[listener]], daemon=True)
        thread.start()
        until(lambda: web.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        web.should_exit = True
        thread.join(PATIENCE)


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
    return lambda: caplog.messages.count("Refunded A100")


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

    def chat(self, message=None):
        return list(map(json.loads, self.send("/chat", {"message": message}).data.splitlines()))

    def history(self):
        return self.send("/history").json()

    def ask_for_refund(self):
        assert self.chat("Refund A100")[-1]["reason"] == "paused"
        [call] = self.history()["waiting"]
        return {"id": call["tool_call_id"], "approve": True}


def test_an_approved_refund_runs_once(url, server, refunds):
    server.script(REFUND, "Refunded.")
    visitor = Visitor(url)
    decision = visitor.ask_for_refund()
    assert visitor.send("/chat", {"message": "Hello?"}).status == 409
    assert visitor.chat()[-1]["reason"] == "paused" and refunds() == 0
    assert visitor.send("/decide", decision).status == 200
    assert visitor.chat()[-1]["text"] == "Refunded."
    assert visitor.send("/decide", decision).status == 409
    visitor.chat()
    assert refunds() == 1


def test_visitors_cannot_read_or_approve_each_other(url, server, refunds):
    server.script(REFUND)
    first, second = Visitor(url), Visitor(url)
    decision = first.ask_for_refund()
    assert second.history() == {"rows": [], "waiting": []}
    assert second.send("/decide", decision).status == 409
    assert (names := Sessions(copilot.app.state.db).names())
    for name in names:  # a name in the store is not a key
        assert first.send("/history", Cookie=f"{copilot.COOKIE}={name}").json()["rows"] == []
    for cookie in (None, f"{copilot.COOKIE}=1"):
        assert first.send("/history", Cookie=cookie).status == 401
    assert "HttpOnly" in first.set_cookie and "SameSite=lax" in first.set_cookie
    assert len(first.history()["waiting"]) == 1 and refunds() == 0


def test_other_sites_are_refused(url, server):
    server.script(REFUND)
    visitor = Visitor(url)
    decision = visitor.ask_for_refund()
    for origin in (None, "null", "http://127.0.0.1:1", "https://shop.example"):
        assert visitor.send("/decide", decision, Origin=origin).status == 403
        assert visitor.send("/chat", {}, Origin=origin).status == 403
    assert visitor.send("/history", Host="shop.example").status == 400
    assert "frame-ancestors 'none'" in visitor.send("/").headers["content-security-policy"]
    assert len(visitor.history()["waiting"]) == 1


@pytest.mark.parametrize("message", ["  ", "x" * 4001, ["a list"]], ids=["blank", "long", "list"])
def test_a_bad_message_is_refused(url, message):
    visitor = Visitor(url)
    assert visitor.send("/chat", {"message": message}).status == 422
    assert visitor.history()["rows"] == []


def test_a_provider_error_goes_to_the_log_and_the_turn_can_go_on(url, server, caplog):
    server.script(Fail(400, "account 42 is closed"), "Hello.")
    visitor = Visitor(url)
    [error] = visitor.chat("Hi")
    assert error["type"] == "error" and "account" not in error["text"]
    assert "account 42" in caplog.text
    assert visitor.chat()[-1]["text"] == "Hello."


@pytest.mark.parametrize("reply", [STALLED, Reply("Late", delay=600)], ids=["stalled", "silent"])
def test_leaving_stops_the_model_and_frees_the_session(url, server, reply):
    server.script(reply, "Here I am.")
    visitor = Visitor(url)
    response = visitor.send("/chat", {"message": "Hi"}, stream=True)
    until(lambda: server.open_streams)
    assert "Another tab" in visitor.chat("Me too")[0]["text"]
    response.close()
    until(lambda: not server.open_streams)
    until(lambda: visitor.chat()[-1]["text"] == "Here I am.")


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


def test_reject_then_approve_after_a_reload(page, browser, url, server, refunds):
    markup = "<b>Refunded</b> <img src=x>"
    server.script(REFUND, "As you wish.", REFUND, markup)
    say(page, "Refund <i>A100</i>")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("log")).to_contain_text("As you wish.")
    assert "declined" in server.requests[1].results[0][1] and refunds() == 0

    say(page, "Do it after all")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    with browser.new_context() as stranger:
        (other := stranger.new_page()).goto(url)
        expect(other.get_by_role("button", name="Send")).to_be_enabled()
        expect(other.get_by_role("log")).to_be_empty()
    page.reload()
    expect(page.locator("#question")).to_have_text('Run refund({"order_id":"A100"})?')
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("log")).to_contain_text(markup)
    assert page.locator("#log p *").count() == 0 and refunds() == 1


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
        page.get_by_role("button", name="Carry on").click()
        expect(page.get_by_role("log")).to_contain_text("The whole answer.")
