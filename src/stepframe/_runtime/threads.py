"""Threads for tools. Unlike an executor's, they never queue work or keep a program alive."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

IDLE_SECONDS = 0.5

_idle: list[queue.SimpleQueue[Callable[[], Any]]] = []


def run_in_thread(work: Callable[[], Any]) -> None:
    try:
        _idle.pop().put(work)
    except IndexError:
        inbox: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()
        inbox.put(work)
        threading.Thread(target=_serve, args=[inbox], name="stepframe-tool", daemon=True).start()


def _serve(inbox: queue.SimpleQueue[Callable[[], Any]]) -> None:
    while True:
        try:
            work = inbox.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            with suppress(ValueError):  # it was just taken, so work is on its way
                return _idle.remove(inbox)
        else:
            work()
            del work
            _idle.append(inbox)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
