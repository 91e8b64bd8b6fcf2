"""The clock that ends a stream which has stopped making progress."""

from __future__ import annotations

import time

from stepframe._models.errors import transient
from stepframe._types.errors import ModelError
from stepframe._types.json import Json


class IdleClock:
    """Counts only the time spent waiting for the server, so a slow consumer is not a stall."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self._idle, self._since = 0.0, time.monotonic()

    def start(self) -> float | None:
        """Begin a wait, and return how long it may last."""
        self._since = time.monotonic()
        return None if self.timeout is None else max(self.timeout - self._idle, 0)

    def stop(self, chunks: list[Json]) -> None:
        """End a wait that brought these chunks. Raises if the stream has stalled."""
        if any(map(_is_progress, chunks)):
            self._idle = 0.0
            return
        self._idle += time.monotonic() - self._since
        if self.timeout is not None and self._idle > self.timeout:
            raise self.error()

    def error(self) -> ModelError:
        return transient(
            f"The model made no progress for {self.timeout:g} s. Raise timeout if it needs longer."
        )


def _is_progress(chunk: Json) -> bool:
    """Pings, and the empty chunks that gateways send in their place, are not progress."""
    for choice in chunk.get("choices") or ():
        if type(choice) is not dict or type(delta := choice.get("delta") or {}) is not dict:
            return True  # `Reply` reports it
        if delta.get("content") or choice.get("finish_reason"):
            return True
        if any(value for key, value in delta.items() if key != "role"):
            return True
    return "unseen" in chunk
