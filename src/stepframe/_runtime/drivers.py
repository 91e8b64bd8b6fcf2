"""The two drivers that perform the loop's effects: one blocks, and one awaits.

A consumer who breaks out runs no `finally` of ours for as long as the iterator is referenced.
So a `Driver` can be closed from outside, which the next turn does.
"""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, ClassVar, NoReturn, cast

from stepframe._loop.effects import (
    FINISHED,
    Await,
    Block,
    CloseStream,
    OpenStream,
    ReadChunk,
    Sleep,
    StartTools,
    Steps,
    WaitForTool,
)
from stepframe._runtime.background_loop import background_loop, wait_for
from stepframe._runtime.streams import async_stream, blocking_stream
from stepframe._runtime.tool_runner import Event, ToolRunner
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json

BUSY = (
    "This agent is inside a request, a tool or a hook of another turn. Wait for that turn, or use "
    "one agent for each conversation."
)
CLOSED = "This turn was closed, by a newer turn or by close(). Call chat() to carry on."


class Driver:
    """One turn in progress. Its lock is held whenever it is not waiting for the consumer."""

    HANDLERS: ClassVar[dict[type, Callable[[Any, Any], Any]]]

    def __init_subclass__(cls: Any) -> None:
        cls.HANDLERS = {
            OpenStream: cls.open_stream,
            ReadChunk: cls.read,
            CloseStream: cls.close_stream,
            Sleep: cls.sleep,
            Await: cls.resolve,
            Block: cls.block,
            StartTools: cls.start,
            WaitForTool: cls.wait,
        }

    def __init__(self, steps: Steps[list[Json]], release: Callable[[], None] | None = None) -> None:
        self.steps, self.release = steps, release
        self.lock = threading.Lock()
        self.begun = self.closed = False
        self.stream: Any = None
        self.runner: ToolRunner | None = None

    def interrupt(self, release: bool = True) -> None:
        """Close a turn that waits for its consumer."""
        if not self.lock.acquire(blocking=False):
            raise HistoryError(BUSY)
        try:
            self.release = self.release if release else None
            self._close()
        finally:
            self.lock.release()

    def _close(self) -> None:
        self._shut()
        self._release()

    def _shut(self) -> None:
        self.closed = True
        if self.runner:
            self.runner.stop()
        stream, self.stream = self.stream, None  # asyncio closes an async one once it is dropped
        try:
            if hasattr(stream, "close"):
                stream.close()
        finally:
            self.steps.close()

    def _release(self) -> None:
        release, self.release = self.release, None
        if release:
            release()


class SyncDriver(Driver):
    inline: Any = None

    def deltas(self) -> Generator[Any, None, None]:
        steps, lock, value, held = self.steps, self.lock, None, False
        handlers = self.HANDLERS
        try:
            self.begun = held = lock.acquire()
            if self.closed:
                raise HistoryError(CLOSED)
            item = next(steps)
            while True:
                if perform := handlers.get(type(item)):
                    try:
                        value = perform(self, item)
                    except Exception as error:
                        item = steps.throw(error)
                        continue
                else:
                    value, held = None, False
                    lock.release()
                    yield item
                    held = lock.acquire()
                    if self.closed:
                        raise HistoryError(CLOSED)
                item = steps.send(value)
        except StopIteration as end:
            last = end.value
        finally:
            if held or lock.acquire(blocking=False):  # otherwise a newer turn is closing this one
                try:
                    self._close()
                finally:
                    lock.release()
        yield from last

    def open_stream(self, effect: OpenStream) -> None:
        self.stream = blocking_stream(effect.model, effect.request)

    def read(self, effect: ReadChunk) -> Json | None:
        return next(self.stream, None)

    def close_stream(self, effect: CloseStream) -> None:
        if hasattr(self.stream, "close"):
            self.stream.close()

    def sleep(self, effect: Sleep) -> None:
        time.sleep(effect.seconds)

    def block(self, effect: Block) -> Any:
        return effect.function()

    def resolve(self, effect: Await) -> Any:
        return wait_for(effect.awaitable)

    def start(self, effect: StartTools) -> None:
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.runner = ToolRunner(self.events.put, background_loop().get)
        for run in effect.runs:
            if run.is_turn:
                run.function = partial(self._sub_agent, run.function())
            work = self.runner.start(run, inline=len(effect.runs) == 1 and not run.timeout)
            self.inline = work and (run, work)

    @staticmethod
    def _sub_agent(steps: Steps[list[Json]]) -> Generator[Json, None, Json]:
        with closing(SyncDriver(steps).deltas()) as deltas:
            for delta in deltas:
                yield (last := delta)
        return cast(Json, last)

    def wait(self, effect: WaitForTool) -> Event:
        assert self.runner is not None
        if self.inline:
            run, work = self.inline
            if (progress := run.context.run(next, work, FINISHED)) is not FINISHED:
                return run, progress
            self.inline = None
        self.runner.resume()
        while True:
            try:
                event = self.runner.accept(self.events.get(timeout=self.runner.patience()))
            except queue.Empty:
                event = self.runner.accept(None)
            if event:
                return event

    def _shut(self) -> None:
        self.inline = None  # closes a generator tool
        super()._shut()


