"""A model's stream for either driver, also where the model has only the other kind."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from stepframe._models.model import Model, implements
from stepframe._runtime.background_loop import wait_for
from stepframe._types.json import Json


def blocking_stream(model: Model, request: Json) -> Iterator[Json]:
    if implements(model, "stream"):
        return iter(model.stream(request))
    return _on_background_loop(aiter(model.astream(request)))


def async_stream(model: Model, request: Json) -> AsyncIterator[Json]:
    if implements(model, "astream"):
        return aiter(model.astream(request))
    return _in_thread(model, request)


def _on_background_loop(chunks: Any) -> Iterator[Json]:
    try:
        while (chunk := wait_for(anext(chunks, None))) is not None:
            yield chunk
    finally:
        with suppress(AttributeError, RuntimeError):  # it has no aclose, or is being cancelled
            wait_for(chunks.aclose())


async def _in_thread(model: Model, request: Json) -> AsyncIterator[Json]:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    # One thread, so that closing waits its turn behind a read that is under way.
    thread, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()
    chunks: Any = None
    try:
        chunks = await loop.run_in_executor(thread, lambda: iter(model.stream(request)))
        while (chunk := await loop.run_in_executor(thread, next, chunks, None)) is not None:
            yield chunk
    finally:
        if hasattr(chunks, "close"):
            thread.submit(chunks.close)
        thread.shutdown(wait=False)
