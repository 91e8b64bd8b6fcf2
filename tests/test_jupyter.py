"""A real ipykernel, driven as a front end drives it."""

import ast
import os
import time

import pytest
from fake_provider import Call, Reply
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

PATIENCE = 60
FIRST_CELL = """
import asyncio, sys, time
sys.modules["rich"] = None  # a notebook must not need it
import pandas as pd
from PIL import Image
from stepframe import Agent, OpenAICompatible
from stepframe.display import show

def plain():
    return [pd.DataFrame({"city": ["Oslo"]}), Image.new("RGB", (4, 4))]

async def awaited():
    await asyncio.sleep(0)
    return "from a coroutine"

def slow_plain():
    print("working", flush=True)
    time.sleep(60)

async def slow_awaited():
    print("working", flush=True)
    await asyncio.sleep(60)

# ipykernel acts on an interrupt of `await` only when its event loop next wakes.
async def keep_awake():
    while True:
        await asyncio.sleep(0.05)

awake = asyncio.ensure_future(keep_awake())
"""
SHOW = {"sync": "show(agent.chat({}))", "async": "await show(agent.achat({}))"}


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, interrupt_at=None):
        """Run a cell, and return its outputs as they stand at its end."""
        request = self.client.execute(code, stop_on_error=False)
        outputs, errors, interrupted = {}, [], False
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            content = message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if content.get("execution_state") == "idle":
                break
            if message["msg_type"] == "error":
                errors.append(content)
            if data := content.get("data") or ("text" in content and {"stream": content["text"]}):
                outputs[content.get("transient", {}).get("display_id", len(outputs))] = data
                if interrupt_at and interrupt_at in str(data) and not interrupted:
                    self.manager.interrupt_kernel()
                    interrupted = True
        names = [error["ename"] for error in errors]
        allowed = [["KeyboardInterrupt"], ["CancelledError"]] if interrupt_at else [[]]
        assert names in allowed, errors
        return list(outputs.values())

    def value(self, code):
        return ast.literal_eval(self.run(code)[-1]["text/plain"])


@pytest.fixture(scope="module")
def running_kernel(tmp_path_factory):
    home = tmp_path_factory.mktemp("kernel")
    specs = KernelSpecManager(kernel_dirs=[])  # this Python, whatever kernels the user has
    manager = KernelManager(kernel_spec_manager=specs, connection_file=str(home / "kernel.json"))
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    manager.start_kernel(cwd=home, env=env | {"IPYTHONDIR": str(home)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        kernel = Kernel(manager, client)
        kernel.run(FIRST_CELL)
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(running_kernel, server):
    params = server.params("openai")
    model = f"OpenAICompatible('gpt-4o-mini', {params['api_base']!r}, {params['api_key']!r})"
    tools = "[plain, awaited, slow_plain, slow_awaited]"
    running_kernel.run(f"agent = Agent(model={model}, tools={tools})")
    return running_kernel


@pytest.mark.parametrize(
    "cell",
    [
        "[delta for delta in agent.chat('Go')][-1]['text']",
        "agent.run('Go').text",
        "[delta async for delta in agent.achat('Go')][-1]['text']",
        "(await agent.arun('Go')).text",
    ],
    ids=["chat", "run", "achat", "arun"],
)
def test_plain_and_async_tools_run_in_a_cell(kernel, server, cell):
    server.script(Reply(calls=[Call("plain", {}), Call("awaited", {})]), "All done.")
    assert kernel.value(cell) == "All done."
    (_, table), (_, text) = server.requests[1].results
    assert "Oslo" in table and "from a coroutine" in text


@pytest.mark.parametrize("way", SHOW)
def test_show_and_the_transcript(kernel, server, way):
    server.script(Reply("I will look.", [Call("plain", {})]), "It is <b>Oslo</b>.")
    live = kernel.run("result = " + SHOW[way].format("'Where?'"))
    assert kernel.value("result.text") == "It is <b>Oslo</b>."
    [transcript] = kernel.run("agent")
    for html in ("".join(output["text/html"] for output in live), transcript["text/html"]):
        parts = ["I will look.", "plain()", "<td>Oslo</td>", '<img src="data:image/png']
        parts += ["It is &lt;b&gt;Oslo&lt;/b&gt;.", "2 requests"]
        assert [html.count(part) for part in parts] == [1] * len(parts)
        assert sorted(parts, key=html.index) == parts
    assert "Where?" in transcript["text/html"]


@pytest.mark.parametrize("way", SHOW)
def test_an_interrupt_during_a_stream(kernel, server, way):
    server.script(Reply(chunks=["one", " two", " three"] + [" more"] * 5, stall_after=4), "Whole.")
    kernel.run(SHOW[way].format("'Go'"), interrupt_at="one two three")
    deadline = time.monotonic() + PATIENCE
    while server.open_streams:
        assert time.monotonic() < deadline, "the connection is still open"
        time.sleep(0.01)
    assert kernel.value("list(agent.messages.status)") == ["ok", "partial"]
    assert kernel.value(f"({SHOW[way].format('')}).text") == "Whole."


@pytest.mark.parametrize("way", SHOW)
@pytest.mark.parametrize("name", ["slow_plain", "slow_awaited"])
def test_an_interrupt_during_a_tool(kernel, server, way, name):
    server.script(Reply(calls=[Call(name, {})]), "Noted.")
    kernel.run(SHOW[way].format("'Go'"), interrupt_at="working")
    assert kernel.value("list(agent.messages.status)") == ["ok", "interrupted"]
    assert kernel.value(f"({SHOW[way].format('')}).text") == "Noted."
    [(_, told)] = server.requests[1].results
    assert "may have run" in told