class AsyncDriver(Driver):
    async def deltas(self) -> AsyncGenerator[Any, None]:
        steps, lock, value, held = self.steps, self.lock, None, False
        handlers = self.HANDLERS
        try:
            self.begun = held = lock.acquire()
            if self.closed:
                raise HistoryError(CLOSED)
            item = next(steps)
            while True:
                if perform := handlers.get(type(item)):
                    try:
                        value = await perform(self, item)
                    except Exception as error:
                        item = steps.throw(error)
                        continue
                else:
                    value, held = None, False
                    lock.release()
                    yield item
                    held = lock.acquire()
                    if self.closed:
                        raise HistoryError(CLOSED)
                item = steps.send(value)
        except StopIteration as end:
            last = end.value
        finally:
            if held or lock.acquire(blocking=False):
                await self._aclose()
        for delta in last:
            yield delta

    async def _aclose(self) -> None:
        stream = self.stream
        try:
            self._shut()
            if self.release:
                await self.block(Block(self._release))
        finally:
            self.lock.release()
            if hasattr(stream, "aclose"):
                await stream.aclose()

    async def open_stream(self, effect: OpenStream) -> None:
        self.stream = async_stream(effect.model, effect.request)

    def read(self, effect: ReadChunk) -> Any:
        return anext(self.stream, None)

    async def close_stream(self, effect: CloseStream) -> None:
        if hasattr(self.stream, "aclose"):
            await self.stream.aclose()

    async def sleep(self, effect: Sleep) -> None:
        import asyncio

        await asyncio.sleep(effect.seconds)

    async def block(self, effect: Block) -> Any:
        import asyncio

        work = asyncio.get_running_loop().run_in_executor(None, effect.function)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work])  # it shares the history with the clean-up that follows
            work.exception()
            raise

    async def resolve(self, effect: Await) -> Any:
        return await effect.awaitable

    async def start(self, effect: StartTools) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        events = self.events = asyncio.Queue[Event | None]()
        self.runner = ToolRunner(
            lambda event: loop.call_soon_threadsafe(events.put_nowait, event), lambda: loop
        )
        for run in effect.runs:
            if run.is_turn:
                run.function = AsyncDriver(run.function()).deltas
            self.runner.start(run)

    async def wait(self, effect: WaitForTool) -> Event:
        import asyncio

        assert self.runner is not None
        self.runner.resume()
        while True:
            patience = self.runner.patience() if self.events.empty() else None
            try:
                event = self.runner.accept(await asyncio.wait_for(self.events.get(), patience))
            except asyncio.TimeoutError:
                event = self.runner.accept(None)
            if event:
                return event


async def perform(steps: Steps[Any]) -> Any:
    """The result of steps that yield no delta."""

    def keep() -> Steps[list[Json]]:
        return [{"result": (yield from steps)}]

    (kept,) = [delta async for delta in AsyncDriver(keep()).deltas()]
    return kept["result"]


class AsyncDeltas(AsyncGenerator[Any, None]):
    """Stops its turn at once when dropped; asyncio would get round to it only later."""

    def __init__(self, run: AsyncDriver) -> None:
        self._run, self._deltas = run, run.deltas()

    def __iter__(self) -> NoReturn:
        raise TypeError("achat needs `async for`. For a plain loop, use chat.")

    def __anext__(self) -> Any:
        return self._deltas.__anext__()

    def asend(self, value: None) -> Any:
        return self._deltas.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._deltas.athrow(*error)

    async def aclose(self) -> None:
        await self._deltas.aclose()

    def __del__(self) -> None:
        # `anext(agent.achat())` drops this object before the turn has begun.
        if self._run.begun and not self._run.lock.locked():
            self._run._shut()
