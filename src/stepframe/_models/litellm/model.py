"""The default model."""

from __future__ import annotations

import os
import re
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from functools import lru_cache, partial
from typing import Any

from stepframe._models import http
from stepframe._models.litellm import loading, wrapper
from stepframe._models.litellm.downloads import Downloads, remote_files
from stepframe._models.litellm.prices import regional_uplift, table_entry, with_container_fee
from stepframe._models.litellm.request import Call, build_post
from stepframe._models.model import Profile, profile_for
from stepframe._models.pricing import with_own_rates
from stepframe._models.providers.registry import route_of, rules_of
from stepframe._types.errors import ModelError
from stepframe._types.json import Json

_build_seconds: dict[str, float] = {}  # of each model's latest request
_chat_only: set[tuple[Any, ...]] = set()  # models at addresses that have no better API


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
        bare, provider = _resolve(self.name, options.get("custom_llm_provider"), _base(options))
        base_model = options.get("base_model") or (options.get("model_info") or {}).get(
            "base_model"
        )
        names = [base_model, base_model.partition("/")[2]] if base_model else []
        bare = re.sub(r"^(responses|converse|invoke)/", "", bare)
        if provider == "bedrock":  # an ARN may end in the model's id
            bare = bare.rpartition("/")[2] if bare.startswith("arn:") else bare
        entry = table_entry(*names, f"{provider}/{bare}", self.name)
        if not entry and (row := table_entry(bare)):
            # The same name can cost more, or less, at another provider.
            owner = re.split("[_-]", row.get("litellm_provider", provider))[0]
            entry = row if owner == re.split("[_-]", provider)[0] or provider == "azure" else {}
        entry = with_container_fee(entry, provider)
        entry = with_own_rates(regional_uplift(entry, options), options)
        return profile_for(self.name, provider, entry, base_model or "")

    def stream(self, request: Json) -> Generator[Json, None, None]:
        """Yield the chunks of one reply."""
        attempts = _Attempts(self, request)
        for call in attempts:
            with attempts:
                post = build_post(call)
                with closing(http.stream(post) if post else wrapper.stream(call)) as chunks:
                    for chunk in chunks:
                        if call.outgoing.extra_tools and (files := remote_files(chunk)):
                            attempts.downloads.fill(files, call.posted)
                        yield chunk

    async def astream(self, request: Json) -> AsyncGenerator[Json, None]:
        """Yield the chunks of one reply, without blocking."""
        import asyncio

        if not loading.is_loaded():
            await asyncio.to_thread(loading.litellm)
        attempts = _Attempts(self, request)
        for call in attempts:
            with attempts:
                build = partial(_timed_build, call)
                post = build() if _is_quick(call) else await asyncio.to_thread(build)
                async with aclosing(
                    http.astream(post) if post else wrapper.astream(call)
                ) as chunks:
                    async for chunk in chunks:
                        if call.outgoing.extra_tools and (files := remote_files(chunk)):
                            await asyncio.to_thread(attempts.downloads.fill, files, call.posted)
                        yield chunk


class _Attempts:
    """The call on the API that suits it best, and then on the usual one if a gateway lacks that."""

    def __init__(self, model: LiteLLMModel, request: Json) -> None:
        self._request, self._profile = request, model.profile(request)
        self._better = rules_of(self._profile).better_model(request, self._profile)
        self._place = model.name, _base(request), os.environ.get("OPENAI_BASE_URL")
        self._missing: ModelError | None = None
        self.downloads = Downloads()

    def __iter__(self) -> Iterator[Call]:
        if self._better and "provider_tools" in self._request:  # the usual API has none
            better, self._better = self._better, None
            yield Call.of(self._request, self._profile, better)
            return
        if self._better and self._place not in _chat_only:
            yield Call.of(self._request, self._profile, self._better)
            if not self._missing:
                return
        self._better = None
        yield Call.of(self._request, self._profile, self._profile.name)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None and self._missing:
            _chat_only.add(self._place)
        if not isinstance(error, ModelError):
            return False
        if self._better and error.status in (404, 405, 501):
            self._missing = error
            return True
        if self._missing and error.status == 400:
            error.args = (
                f"This server has no Responses API, and its Chat Completions refused the request. "
                f'Pass reasoning_effort="none" to use tools there. {error}',
            )
        return False


def _base(options: Json) -> str | None:
    return options.get("api_base") or options.get("base_url")


def _timed_build(call: Call) -> http.Post | None:
    began = time.thread_time()
    post = build_post(call)
    _build_seconds[call.profile.name] = time.thread_time() - began
    return post


def _is_quick(call: Call) -> bool:
    """A thread cannot help with a few milliseconds of Python.

    It can with the first request's imports, a long history, a token, or an image to fetch.
    """
    route = route_of(call.profile)
    if _build_seconds.get(call.profile.name, 1) >= 0.02 or (route and route.may_block):
        return False
    return _is_short_text(call.arguments["messages"])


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
