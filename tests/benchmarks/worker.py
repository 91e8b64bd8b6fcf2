"""The measured process: one driver, one route, one mode.

It reports its own cold start, then answers each line of stdin, `[scenario, script]`, with a sample.
"""

from __future__ import annotations

import importlib
import json
import os
import socket
import sys
from typing import Any

import measure
from routes import ROUTES
from scenarios import SCENARIOS
from script import Script


def loopback_only() -> None:
    """End the process at any other lookup, in case a peer has telemetry that is still on."""
    resolve = socket.getaddrinfo

    def guarded(host: Any, *args: Any, **kwargs: Any) -> Any:
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print(f"the benchmark is loopback only, but {host!r} was looked up", file=sys.stderr)
            os._exit(1)  # an exception could be swallowed
        return resolve(host, *args, **kwargs)

    socket.getaddrinfo = guarded


def main(driver: str, route: str, mode: str, origin: str, launched: str) -> None:
    loopback_only()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a peer prints must not pass for an answer
    module = importlib.import_module(f"drivers.{driver}")
    player = measure.Player(module, ROUTES[route]._replace(origin=origin), mode)
    print(json.dumps(measure.cold(player, SCENARIOS["cold"].script, float(launched))), file=answers)
    for line in sys.stdin:
        scenario, script = json.loads(line)
        print(json.dumps(measure.warm(player, scenario, Script(*script))), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
