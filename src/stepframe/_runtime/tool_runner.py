"""Running tools: on the caller's thread, on threads of their own, or on an event loop.

A generator tool waits at each `yield` until the consumer asks for more, wherever it runs.
"""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from stepframe._content.iterators import MAX_ITEMS, capped, drained, reports_progress, run_generator
from stepframe._loop.effects import FINISHED, ToolRun
from stepframe._runtime.threads import run_in_thread

Event = tuple[ToolRun, Any]


class Returned(Exception):
    """How an async generator of ours returns a value, which the language has no syntax for."""


class ToolRunner:
    """The jobs of one group of calls. `post` must be safe to call from any thread."""

    def __init__(self, post: Callable[[Event], Any], event_loop: Callable[[], Any]) -> None:
        self._post, self._event_loop = post, event_loop
        self._deadlines: dict[ToolRun, float] = {}  # of the jobs that are still wanted
        self._resume: dict[ToolRun, Callable[[], Any]] = {}
        self._cancel: dict[ToolRun, Callable[[], Any]] = {}
        self._paused: tuple[ToolRun, float] | None = None

    def start(self, job: ToolRun, inline: bool = False) -> Iterator[Any] | None:
        """Start a job. If it is `inline`, the caller runs it by iterating over its progress."""
        self._deadlines[job] = time.monotonic() + (job.timeout or float("inf"))
        work = self._work(job)
        if inspect.iscoroutinefunction(job.function) or inspect.isasyncgenfunction(job.function):
            job.context.run(next, work, None)
        elif inline:
            return work
        else:
            run_in_thread(partial(job.context.run, self._in_thread, job, work))
        return None

    def resume(self) -> None:
        """Let the job that last reported go on. The consumer's time is not held against it."""
        if self._paused:
            (job, since), self._paused = self._paused, None
            if job in self._deadlines:
                self._deadlines[job] += time.monotonic() - since
                self._resume[job]()

    def patience(self) -> float | None:
        deadline = min(self._deadlines.values())
        return None if deadline == float("inf") else max(deadline - time.monotonic(), 0)

    def accept(self, event: Event | None) -> Event | None:
        """The event, unless it is stale. `None` comes in when `patience` has run out."""
        if event is None:
            job = min(self._deadlines, key=self._deadlines.__getitem__)
            job.timed_out = not job.done
            self._abandon(job)
            return job, FINISHED
        job, progress = event
        if job not in self._deadlines:
            return None
        if progress is not FINISHED:
            self._paused = job, time.monotonic()
        elif not isinstance(job.error, Exception | None):
            raise job.error  # sys.exit() in a tool ends the program, on any thread
        else:
            del self._deadlines[job]
        return event

    def stop(self) -> None:
        for job in list(self._deadlines):
            self._abandon(job)

    def _abandon(self, job: ToolRun) -> None:
        del self._deadlines[job]
        with suppress(RuntimeError):  # its event loop has closed
            if stop := self._cancel.get(job) or self._resume.get(job):
                stop()

    def _work(self, job: ToolRun) -> Iterator[Any]:
        try:
            output = job.function(**job.arguments)
            if reports_progress(output) or (job.is_generator and inspect.isgenerator(output)):
                output = yield from run_generator(output, job.is_generator)
            output = drained(output)  # here, since a cursor may belong to the tool's thread
        except Exception as error:
            return self._finish(job, None, error)
        if inspect.isawaitable(output) or isinstance(output, AsyncIterator):
            import asyncio

            task = asyncio.run_coroutine_threadsafe(self._on_loop(job, output), self._event_loop())
            self._cancel[job] = task.cancel
            if inspect.iscoroutine(output):  # no "never awaited" warning if it is cancelled first
                task.add_done_callback(lambda _: _close_unstarted(output))
        else:
            self._finish(job, output)

    def _in_thread(self, job: ToolRun, work: Any) -> None:
        gate = threading.Semaphore(0)
        self._resume[job] = gate.release
        try:
            for progress in work:
                if job in self._deadlines:
                    self._send(job, progress)
                    gate.acquire()
                if job not in self._deadlines:
                    work.close()
        except BaseException as error:
            self._finish(job, None, error)

    async def _on_loop(self, job: ToolRun, work: Any) -> None:
        import asyncio

        try:
            output = None
            if not inspect.isasyncgen(work) or work.ag_code.co_name == "<genexpr>":
                output = await _values_of(await work if inspect.isawaitable(work) else work)
            else:
                gate, loop = asyncio.Semaphore(0), asyncio.get_running_loop()
                self._resume[job] = lambda: loop.call_soon_threadsafe(gate.release)
                try:
                    async for output in work:
                        self._send(job, output)
                        await gate.acquire()
                finally:
                    await work.aclose()
            output = drained(output)
        except Returned as returned:
            self._finish(job, returned.args[0])
        except asyncio.CancelledError:
            if job not in self._deadlines:
                raise
            self._finish(job, None, RuntimeError("Something that the tool awaited was cancelled."))
        except BaseException as error:
            self._finish(job, None, error)
        else:
            self._finish(job, output)

    def _finish(self, job: ToolRun, output: Any, error: BaseException | None = None) -> None:
        if job in self._deadlines:
            job.output, job.error, job.done = output, error, True
            self._send(job, FINISHED)

    def _send(self, job: ToolRun, progress: Any) -> None:
        with suppress(RuntimeError):  # the caller's event loop has closed
            self._post((job, progress))


async def _values_of(output: Any) -> Any:
    if not isinstance(output, AsyncIterator):
        return output
    items = []
    async for item in output:
        items.append(item)
        if len(items) > MAX_ITEMS:
            break
    return capped(items)


def _close_unstarted(coroutine: Any) -> None:
    if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
        with suppress(ValueError):  # it began after all, and is being cancelled
            coroutine.close()
