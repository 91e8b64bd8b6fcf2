"""A model that talks straight to a Chat Completions server."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from functools import lru_cache

from stepframe._models import http
from stepframe._models.blocks import without_blocks
from stepframe._models.litellm.prices import table_entry
from stepframe._models.model import Profile, profile_for
from stepframe._models.pricing import RATE_OPTIONS, with_own_rates
from stepframe._models.providers.anthropic import RelayedClaude
from stepframe._models.providers.base import Api
from stepframe._types.json import Json, encode

_NOT_FOR_THE_SERVER = {
    *("api_key", "api_base", "base_url", "api_version", "custom_llm_provider", "organization"),
    *("drop_params", "additional_drop_params", "allowed_openai_params", "ssl_verify", "caching"),
    *("base_model", "finish_reasons", *RATE_OPTIONS),
}


class OpenAICompatible:
    """A model on vLLM, llama.cpp, a gateway or any other Chat Completions server.

    `api_base` usually ends in `/v1`. It never imports LiteLLM and reads no key from the
    environment. It sends its own `api_key` or, if it has none, the agent's. The agent's other
    options go into the request body as they are.
    """

    def __init__(self, name: str, api_base: str, api_key: str | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError("The model's name must be a string.")
        if not isinstance(api_base, str) or not api_base.startswith(("http://", "https://")):
            raise ValueError('api_base must be a URL, such as "http://127.0.0.1:8000/v1".')
        self.name = name
        base, mark, query = api_base.partition("?")
        self._url = (
            f"{base.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"
        )
        self._key = api_key

    def __repr__(self) -> str:
        return f"OpenAICompatible({self.name!r})"

    def profile(self, options: Json) -> Profile:
        """What the model accepts, as far as its name tells."""
        profile = _profile(self.name, options.get("base_model") or "")
        entry = with_own_rates(profile.entry, options)
        return profile if entry is profile.entry else replace(profile, entry=entry)

    def stream(self, request: Json) -> Iterator[Json]:
        """Yield the chunks of one reply."""
        return http.stream(self._post(request))

    def astream(self, request: Json) -> AsyncIterator[Json]:
        """Yield the chunks of one reply, without blocking."""
        return http.astream(self._post(request))

    def _post(self, request: Json) -> http.Post:
        body = {"model": self.name, "stream": True, "stream_options": {"include_usage": True}}
        given = {k: v for k, v in request.items() if k not in _NOT_FOR_THE_SERVER and v is not None}
        key = self._key or request.get("api_key")
        headers = {"authorization": f"Bearer {key.strip()}"} if key else {}
        headers |= {**given.pop("headers", {}), **given.pop("extra_headers", {})}
        timeout, extra = given.pop("timeout", None), given.pop("extra_body", {})
        if theirs := given.pop("provider_tools", None):
            extra = extra | {"tools": [*(extra.get("tools") or ()), *theirs]}
        if extra.get("tools") and "tools" in given:
            extra = extra | {"tools": [*given["tools"], *extra["tools"]]}
        if any("provider_blocks" in message for message in given["messages"]):  # of another API
            given["messages"] = list(map(without_blocks, given["messages"]))
        return http.Post(self._url, headers, encode(body | given | extra), Api(), timeout)


@lru_cache(maxsize=256)
def _profile(name: str, base_model: str) -> Profile:
    profile = profile_for(name, "", table_entry(base_model or name), base_model)
    return replace(profile, takes_cache_markers=profile.family == RelayedClaude.family)
