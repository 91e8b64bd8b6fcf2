"""A real ipykernel, driven as a front end drives it."""

import ast
import os

import pytest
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
