"""Every exception that Stepframe raises or catches by name."""

from __future__ import annotations

from typing import Any


class StepframeError(Exception):
    """Base of Stepframe's errors. After any of them, `chat()` can carry on."""

    results: Any = None
    """When a batch raised it: the DataFrame of the rows that had finished."""


class ModelError(StepframeError):
    """A model request failed. `status` is the HTTP status and `message` the provider's words."""

    def __init__(
        self,
        text: str,
        *,
        status: int | None = None,
        message: str | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
        sent: bool = True,
    ) -> None:
        super().__init__(text)
        self.status = status
        self.message = text if message is None else message
        self.retry_after = retry_after
        passing = status in (408, 409, 429) or (status or 0) >= 500 or type(self) is RateLimitError
        self.retryable = passing if retryable is None else retryable
        self.sent = sent


class AuthError(ModelError):
    """The API key is missing, wrong, or not allowed to use this model."""


class RateLimitError(ModelError):
    """The provider's rate limit or quota outlasted the retries."""


class ContextOverflow(ModelError):
    """The conversation no longer fits the model. See `stepframe.context`."""


class StreamInterrupted(ModelError):
    """A reply broke off. What arrived is kept as a `partial` row; `chat()` asks again."""


class LimitExceeded(StepframeError):
    """`max_steps` or `max_usd` was reached. `chat()` carries on once there is room."""

    def __init__(self, text: str, *, limit: str = "max_steps") -> None:
        super().__init__(text)
        self.limit = limit


class OutputError(StepframeError):
    """The answer was cut off, refused, or stayed invalid. `text` is what the model wrote.

    `reason` is `"length"`, `"refusal"` or `"invalid"`.
    """

    def __init__(self, problem: str, *, text: str = "", reason: str = "invalid") -> None:
        super().__init__(problem)
        self.text, self.reason = text, reason


class SchemaError(StepframeError, ValueError):
    """A tool definition or an output schema has a mistake."""


class HistoryError(StepframeError, ValueError):
    """A history cannot be read or written, is busy or stale, or has no such open call."""


class UnknownPrice(ValueError):
    """A cost cap was set for a model whose price is not known."""


class CancelToolCall(Exception):
    """Raise in `before_call` to skip a call. The model is told why, and the loop goes on."""


class PauseToolCall(Exception):
    """Raise in `before_call` to end the turn `paused` until `approve` or `reject`."""
