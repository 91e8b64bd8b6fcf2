"""One reading of every provider's errors."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepframe._types.errors import AuthError, ContextOverflow, ModelError, RateLimitError

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input)( is)? too (long|large)"
    r"|too many (input )?tokens|input token count.{0,40}(exceeds|only supports)"
    r"|maximum (prompt|model) length|reduce the length of",
    re.IGNORECASE,
)
_THROTTLED = re.compile(r"too many (tokens|requests).{0,12}(wait|per )|rate.?limit|throttl", re.I)
# Codes that blame the request, for errors inside a stream: another try, or model, will not help.
_BLAMES_REQUEST = re.compile(r"^invalid_|image|policy|content_filter|data_residency|^safety")
_WAIT = re.compile(
    r"(?:try again|retry) (?:in|after) ((?:[\d.]{1,12} ?[hms][a-z]{0,11} ?){1,3})", re.I
)
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_BAD_KEY = re.compile(
    r"api[ _-]?key.{0,20}(not valid|invalid|expired)|(incorrect|invalid) api", re.I
)
_BAD_PARAMETER = re.compile(
    r"(unsupported|unknown|unrecognized) (parameter|value|request argument)|not support param", re.I
)
_STATUS_OF = {  # for errors inside a stream, which come with no HTTP status
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "request_too_large": 413,
    "billing_error": 402,
    "not_found_error": 404,
    "authentication_error": 401,
    "permission_error": 403,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


def model_error(
    body: Any,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    overflow: bool = False,
) -> ModelError:
    """The error for an HTTP error's body, or for an error event (which has no status)."""
    whole = body if isinstance(body, str) else json.dumps(body, default=str)
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    error = body[0] if isinstance(body, list) and body else body
    error = error.get("error") or error if isinstance(error, dict) else error
    fields = error if isinstance(error, dict) else {"message": error}
    message = str(fields.get("message") or fields.get("detail") or whole)
    said = f"{message}: {raw}" if (raw := _upstream_error(fields)) else message
    status = status or _status_in(fields, said)

    kind, advice, retryable = ModelError, "Call chat() to try again.", None if status else True
    if status == 424:  # Bedrock's, for a model that failed in mid-stream
        retryable = True
    if status == 429 or (status == 400 and "please wait" in said and _THROTTLED.search(said)):
        kind, advice = RateLimitError, "Wait and call chat() again, or set fallback_models."
        retryable = "insufficient_quota" not in whole
    elif status in (401, 403) or (status == 400 and _BAD_KEY.search(said)):
        kind, advice = AuthError, "Check api_key, or the provider's key in the environment."
    elif overflow or _OVERFLOW.search(whole) or status == 413:
        kind, retryable = ContextOverflow, False
        advice = (
            "Shorten agent.messages, or set before_step to stepframe.context.keep_last(tokens=...) "
            "or summarize_older(tokens=...). On Ollama, num_ctx sets how much fits."
        )
    elif _BAD_PARAMETER.search(said):
        advice = (
            "Remove the parameter, or pass drop_params=True so that LiteLLM leaves out the "
            "parameters that it knows this model refuses."
        )
    elif status == 404:
        advice = "Check the model's name and api_base."
    elif status and status < 500 and status not in (408, 409, 424):
        advice = "Correct what the provider refused, then call chat() to carry on."
    label = f"HTTP {status}" if status else "The provider reported an error"
    return kind(
        f"{label}: {said} ({advice})",
        status=status,
        message=message,
        retryable=retryable,
        retry_after=_wait_hint({k.lower(): v for k, v in (headers or {}).items()}, whole),
    )


def _upstream_error(fields: Mapping[str, Any]) -> str:
    """OpenRouter's own message is only "Provider returned error"."""
    metadata = fields.get("metadata")
    return str(metadata.get("raw") or "") if isinstance(metadata, dict) else ""


def _status_in(fields: Mapping[str, Any], said: str) -> int | None:
    codes = [fields.get(name) for name in ("status_code", "code", "type")]
    known = (code if isinstance(code, int) else _STATUS_OF.get(str(code)) for code in codes)
    if status := next((code for code in known if code and 400 <= code < 600), None):
        return status
    if any(isinstance(code, str) and _BLAMES_REQUEST.search(code) for code in codes):
        return 400
    return 429 if _THROTTLED.search(said) else None


def unknown_finish(reason: str) -> ModelError:
    problem = (
        f"The reply ended with the finish reason {reason!r:.80}, which is not known to be good."
    )
    advice = f"If it marks a whole reply, pass finish_reasons={{{reason!r:.80}: 'stop'}}."
    return ModelError(f"{problem} {advice}", message=problem, retryable=False)


def transient(problem: str) -> ModelError:
    """A failure of the connection or of the stream, which another try may not meet."""
    return ModelError(f"{problem} (Call chat() to try again.)", message=problem, retryable=True)


def _wait_hint(headers: Mapping[str, str], body: str) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * scale
    if "retry-after" in headers:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    if delay := re.search(r'retryDelay\\?":\s*\\?"(\d+(?:\.\d+)?)s', body):  # Gemini's
        return float(delay[1])
    if words := _WAIT.search(body):  # such as "try again in 1m11.054s"
        parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|mil|[hms])", words[1].lower())
        return sum(float(number) * _SECONDS[unit] for number, unit in parts) or None
    return None
