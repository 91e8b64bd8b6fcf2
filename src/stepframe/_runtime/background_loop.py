"""The event loop on which sync code runs async tools and hooks."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Awaitable
from typing import Any, TypeVar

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
                loop = self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_serve, args=[loop], name="stepframe-loop", daemon=True
                ).start()
                weakref.finalize(self, _stop, loop, self.pid).atexit = False
        return self._loop


def background_loop() -> BackgroundLoop:
    """One for each thread, so that an async tool can itself call `run` without a deadlock."""
    side: BackgroundLoop | None = getattr(_local, "side", None)
    if side is None or side.pid != os.getpid():
        side = _local.side = BackgroundLoop()
    return side


def wait_for(awaitable: Awaitable[T]) -> T:
    """Await something from sync code. Ctrl-C cancels it."""
    import asyncio

    async def wait() -> T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(wait(), background_loop().get())
    try:
        return future.result()
    finally:
        future.cancel()


def _serve(loop: Any) -> None:
    loop.run_forever()
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def _stop(loop: Any, pid: int) -> None:
    if pid == os.getpid():
        loop.call_soon_threadsafe(loop.stop)
