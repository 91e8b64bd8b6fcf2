"""The default model. All knowledge of LiteLLM's insides is in this package."""

from __future__ import annotations

import re
import time
from collections.abc import AsyncGenerator, Generator
from functools import lru_cache, partial

from stepframe._models import http
from stepframe._models.litellm import errors, loading
from stepframe._models.litellm import request as carried
from stepframe._models.litellm import stream as stock
from stepframe._models.litellm.prices import table_entry
from stepframe._models.model import Profile
from stepframe._models.profiles import profile_for
from stepframe._types.errors import ModelError
from stepframe._types.json import Json
from stepframe.schema import tool_def_gen

_GPT = re.compile(r"(?:openai/)?(gpt-(\d+)(?:\.(\d+))?.*)")
_build_seconds: dict[str, float] = {}  # of each model's latest request


class LiteLLMModel:
    """LiteLLM builds every request. We carry it where we know the wire; else LiteLLM does."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _secrets(self) -> list[str]:
        return errors.ambient_secrets()

    def profile(self, options: Json) -> Profile:
        bare, provider = self._resolved(options)
        bare = bare.removeprefix("responses/")
        entry = table_entry(options.get("base_model", ""), f"{provider}/{bare}", self.name)
        if not entry and (row := table_entry(bare)):
            # The same name can cost more, or less, at another provider.
            owner = re.split("[_-]", row["litellm_provider"])[0]
            entry = row if owner == re.split("[_-]", provider)[0] or provider == "azure" else {}
        return profile_for(self.name, provider, entry)

    def stream(self, request: Json) -> Generator[Json, None, None]:
        call, provider = self._call(request)
        post = carried.build(call, provider)
        known = provider in carried.PROVIDERS
        yield from http.stream(post) if post else stock.stream(carried.own_copy(call), known)

    async def astream(self, request: Json) -> AsyncGenerator[Json, None]:
        import asyncio

        call, provider = self._call(request)
        # A thread cannot help with a few milliseconds of Python. It can with the first request's
        # imports, a long history, or an image that LiteLLM fetches.
        quick = _build_seconds.get(self.name, 1) < 0.02 and _is_short_text(call["messages"])
        build = partial(self._timed_build, call, provider)
        post = build() if quick else await asyncio.to_thread(build)
        known = provider in carried.PROVIDERS
        chunks = http.astream(post) if post else stock.astream(carried.own_copy(call), known)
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
        post = carried.build(call, provider)
        _build_seconds[self.name] = time.thread_time() - began
        return post

    def _call(self, request: Json) -> tuple[Json, str]:
        """The arguments of `litellm.completion`, and the provider."""
        name, (_, provider) = self.name, self._resolved(request)
        gpt = _GPT.fullmatch(name) if provider == "openai" else None
        # From 5.6, tools need Responses. LiteLLM sees to that only on OpenAI's own host.
        if gpt and (int(gpt[2]), int(gpt[3] or 0)) >= (5, 6) and self.profile(request).entry:
            if "tools" in request and request.get("reasoning_effort") != "none":
                name = f"openai/responses/{gpt[1]}"
        call = {"stream_options": {"include_usage": True}, **request}
        call.update(model=name, stream=True, max_retries=0)
        if provider == "bedrock" and any("tool_calls" in m for m in call["messages"]):
            call.setdefault("tools", [tool_def_gen("unused", "Never call this.")])  # it insists
        return call, provider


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
