"""The event loop on which sync code runs async tools and hooks."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from stepframe._runtime.threads import start_thread

T = TypeVar("T")
_local = threading.local()


class BackgroundLoop:
    """On a thread of its own, since the caller's may already run a loop, as in Jupyter.

    It lasts as long as the calling thread, so that a tool's async client works across calls.
    """

    def __init__(self) -> None:
        self.pid, self._lock = os.getpid(), threading.Lock()
        self._loop: Any = None

    def get(self) -> Any:
        import asyncio

        with self._lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                weakref.finalize(self, _stop, loop, self.pid).atexit = False
                start_thread("stepframe-loop", _serve, loop)
                self._loop = loop
        return self._loop


def background_loop() -> BackgroundLoop:
    """One for each thread, so that an async tool can itself call `run` without a deadlock."""
    side: BackgroundLoop | None = getattr(_local, "side", None)
    if side is None or side.pid != os.getpid():
        side = _local.side = BackgroundLoop()
    return side


class LoopTask:
    """A task that any thread can start and cancel.

    `run_coroutine_threadsafe` would do, but a Ctrl-C inside its future can leave a lock held, and
    the event loop then waits for that lock for ever.
    """

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._task: Any = None

    def start(self, work: Callable[[], Any], when_done: Callable[[Any], Any]) -> None:
        def create() -> None:
            self._task = self._loop.create_task(work())
            self._task.add_done_callback(when_done)

        self._loop.call_soon_threadsafe(create)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())


def wait_for(awaitable: Awaitable[T]) -> T:
    """Await something from sync code. Ctrl-C cancels it."""

    async def wait() -> T:
        return await awaitable

    task, finished = LoopTask(background_loop().get()), SimpleQueue[Any]()
    try:
        task.start(wait, finished.put)
        done = finished.get()
    except BaseException:
        task.cancel()
        raise
    if done.cancelled():
        from concurrent.futures import CancelledError

        raise CancelledError  # an ordinary exception, since the caller was not cancelled
    return cast(T, done.result())


def _serve(loop: Any) -> None:
    loop.run_forever()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def _stop(loop: Any, pid: int) -> None:
    if pid == os.getpid():
        loop.call_soon_threadsafe(loop.stop)
