"""LiteLLM's own stream: for other providers, and for users of its callbacks or its cache."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from typing import Any

from stepframe._edges.models.events import is_progress, stalled
from stepframe._edges.models.via_litellm import loading
from stepframe._logic.failures import broken, model_error, redacted, secrets_in
from stepframe._values.errors import AuthError, ModelError
from stepframe._values.jsontext import Json, clone

_HIDDEN_FAILURES = (
    "MALFORMED_FUNCTION_CALL",
    "MISSING_THOUGHT_SIGNATURE",
    "OTHER",
    "ERROR",
    "error",
)


def stream(call: Json) -> Generator[Json, None, None]:
    reader, watchdog = _Reader(call), _Watchdog()
    try:
        with loading.quiet():
            reader.open(loading.litellm().completion(**clone(call)))
        while True:
            watchdog.arm(reader)
            with loading.quiet():
                chunk = next(reader.wrapper, None)
            watchdog.deadline = None
            if chunk is None or reader.timed_out:
                break
            yield reader.read(chunk)
        yield reader.end()
        return
    except Exception as error:
        failure = reader.failure(error)
    finally:
        watchdog.stopped.set()
        reader.close()
    raise failure


async def astream(call: Json) -> AsyncGenerator[Json, None]:
    import asyncio

    reader = _Reader(call)
    try:
        with loading.quiet():
            reader.open(await loading.litellm().acompletion(**clone(call)))
        while True:
            with loading.quiet():
                chunk = await asyncio.wait_for(anext(reader.wrapper, None), reader.patience())
            if chunk is None:
                break
            yield reader.read(chunk)
        yield reader.end()
        return
    except Exception as error:
        reader.timed_out = isinstance(error, asyncio.TimeoutError)
        failure = reader.failure(error)
    finally:
        if reader.wrapper is not None:
            await reader.wrapper.aclose()
    raise failure


class _Reader:
    """Undoes what the wrapper makes up: a finish reason for a cut stream, and usage."""

    def __init__(self, call: Json) -> None:
        self.call, self.timeout = call, call.get("timeout")
        self.wrapper: Any = None
        self.timed_out = False
        self._idle = self._since = 0.0
        self._finish: str | None = None
        self._usage: Json | None = None

    def open(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        wrapper.raise_on_model_repetition = lambda: None  # equal chunks can be valid output

    def patience(self) -> float | None:
        self._since = time.monotonic()
        return None if self.timeout is None else max(self.timeout - self._idle, 0)

    def read(self, given: Any) -> Json:
        chunk: Json = given.model_dump(exclude_none=True, warnings=False)
        self._idle = 0.0 if is_progress(chunk) else self._idle + time.monotonic() - self._since
        self._usage = chunk.pop("usage", None) or self._usage
        for choice in chunk.get("choices") or ():
            native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
            finish = choice.pop("finish_reason", None)
            finish = (
                "error"
                if native in _HIDDEN_FAILURES
                else native
                if native == "pause_turn"
                else finish
            )
            self._finish = finish or self._finish
            delta = choice.get("delta") or {}
            extra = delta.get("provider_specific_fields") or {}
            delta.update(
                (key, extra[key]) for key in ("refusal", "reasoning_details") if extra.get(key)
            )
            for call in delta.get("tool_calls") or ():  # the signature is in its own field too
                call["id"] = call.get("id", "").partition("__thought__")[0]
            for block in delta.get("thinking_blocks") or ():
                if block.get("signature") and not delta.get("reasoning_content"):
                    block["thinking"] = ""  # it repeats the text that has already streamed
        return chunk

    def end(self) -> Json:
        wrapper = self.wrapper
        if self.timed_out:
            raise stalled(self.timeout)
        told = (
            getattr(wrapper, "received_finish_reason", True) or wrapper.intermittent_finish_reason
        )
        counted = any(
            getattr(getattr(c, "usage", None), "prompt_tokens", 0) for c in wrapper.chunks
        )
        choices = [{"finish_reason": self._finish}] if told else []
        return {"choices": choices, "usage": self._usage if counted else None}

    def failure(self, error: Exception) -> ModelError:
        return stalled(self.timeout) if self.timed_out else as_model_error(error, self.call)

    def close(self) -> None:
        with suppress(Exception):
            self.wrapper.close()


class _Watchdog:
    """Closes a stream that only pings, which would defeat LiteLLM's own timeout for ever."""

    def __init__(self) -> None:
        self.deadline: float | None = None
        self.stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def arm(self, reader: _Reader) -> None:
        if (patience := reader.patience()) is not None:
            self.deadline = time.monotonic() + patience
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, args=[reader], daemon=True)
                self._thread.start()

    def _watch(self, reader: _Reader) -> None:
        while not self.stopped.wait(min((reader.timeout or 1) / 4, 1)):
            if (deadline := self.deadline) and time.monotonic() > deadline:
                reader.timed_out = True
                return reader.close()


def as_model_error(error: Exception, call: Json) -> ModelError:
    litellm = loading.litellm()
    error = getattr(error, "original_exception", None) or error
    text = re.sub(
        r"^((litellm\.)?\w+(Error|Timeout): ?|\w+Exception - )+",
        "",
        str(getattr(error, "message", error)),
    )
    text = text.partition("\nTraceback")[0]
    if isinstance(error, ModelError):
        failure = error
    elif isinstance(error, litellm.UnsupportedParamsError):
        cause = re.split(r"\.? ?To drop", text)[0]
        failure = ModelError(
            f"{cause}. Remove it, or pass drop_params=True.", status=400, sent=False
        )
    elif re.search(r"missing.{0,30}(key|credentials)|api_key.{0,30}must be set", text, re.I):
        failure = AuthError(f"No API key for {call['model']}. Pass api_key=. {text}", sent=False)
    elif isinstance(error, litellm.APIConnectionError | litellm.Timeout) or not hasattr(
        error, "status_code"
    ):
        failure = broken(text)
    else:
        response = getattr(error, "response", None)
        headers = getattr(error, "litellm_response_headers", None) or getattr(
            response, "headers", None
        )
        body = re.search(r"\{.*\}", text, re.S)
        text = (
            f"context window: {text}"
            if isinstance(error, litellm.ContextWindowExceededError)
            else text
        )
        failure = model_error(
            body[0] if body and '"message"' in body[0] else text, error.status_code, headers
        )
    from_elsewhere = {**os.environ, "api_key": litellm.api_key}
    return redacted(failure, secrets_in(call) + secrets_in(from_elsewhere))
