"""Starting the test servers, and calling their tools through an agent."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from stepframe import Agent, ToolCall
from stepframe.testing import ScriptedModel

SERVERS = Path(__file__).parent
AUTH = {"Authorization": "Bearer token-0123456789"}
ANYTHING = {"type": "object", "additionalProperties": True}


def listed(*names, **schemas):
    schemas = dict.fromkeys(names, ANYTHING) | schemas
    return [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]


def bare(tools=None, **config):
    config["tools"] = listed("echo") if tools is None else tools
    return [sys.executable, SERVERS / "bare.py", json.dumps(config, default=str)]


def names(source):
    return [tool.tool_def()["function"]["name"] for tool in source.current_tools()]


def agent_for(source, *calls, **setup):
    return Agent(model=ScriptedModel(list(calls), "Done."), tools=[source], **setup)


def results(agent):
    rows = agent.messages.query("role == 'tool'")
    return list(zip(rows.status, rows.response, strict=True))


def call(via, source, tool, /, **arguments):
    agent = agent_for(source, ToolCall(tool, arguments))
    assert via.run(agent, "Go").text == "Done."
    return results(agent)[0]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid_file):
    try:
        os.kill(int(pid_file.read_text()), 0)
    except ProcessLookupError:
        return False
    return True


@contextmanager
def http_server():
    command = [sys.executable, SERVERS / "sdk.py", "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()
