"""LiteLLM's own stream wrapper: for other providers, and for users of its callbacks or cache."""

from __future__ import annotations

import threading
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from typing import Any

from stepframe._models.http import Post
from stepframe._models.idle import IdleClock
from stepframe._models.litellm import loading
from stepframe._models.litellm.clients import acompletion, arguments_for
from stepframe._models.litellm.errors import as_model_error, secrets_of
from stepframe._models.litellm.request import Call
from stepframe._models.providers.chat import FINISH_REASONS, ChatParser
from stepframe._models.providers.registry import route_of
from stepframe._models.secrets import redact_json
from stepframe._types.errors import ModelError
from stepframe._types.json import Json


def stream(call: Call) -> Generator[Json, None, None]:
    loading.load_tokenizers()
    reader, watchdog = _Reader(call), _Watchdog()
    try:
        with loading.quiet():
            reader.open(loading.litellm().completion(**arguments_for(call, reader.tap, False)))
        while not reader.ended:
            watchdog.arm(reader)
            with loading.quiet():
                chunk = next(reader.wrapper, None)
            watchdog.deadline = None
            yield from reader.read(chunk)
        return
    except Exception as error:
        failure = reader.failure(error)
    finally:
        watchdog.stopped.set()
        reader.close()
    yield from reader.overheard
    raise failure


async def astream(call: Call) -> AsyncGenerator[Json, None]:
    import asyncio

    if not loading.load_tokenizers.cache_info().currsize:
        await asyncio.to_thread(loading.load_tokenizers)
    reader = _Reader(call)
    try:
        with loading.quiet():
            arguments = arguments_for(call, reader.tap, True)
            reader.open(await acompletion(arguments))
        while not reader.ended:
            with loading.quiet():
                given = await asyncio.wait_for(anext(reader.wrapper, None), reader.clock.start())
            for chunk in reader.read(given):
                yield chunk
        return
    except Exception as error:
        reader.timed_out = isinstance(error, asyncio.TimeoutError)
        failure = reader.failure(error)
    finally:
        for part in filter(None, (reader.wrapper, reader.response)):
            await part.aclose()
    for chunk in reader.overheard:
        yield chunk
    raise failure


class _Reader:
    """Reads the provider's own events on their way into the wrapper, where we know their format.

    Otherwise it undoes what the wrapper makes up: a finish reason for a cut stream, and usage.
    """

    def __init__(self, call: Call) -> None:
        self.call, self.is_known = call.arguments, route_of(call.profile) is not None
        self.clock = IdleClock(self.call.get("timeout"))
        self.wrapper: Any = None
        self.response: Any = None  # of the Responses route, which the wrapper leaves open
        self.ended = self.timed_out = False
        self.overheard: list[Json] = []
        self._is_overheard = False
        self._fault: ModelError | None = None  # what we found wrong with those events
        self._finish: str | None = None  # as LiteLLM gives it
        self._own_finish: str | None = None
        self._usage: Json | None = None

    def open(self, wrapper: Any) -> None:
        self.wrapper, source = wrapper, wrapper.completion_stream
        wrapper.raise_on_model_repetition = lambda: None  # equal chunks can be valid output
        self.response = getattr(getattr(source, "streaming_response", None), "response", None)
        if type(source).__module__.startswith("openai"):
            self._overhear_sdk(wrapper)

    def tap(self, post: Post, received: bytes) -> None:
        if post.parser.done:
            return
        trusted = self.is_known or bool(post.api.name)
        try:
            self._overhear(post.read(received), trusted)
        except ModelError as error:
            if trusted:
                self._fault = post.failure(error, False)
                raise

    def _overhear_sdk(self, wrapper: Any) -> None:
        parse, parser = wrapper.chunk_creator, ChatParser()

        def listen(chunk: Any) -> Any:
            chunks = parser.translate(chunk.to_dict(warnings=False))
            for failed in (ours for ours in chunks if ours.get("error")):
                failed["error"] = redact_json(failed["error"], secrets_of(self.call))
            self._overhear(chunks, self.is_known)
            return parse(chunk)

        wrapper.chunk_creator = listen

    def _overhear(self, chunks: list[Json], trusted: bool) -> None:
        """An unknown provider's chunks may need LiteLLM's fixes, so only their finish is kept."""
        if trusted:
            self._is_overheard = True
            self.overheard += chunks
        for choice in (choice for chunk in chunks for choice in chunk.get("choices") or ()):
            self._own_finish = self._own_finish or choice.get("finish_reason")

    def read(self, given: Any) -> list[Json]:
        """The chunks for one of the wrapper's, or for the `None` at its end."""
        if self.timed_out:
            raise self.clock.error()
        self.ended = given is None
        chunks, self.overheard = self.overheard, []
        if not self._is_overheard:
            chunks = [self._last() if self.ended else self._corrected(given)]
        self.clock.stop(chunks)
        return chunks

    def _corrected(self, given: Any) -> Json:
        chunk: Json = given.model_dump(exclude_none=True, warnings=False)
        self._usage = chunk.pop("usage", None) or self._usage
        for choice in chunk.get("choices") or ():
            native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
            finish = choice.pop("finish_reason", None)
            # LiteLLM says "stop" for any reason that it does not know, and "length" for a pause.
            if native and (finish in ("stop", "tool_calls") or native.lower() in FINISH_REASONS):
                finish = native
            self._finish = finish or self._finish
            delta = choice.get("delta") or {}
            extra = delta.get("provider_specific_fields") or {}
            delta.update((k, extra[k]) for k in ("refusal", "reasoning_details") if extra.get(k))
            if signatures := extra.get("thought_signatures"):
                delta["provider_data"] = {"thought_signatures": signatures}
            for call in delta.get("tool_calls") or ():  # the signature is in its own field too
                call["id"] = call.get("id", "").partition("__thought__")[0]
            for block in delta.get("thinking_blocks") or ():
                if block.get("signature") and not delta.get("reasoning_content"):
                    block["thinking"] = ""  # it repeats the text that has already streamed
        return chunk

    def _last(self) -> Json:
        wrapper = self.wrapper
        mocked = "mock_response" in self.call or "mock_tool_calls" in self.call
        told = mocked or getattr(wrapper, "received_finish_reason", True)
        told = told or wrapper.intermittent_finish_reason
        counts = (getattr(chunk, "usage", None) for chunk in wrapper.chunks)
        counted = any(getattr(usage, "prompt_tokens", 0) for usage in counts)
        choices = [{"finish_reason": self._own_finish or self._finish}] if told else []
        return {"choices": choices, "usage": self._usage if counted else None}

    def failure(self, error: Exception) -> ModelError:
        if self.timed_out:
            return self.clock.error()
        return self._fault or as_model_error(error, self.call)

    def close(self) -> None:
        for part in (self.wrapper, self.response):
            with suppress(Exception):
                part.close()


class _Watchdog:
    """Closes a stream that only pings, which would defeat LiteLLM's own timeout for ever."""

    def __init__(self) -> None:
        self.deadline: float | None = None
        self.stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def arm(self, reader: _Reader) -> None:
        if (patience := reader.clock.start()) is not None:
            self.deadline = time.monotonic() + patience
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, args=[reader], daemon=True)
                self._thread.start()

    def _watch(self, reader: _Reader) -> None:
        while not self.stopped.wait(min((reader.clock.timeout or 1) / 4, 1)):
            if (deadline := self.deadline) and time.monotonic() > deadline:
                reader.timed_out = True
                return reader.close()
