"""LiteLLM parameters: which are refused, and which may follow a request to another provider."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from stepframe._models.secrets import SECRET_NAME, redact_json, secrets_in

# They say how to answer, and hold no secret: a fallback inherits them, and a saved turn keeps them.
PORTABLE = {
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed", "timeout"),
    *("presence_penalty", "frequency_penalty", "reasoning_effort", "drop_params"),
}
SAVED = PORTABLE | {
    *("thinking", "top_k", "verbosity", "parallel_tool_calls", "service_tier", "finish_reasons")
}
_MEANINGS = ("stop", "length", "refusal", "error")
# They say where a request goes and how it travels, and not what the reply will be.
_TRANSPORT = re.compile(
    r"api_base|api_version|organization|(aws|vertex|azure|ssl)_.*|.*_(url|endpoint)|.*timeout"
    r"|client(_id)?|tenant_id|shared_session|logger_fn|.*callbacks?"
)

_INSTEAD = {
    "stream": "chat() streams and run() does not",
    "messages": "assign agent.messages",
    "n": "a turn has one answer; see run_batch",
    "response_format": "use chat(json_mode=...)",
    "num_retries": "use retries=",
    "max_retries": "use retries=",
    "fallbacks": "use fallback_models=",
    "functions": "use tools=",
    "provider_tools": "use tools=",
    "system": "use system_message=",
    "instructions": "use system_message=",
    "system_prompt": "use system_message=",
    "max_turns": "use max_steps=",
    "max_iterations": "use max_steps=",
    "max_cost": "use max_usd=",
    "max_budget": "use max_usd=",
    "output_type": "use chat(json_mode=...)",
}
_SETUP = (
    *("system_message", "model", "tools", "before_call", "after_call", "before_step"),
    *("after_step", "parallel_tools", "max_steps", "max_usd", "prices", "retries", "repairs"),
    *("timeout", "fallback_models", "citations", "prompt_caching", "max_result_chars", "db"),
    *("session", "options"),
)
_CHAT = ("json_mode", "tool_choice", "stop_words", "execute_tools")
_LITELLM_LOOKALIKES = {
    *("timeout", "parallel_tool_calls", "session_id", "model_id", "models", "model_info"),
    *("prompt_cache_key", "enable_prompt_caching", "supports_system_message"),
}


class Options(dict[str, Any]):
    """They print without their keys, since a traceback may show any variable."""

    def __repr__(self) -> str:
        return repr(redact_json(self, secrets_in(self)))


def checked_options(*layers: Any) -> Options:
    merged = Options()
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise TypeError(f"options must be a dict, not {type(layer).__name__}.")
        merged.update(layer or {})
    for name in merged:
        if problem := _problem(name):
            raise TypeError(f"{name!r} is not an option: {problem}.")
    reasons = merged.get("finish_reasons") or {}
    if not isinstance(reasons, Mapping) or not all(
        isinstance(word, str) and meaning in _MEANINGS for word, meaning in reasons.items()
    ):
        raise TypeError(
            f"finish_reasons must map each of the server's words to one of {', '.join(_MEANINGS)}, "
            'as in {"finished": "stop"}.'
        )
    if "messages" in (merged.get("extra_body") or ()):
        raise TypeError("extra_body would replace the conversation. Assign agent.messages instead.")
    return merged


@lru_cache(maxsize=512)
def shapes_reply(name: str) -> bool:
    """Whether this option or header may change a reply, which a key or an address does not."""
    return not (_TRANSPORT.fullmatch(name) or SECRET_NAME.search(name))


@lru_cache(maxsize=512)
def _problem(name: str) -> str | None:
    if name in _INSTEAD or name in SAVED or name in _LITELLM_LOOKALIKES:
        return _INSTEAD.get(name)
    from difflib import get_close_matches

    for close in get_close_matches(name, _SETUP + _CHAT, n=1, cutoff=0.8):
        return f"use {'setup' if close in _SETUP else 'chat'}({close}=...)"
    return None
