"""A 2025 stdio server with no SDK, so it starts at once and can send what the SDK would not.

Its argument is JSON: `tools`, and optionally `pid_file`, `banner`, `fixed`, `mute`, `stubborn`,
`circular`, `toolless` and `instructions`. What a call does depends on its arguments, whichever tool
it names.
"""

import json
import os
import sys
import time
from pathlib import Path

config = json.loads(sys.argv[1])
tools = config["tools"]
if "pid_file" in config:
    Path(config["pid_file"]).write_text(str(os.getpid()))
if "banner" in config:
    print(config["banner"], flush=True)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    if arguments.get("die"):
        os._exit(1)
    if "tools" in arguments:
        tools[:] = arguments["tools"]
    if "result" in arguments:
        return arguments["result"]
    echo = {"name": name, "arguments": arguments}
    if "ask" in arguments:
        send(id="question", method="elicitation/create", params=arguments["ask"])
        reply = json.loads(sys.stdin.readline())
        echo = reply.get("result") or reply["error"]
    if "pid" in arguments:
        echo = {"pid": os.getpid()}
    if "variable" in arguments:
        echo = {"value": os.environ.get(arguments["variable"]), "cwd": os.getcwd()}
    return {"content": [], "structuredContent": echo}


for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    arguments = params.get("arguments") or {}
    if "id" not in request or config.get("mute") or arguments.get("hang"):
        continue
    if method == "initialize":
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {"listChanged": not config.get("fixed")}},
            "serverInfo": {"name": "bare", "version": "1"},
            "instructions": config.get("instructions", ""),
        }
        if config.get("toolless"):
            result["capabilities"] = {}
    elif method == "tools/list" and not config.get("toolless"):
        at = int(params.get("cursor", 0))
        result = {"tools": tools[at : at + 2]}
        if at + 2 < len(tools) or config.get("circular"):
            result["nextCursor"] = "0" if config.get("circular") else str(at + 2)
    elif method == "tools/call" and "refuse" not in arguments:
        result = call(params["name"], arguments)
    else:
        send(id=request["id"], error={"code": -32601, "message": arguments.get("refuse", "no")})
        continue
    send(id=request["id"], result=result)
    if arguments.get("notify"):
        send(method="notifications/tools/list_changed")

if config.get("stubborn"):
    time.sleep(60)
