"""The two drivers that perform the loop's effects: one blocks, and one awaits.

Rules:
- A consumer who breaks out runs no `finally` of ours for as long as the iterator is referenced.
  So a `Driver` can be closed from outside, which the next turn does.
- Whether a turn is working is asked of its generator, so no Ctrl-C can leave the answer wrong.
- Closing can be repeated, and is repeated if Ctrl-C cuts it short.
"""

from __future__ import annotations

import queue
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing, suppress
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
from stepframe._runtime.hold import Hold
from stepframe._runtime.streams import async_stream, blocking_stream
from stepframe._runtime.threads import in_thread
from stepframe._runtime.tool_runner import Event, ToolRunner
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json
from stepframe._types.logs import log

BUSY = (
    "This agent is inside a request, a tool or a hook of another turn. Wait for that turn, or use "
    "one agent for each conversation."
)
CLOSED = "This turn was closed, by a newer turn or by close(). Call chat() to carry on."
GRACE = 1.0  # seconds that a cancelled turn waits for the store, which then goes on without it


class Driver:
    """One turn in progress."""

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

    def __init__(self, steps: Steps[list[Json]], hold: Hold | None = None) -> None:
        self.steps, self.hold = steps, hold
        self.begun = self.closed = self._is_shut = False
        self._may_be_closed = False  # set before any closing, so other deltas need no lock
        self.stream: Any = None
        self.runner: ToolRunner | None = None
        self._lock = threading.RLock()  # keeps the consumer out while the turn is being closed
        self._deltas: Callable[[], Any] = lambda: None  # weak, so that dropping them closes them

    @property
    def is_working(self) -> bool:
        """False while it waits for the consumer, and once it is over."""
        deltas = self._deltas()
        is_running = getattr(deltas, "gi_running", False) or getattr(deltas, "ag_running", False)
        return bool(is_running) and not self._is_shut

    def interrupt(self) -> None:
        """Close a turn that waits for its consumer. Its hold is left to the caller."""
        self._may_be_closed = True
        if not self.is_working:  # asked first, since a hook may be running under the lock
            with self._lock:
                if not self.is_working:
                    return self._shut()
        raise HistoryError(BUSY)

    def wind_down(self) -> None:
        """Have the loop record how far it got. A sub-agent's caller does this from its thread."""
        with self._lock:
            self.closed = self._may_be_closed = True
            if self.hold:
                self.hold.is_over = True
            if self.runner:
                self.runner.stop()
                self.runner = None
            if not getattr(self.steps, "gi_running", False):
                with suppress(ValueError):  # its own thread has just resumed it
                    self.steps.close()

    def _shut(self) -> None:
        with self._lock:
            try:
                self.wind_down()
            finally:
                if hasattr(self.stream, "close"):
                    self.stream.close()
                self.stream = None  # asyncio closes an async one once it is dropped
                self._is_shut = True

    def _check_open(self) -> None:
        with self._lock:
            if self.closed:
                raise HistoryError(CLOSED)

    def _open_runner(self) -> ToolRunner:
        if (runner := self.runner) is None or self.closed:
            raise HistoryError(CLOSED)
        return runner


