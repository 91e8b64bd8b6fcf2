"""Running tools: on the caller's thread, on threads of their own, or on an event loop.

A generator tool waits at each `yield` until the consumer asks for more, wherever it runs.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from stepframe._content.iterators import MAX_ITEMS, capped, drained, reports_progress, run_generator
from stepframe._loop.effects import FINISHED, ToolRun
from stepframe._runtime.background_loop import LoopTask
from stepframe._runtime.threads import run_in_thread

Event = tuple[ToolRun, Any]


@dataclass
class Returned:
    """An async generator cannot `return` a value. It yields this, which is not sent as progress."""

    value: Any


class ToolRunner:
    """The runs of one group of calls. `post` must be safe to call from any thread."""

    def __init__(self, post: Callable[[Event | None], Any], event_loop: Callable[[], Any]) -> None:
        self._post, self._event_loop = post, event_loop
        self._deadlines: dict[ToolRun, float] = {}  # of the runs that are still wanted
        self._resume: dict[ToolRun, Callable[[], Any]] = {}
        self._cancel: dict[ToolRun, Callable[[], Any]] = {}
        self._paused: tuple[ToolRun, float] | None = None

    def start(self, run: ToolRun, inline: bool = False) -> Generator[Any, None, None] | None:
        """Start a run. If it is `inline`, the caller runs it by iterating over its progress."""
        self._deadlines[run] = time.monotonic() + (run.timeout or float("inf"))
        function = run.function
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        work = self._work(run, is_async)
        if is_async:
            run.context.run(next, work, None)
        elif inline:
            return work
        else:
            run_in_thread(partial(run.context.run, self._in_thread, run, work))
        return None

    def resume(self) -> None:
        """Let the run that last reported go on. The consumer's time is not held against it."""
        if self._paused:
            (run, since), self._paused = self._paused, None
            if run in self._deadlines:
                self._deadlines[run] += time.monotonic() - since
                self._resume[run]()

    def patience(self) -> float | None:
        deadline = min(self._deadlines.values())
        return None if deadline == float("inf") else max(deadline - time.monotonic(), 0)

    def overdue(self) -> Event | None:
        """End a run whose time is up, if there is one."""
        if self.patience() != 0:
            return None
        run = min(self._deadlines, key=self._deadlines.__getitem__)
        run.timed_out = not run.done
        self._abandon(run)
        return run, FINISHED

    def accept(self, event: Event | None) -> Event | None:
        """The event, unless it is stale. `None` only wakes whoever waits."""
        if event is None:
            return None
        run, progress = event
        if run not in self._deadlines:
            return None
        if progress is not FINISHED:
            self._paused = run, time.monotonic()
        elif not isinstance(run.error, Exception | None):
            raise run.error  # sys.exit() in a tool ends the program, on any thread
        else:
            del self._deadlines[run]
        return event

    def stop(self) -> None:
        for run in list(self._deadlines):
            self._abandon(run)
        with suppress(RuntimeError):  # its event loop has closed
            self._post(None)

    def _abandon(self, run: ToolRun) -> None:
        self._deadlines.pop(run, None)
        run.wind_down()
        with suppress(RuntimeError):  # its event loop has closed
            if stop := self._cancel.get(run) or self._resume.get(run):
                stop()

    def _work(self, run: ToolRun, is_async: bool) -> Generator[Any, None, None]:
        """Calling an async function runs none of its code, so that one starts on the loop."""
        if not (is_async or run.may_start()):
            return self._finish(run, None)
        try:
            output = run.function()
            if reports_progress(output) or (run.is_generator and inspect.isgenerator(output)):
                output = yield from run_generator(output, run.is_generator)
            output = drained(output)  # here, since a cursor may belong to the tool's thread
        except Exception as error:
            return self._finish(run, None, error)
        if inspect.isawaitable(output) or isinstance(output, AsyncIterator):
            task = LoopTask(self._event_loop())
            self._cancel[run] = task.cancel
            work = partial(self._on_loop, run, output, has_started=not is_async)
            task.start(work, lambda _: _close_unstarted(output))
        else:
            self._finish(run, output)

    def _in_thread(self, run: ToolRun, work: Any) -> None:
        gate = SimpleQueue[None]()  # Ctrl-C could leave a semaphore's lock held
        self._resume[run] = partial(gate.put, None)
        try:
            for progress in work:
                if run in self._deadlines:
                    self._send(run, progress)
                    gate.get()
                if run not in self._deadlines:
                    work.close()
        except BaseException as error:
            self._finish(run, None, error)

    async def _on_loop(self, run: ToolRun, work: Any, has_started: bool) -> None:
        import asyncio

        if not (has_started or run.may_start()):
            return self._finish(run, None)
        try:
            output = None
            if not inspect.isasyncgen(work) or work.ag_code.co_name == "<genexpr>":
                output = await _values_of(await work if inspect.isawaitable(work) else work)
            else:
                gate, loop = asyncio.Semaphore(0), asyncio.get_running_loop()
                self._resume[run] = lambda: loop.call_soon_threadsafe(gate.release)
                try:
                    async for output in work:
                        if isinstance(output, Returned):
                            output = output.value
                            break
                        self._send(run, output)
                        await gate.acquire()
                finally:
                    await work.aclose()
            output = drained(output)
        except asyncio.CancelledError:
            if run not in self._deadlines:
                raise
            self._finish(run, None, RuntimeError("Something that the tool awaited was cancelled."))
        except BaseException as error:
            self._finish(run, None, error)
        else:
            self._finish(run, output)

    def _finish(self, run: ToolRun, output: Any, error: BaseException | None = None) -> None:
        if run in self._deadlines:
            run.output, run.error, run.done = output, error, True
            self._send(run, FINISHED)

    def _send(self, run: ToolRun, progress: Any) -> None:
        with suppress(RuntimeError):  # the caller's event loop has closed
            self._post((run, progress))


async def _values_of(output: Any) -> Any:
    if not isinstance(output, AsyncIterator):
        return output
    items = []
    async for item in output:
        items.append(item)
        if len(items) > MAX_ITEMS:
            break
    return capped(items)


def _close_unstarted(work: Any) -> None:
    """Python warns of a coroutine that was never awaited, unless it is closed."""
    if inspect.iscoroutine(work) and inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
        work.close()
