"""LiteLLM's exceptions as ours."""

from __future__ import annotations

import ast
import os
import re

from stepframe._models.errors import model_error, transient
from stepframe._models.litellm import loading
from stepframe._models.secrets import redact_error, secrets_in
from stepframe._types.errors import AuthError, ModelError
from stepframe._types.json import Json

_PREFIXES = re.compile(r"^((litellm\.)?\w+(Error|Timeout): ?|\w+Exception - )+")
_NO_KEY = re.compile(r"missing.{0,30}(key|credentials)|api_key.{0,30}must be set", re.IGNORECASE)


def as_model_error(error: Exception, call: Json) -> ModelError:
    failure = _read(getattr(error, "original_exception", None) or error, call["model"])
    return redact_error(failure, secrets_of(call))


def secrets_of(call: Json) -> list[str]:
    """The keys in the call, and those that LiteLLM may have found by itself."""
    return secrets_in(call) + secrets_in(os.environ) + secrets_in(dict(vars(loading.litellm())))


def _read(error: Exception, model: str) -> ModelError:
    litellm = loading.litellm()
    if isinstance(error, ModelError):
        return error
    text = _PREFIXES.sub("", str(getattr(error, "message", error))).partition("\nTraceback")[0]
    if isinstance(error, litellm.UnsupportedParamsError):
        cause = re.split(r"\.? ?To drop", text)[0]
        return ModelError(f"{cause}. Remove it, or pass drop_params=True.", status=400, sent=False)
    if _NO_KEY.search(text):
        return AuthError(f"No API key for {model}. Pass api_key=. {text}", sent=False)
    status = getattr(error, "status_code", None)
    if status is None or isinstance(error, litellm.APIConnectionError | litellm.Timeout):
        return transient(text)
    headers = getattr(getattr(error, "response", None), "headers", None)
    if quoted := re.search(r"b'\{.*\}'", text):  # Anthropic's body, as the repr of its bytes
        text = ast.literal_eval(quoted[0]).decode(errors="replace")
    body = re.search(r"\{.*\}", text, re.S)
    return model_error(
        body[0] if body and '"message"' in body[0] else text,
        status,
        getattr(error, "litellm_response_headers", None) or headers,
        overflow=isinstance(error, litellm.ContextWindowExceededError),
    )