class SyncDriver(Driver):
    inline: Any = None

    def deltas(self) -> Generator[Any, None, None]:
        deltas = self._drive()
        self._deltas = weakref.ref(deltas)
        return deltas

    def _drive(self) -> Generator[Any, None, None]:
        steps, handlers = self.steps, self.HANDLERS
        try:
            try:
                self.begun = True
                self._check_open()
                item = next(steps)
                while True:
                    if perform := handlers.get(type(item)):
                        try:
                            value = perform(self, item)
                        except Exception as error:
                            item = steps.throw(error)
                            continue
                    else:
                        value = yield item
                        if self._may_be_closed:
                            self._check_open()
                    item = steps.send(value)
            except StopIteration as end:
                last = end.value
            except (Exception, GeneratorExit):
                self._close()
                raise
            self._close()
        except BaseException:
            self._close(is_stopped=True)
            raise
        yield from last or ()

    def _close(self, is_stopped: bool = False) -> None:
        self._shut()
        if self.hold and not self.hold.is_released:
            self.hold.release(quietly=is_stopped)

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
        self.events = queue.SimpleQueue[Event | None]()
        runner = self.runner = ToolRunner(self.events.put, background_loop().get)
        for run in effect.runs:
            if run.is_turn:
                inner = SyncDriver(run.function())
                run.function, run.wind_down = inner._as_tool, inner.wind_down
            work = runner.start(run, inline=len(effect.runs) == 1 and not run.timeout)
            self.inline = work and (run, work)

    def _as_tool(self) -> Generator[Json, None, Json]:
        with closing(self.deltas()) as deltas:
            for delta in deltas:
                yield (last := delta)
        return cast(Json, last)

    def wait(self, effect: WaitForTool) -> Event:
        if self.inline:
            run, work = self.inline
            if (progress := run.context.run(next, work, FINISHED)) is not FINISHED:
                return run, progress
            self.inline = None
        self._open_runner().resume()
        while True:
            runner = self._open_runner()
            try:
                event = runner.accept(self.events.get(timeout=runner.patience()))
            except queue.Empty:
                event = runner.overdue()
            if event:
                return event

    def _shut(self) -> None:
        with self._lock:
            if self.inline:
                try:
                    self.inline[1].close()
                except Exception:
                    log().exception("A generator tool failed while it was being closed")
                self.inline = None
            super()._shut()


class AsyncDriver(Driver):
    def deltas(self) -> AsyncGenerator[Any, None]:
        deltas = self._drive()
        self._deltas = weakref.ref(deltas)
        return deltas

    async def _drive(self) -> AsyncGenerator[Any, None]:
        """`SyncDriver._drive` with `await`. A shared one would add a generator to every chunk."""
        steps, handlers = self.steps, self.HANDLERS
        try:
            try:
                self.begun = True
                self._check_open()
                item = next(steps)
                while True:
                    if perform := handlers.get(type(item)):
                        try:
                            value = await perform(self, item)
                        except Exception as error:
                            item = steps.throw(error)
                            continue
                    else:
                        value = yield item
                        if self._may_be_closed:
                            self._check_open()
                    item = steps.send(value)
            except StopIteration as end:
                last = end.value
            except (Exception, GeneratorExit):
                await self._close()
                raise
            await self._close()
        except BaseException:
            await self._close(is_stopped=True)
            raise
        for delta in last or ():
            yield delta

    async def _close(self, is_stopped: bool = False) -> None:
        stream = self.stream
        self._shut()
        try:
            if self.hold and not self.hold.is_released:
                release = partial(self.hold.release, quietly=is_stopped)
                await in_thread(release, GRACE if is_stopped else None)
        finally:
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
        return await in_thread(effect.function)

    async def resolve(self, effect: Await) -> Any:
        return await effect.awaitable

    async def start(self, effect: StartTools) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        events = self.events = asyncio.Queue[Event | None]()
        runner = self.runner = ToolRunner(
            lambda event: loop.call_soon_threadsafe(events.put_nowait, event), lambda: loop
        )
        for run in effect.runs:
            if run.is_turn:
                inner = AsyncDriver(run.function())
                run.function, run.wind_down = inner._drive, inner.wind_down
            runner.start(run)

    async def wait(self, effect: WaitForTool) -> Event:
        import asyncio

        loop, events = asyncio.get_running_loop(), self.events
        self._open_runner().resume()
        while True:
            runner = self._open_runner()
            if events.empty() and (event := runner.overdue()):
                return event
            # Before Python 3.12, `wait_for` can swallow a cancellation.
            patience = runner.patience()
            alarm = None if patience is None else loop.call_later(patience, events.put_nowait, None)
            try:
                if event := runner.accept(await events.get()):
                    return event
            finally:
                if alarm:
                    alarm.cancel()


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
        if self._run.begun and not self._run.is_working:
            self._run._shut()
