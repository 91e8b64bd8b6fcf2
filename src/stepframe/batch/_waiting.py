"""Waiting for work that must wind down by itself, because its answers have been paid for."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from stepframe._runtime.background_loop import background_loop
from stepframe._runtime.threads import run_in_thread

T = TypeVar("T")
Interrupt = Callable[[BaseException], None]


def wait_blocking(work: Coroutine[Any, Any, T], interrupt: Interrupt) -> T:
    """On the side loop, since a notebook's thread already runs one."""
    loop = background_loop().get()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    while not future.done():
        try:
            futures.wait([future], 0.25)  # on Windows, Ctrl-C cannot end an endless wait
        except BaseException as signal:
            loop.call_soon_threadsafe(interrupt, signal)
    return future.result()


async def wait_async(work: Coroutine[Any, Any, T], interrupt: Interrupt) -> T:
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as signal:
            interrupt(signal)
    return task.result()


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """`asyncio.to_thread` costs more, and its few threads would cap a batch's concurrency."""
    loop, context = asyncio.get_running_loop(), copy_context()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def work() -> None:
        try:
            ended: Any = context.run(function, *arguments), None
        except BaseException as error:
            ended = None, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if done.cancelled() else done.set_result(ended))

    run_in_thread(work)
    value: T
    value, error = await done
    if error is not None:
        raise error
    return value
