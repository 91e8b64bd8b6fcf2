"""The default model."""

from __future__ import annotations

import re
import time
from collections.abc import AsyncGenerator, Generator
from functools import lru_cache, partial

from stepframe._models import http
from stepframe._models.litellm import loading, wrapper
from stepframe._models.litellm.prices import table_entry
from stepframe._models.litellm.request import build_post
from stepframe._models.model import Profile, profile_for
from stepframe._models.providers.registry import rules_of
from stepframe._types.errors import ModelError
from stepframe._types.json import Json

_build_seconds: dict[str, float] = {}  # of each model's latest request


class LiteLLMModel:
    """A model by its LiteLLM name, such as `"anthropic/claude-haiku-4-5"`.

    `Agent(model=name)` makes one of these, so you need it only to wrap a model in one of your own.
    LiteLLM is imported at the first request. It finds the key and the address, and translates the
    request. Options such as `api_key` and `temperature` are given to the agent.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TypeError('The name must be a string, such as "anthropic/claude-haiku-4-5".')
        self.name = name.strip()

    def __repr__(self) -> str:
        return f"LiteLLMModel({self.name!r})"

    def profile(self, options: Json) -> Profile:
        """What the model accepts and costs, from its name and LiteLLM's price table."""
        bare, provider = self._resolved(options)
        bare = bare.removeprefix("responses/")
        entry = table_entry(options.get("base_model", ""), f"{provider}/{bare}", self.name)
        if not entry and (row := table_entry(bare)):
            # The same name can cost more, or less, at another provider.
            owner = re.split("[_-]", row["litellm_provider"])[0]
            entry = row if owner == re.split("[_-]", provider)[0] or provider == "azure" else {}
        return profile_for(self.name, provider, entry)

    def stream(self, request: Json) -> Generator[Json, None, None]:
        """Yield the chunks of one reply."""
        call, provider = self._call(request)
        post = build_post(call, provider)
        yield from http.stream(post) if post else wrapper.stream(call, provider)

    async def astream(self, request: Json) -> AsyncGenerator[Json, None]:
        """Yield the chunks of one reply, without blocking."""
        import asyncio

        if not loading.is_loaded():
            await asyncio.to_thread(loading.litellm)
        call, provider = self._call(request)
        # A thread cannot help with a few milliseconds of Python. It can with the first request's
        # imports, a long history, or an image that LiteLLM fetches.
        quick = _build_seconds.get(self.name, 1) < 0.02 and _is_short_text(call["messages"])
        build = partial(self._timed_build, call, provider)
        post = build() if quick else await asyncio.to_thread(build)
        chunks = http.astream(post) if post else wrapper.astream(call, provider)
        try:
            async for chunk in chunks:
                yield chunk
        finally:
            await chunks.aclose()

    def _resolved(self, options: Json) -> tuple[str, str]:
        base = options.get("api_base") or options.get("base_url")
        return _resolve(self.name, options.get("custom_llm_provider"), base)

    def _timed_build(self, call: Json, provider: str) -> http.Post | None:
        began = time.thread_time()
        post = build_post(call, provider)
        _build_seconds[self.name] = time.thread_time() - began
        return post

    def _call(self, request: Json) -> tuple[Json, str]:
        """The arguments of `litellm.completion`, and the provider."""
        profile = self.profile(request)
        call = {"stream_options": {"include_usage": True}, **request}
        call.update(model=self.name, stream=True, max_retries=0)
        rules_of(profile).finish_call(call, profile)
        return call, profile.provider


def _is_short_text(messages: list[Json]) -> bool:
    contents = [message.get("content") for message in messages]
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return len(messages) <= 100 and all(part["type"] == "text" for part in parts)


@lru_cache(maxsize=256)
def _resolve(name: str, provider: str | None, api_base: str | None) -> tuple[str, str]:
    litellm = loading.litellm()
    with loading.quiet():
        try:
            found = litellm.get_llm_provider(
                litellm.model_alias_map.get(name, name), provider, api_base
            )
            return found[0], found[1]
        except litellm.BadRequestError:
            pass
    raise ModelError(
        f"LiteLLM does not know the model {name!r}. Check the name, or put its provider first, as "
        f'in "openai/{name}".',
        status=404,
        sent=False,
    )
