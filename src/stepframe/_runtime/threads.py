"""Threads for tools and the store. Unlike an executor's, they queue no work and delay no exit."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

IDLE_SECONDS = 0.5

_lock = threading.RLock()
_idle: list[queue.SimpleQueue[Callable[[], Any]]] = []


def start_thread(name: str, target: Callable[..., Any], *args: Any) -> None:
    threading.Thread(target=target, args=args, name=name, daemon=True).start()


def run_in_thread(work: Callable[[], Any]) -> None:
    with _lock:
        if _idle:
            inbox = _idle[-1]
            del _idle[-1]  # Ctrl-C could land just after a `pop()`, and strand that thread
            return inbox.put(work)
    inbox = queue.SimpleQueue()
    inbox.put(work)
    start_thread("stepframe-tool", _serve, inbox)


async def in_thread(function: Callable[[], Any], timeout: float | None = None) -> Any:
    """On a thread of ours, since a silent database would fill the loop's default executor.

    After a cancellation or the timeout, the function goes on and its outcome is dropped.
    """
    import asyncio

    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def work() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set_result, outcome)

    run_in_thread(work)
    await asyncio.wait([done], timeout=timeout)
    value, error = done.result() if done.done() else (None, None)
    if error:
        raise error
    return value


def _serve(inbox: queue.SimpleQueue[Callable[[], Any]]) -> None:
    while True:
        try:
            work = inbox.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            with _lock:
                if inbox in _idle:  # otherwise it was just taken, and has its work
                    return _idle.remove(inbox)
        else:
            work()
            del work
            with _lock:
                _idle.append(inbox)


def _forget_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
