"""LiteLLM's own stream wrapper: for other providers, and for users of its callbacks or cache."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from typing import Any

from stepframe._models.idle import IdleClock
from stepframe._models.litellm import loading
from stepframe._models.litellm.errors import as_model_error, secrets_of
from stepframe._models.litellm.request import own_copy
from stepframe._models.providers.chat import ChatParser, StreamParser
from stepframe._models.providers.registry import ROUTES
from stepframe._models.providers.responses import ResponsesParser
from stepframe._models.secrets import redact_json
from stepframe._types.errors import ModelError
from stepframe._types.json import Json, copied

_HIDDEN_REASONS = {
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "MISSING_THOUGHT_SIGNATURE"), "error"),
    **dict.fromkeys(("OTHER", "ERROR", "error"), "error"),
    "pause_turn": "pause_turn",
}


def stream(call: Json, provider: str) -> Generator[Json, None, None]:
    reader, watchdog = _Reader(call, provider), _Watchdog()
    try:
        with loading.quiet():
            reader.open(loading.litellm().completion(**own_copy(call)))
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


async def astream(call: Json, provider: str) -> AsyncGenerator[Json, None]:
    import asyncio

    reader = _Reader(call, provider)
    try:
        with loading.quiet():
            reader.open(await loading.litellm().acompletion(**own_copy(call)))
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
    """Undoes what the wrapper makes up: a finish reason for a cut stream, and usage.

    It drops refusals and more from OpenAI's two formats, so those are overheard on their way in.
    """

    def __init__(self, call: Json, provider: str) -> None:
        self.call, self.is_known = call, provider in ROUTES
        self.clock = IdleClock(call.get("timeout"))
        self.wrapper: Any = None
        self.response: Any = None  # of the Responses route, which the wrapper leaves open
        self.ended = self.timed_out = False
        self.overheard: list[Json] = []
        self._parser: StreamParser | None = None
        self._finish: str | None = None
        self._usage: Json | None = None

    def open(self, wrapper: Any) -> None:
        self.wrapper, source = wrapper, wrapper.completion_stream
        wrapper.raise_on_model_repetition = lambda: None  # equal chunks can be valid output
        bridged: Any = getattr(source, "streaming_response", None)
        if hasattr(bridged, "_read_chunk"):
            self.response = bridged.response
            self._overhear(bridged, "_read_chunk", ResponsesParser, _event_in)
        elif self.is_known and hasattr(source, "chunk_parser"):
            self._overhear(source, "chunk_parser", ChatParser, copied)
        elif self.is_known and type(source).__module__.startswith("openai"):
            self._overhear(
                wrapper, "chunk_creator", ChatParser, lambda c: c.to_dict(warnings=False)
            )

    def _overhear(
        self, owner: Any, method: str, parser: type[StreamParser], as_event: Callable[[Any], Json]
    ) -> None:
        parse = getattr(owner, method)

        def listen(chunk: Any) -> Any:
            event = as_event(chunk)
            if self._parser is None and (parser is ResponsesParser or "choices" in event):
                self._parser = parser()
            if self._parser:
                for ours in self._parser.translate(event):
                    if ours.get("error"):
                        ours["error"] = redact_json(ours["error"], secrets_of(self.call))
                    self.overheard.append(ours)
            return parse(chunk)

        setattr(owner, method, listen)

    def read(self, given: Any) -> list[Json]:
        """The chunks for one of the wrapper's, or for the `None` at its end."""
        if self.timed_out:
            raise self.clock.error()
        self.ended = given is None
        chunks, self.overheard = self.overheard, []
        if self._parser is None:
            chunks = [self._last() if self.ended else self._corrected(given)]
        self.clock.stop(chunks)
        return chunks

    def _corrected(self, given: Any) -> Json:
        chunk: Json = given.model_dump(exclude_none=True, warnings=False)
        self._usage = chunk.pop("usage", None) or self._usage
        for choice in chunk.get("choices") or ():
            native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason", "")
            finish = _HIDDEN_REASONS.get(native, choice.pop("finish_reason", None))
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
        told = getattr(wrapper, "received_finish_reason", True)
        told = told or wrapper.intermittent_finish_reason or self.call.get("mock_response")
        counts = (getattr(chunk, "usage", None) for chunk in wrapper.chunks)
        counted = any(getattr(usage, "prompt_tokens", 0) for usage in counts)
        choices = [{"finish_reason": self._finish}] if told else []
        return {"choices": choices, "usage": self._usage if counted else None}

    def failure(self, error: Exception) -> ModelError:
        return self.clock.error() if self.timed_out else as_model_error(error, self.call)

    def close(self) -> None:
        for part in (self.wrapper, self.response):
            with suppress(Exception):
                part.close()


def _event_in(data: str) -> Json:
    return json.loads(data) if data.lstrip().startswith("{") else {}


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
