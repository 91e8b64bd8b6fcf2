"""OpenAI and Azure OpenAI. The events of their Responses API are read in `responses.py`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from stepframe._models.providers.base import PASS_THROUGH, Provider, Replay
from stepframe._models.providers.responses import ResponsesParser
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_GPT = re.compile(r"(?:openai/)?(gpt-(\d+)(?:\.(\d+))?.*)")


class OpenAI(Provider):
    family = "openai"
    routes: tuple[str, ...] = ("openai",)
    endpoints = {"/responses": ResponsesParser}

    def serves(self, name: str, provider: str) -> bool:
        return provider in (*PASS_THROUGH, "azure", "azure_ai") or "responses/" in name

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        abilities = super().abilities(name, provider, entry)
        if entry.get("litellm_provider") in ("openai", "azure"):
            abilities["schema_with_tools"] = "works"
        return abilities

    def restore(self, message: Json, replay: Replay) -> None:
        data, profile = replay.data, replay.profile
        if "reasoning_items" not in data and "phase" not in data:
            return super().restore(message, replay)
        # Without tools LiteLLM may go back to Chat Completions, which refuses these.
        always = "responses/" in profile.name or profile.entry.get("mode") == "responses"
        if replay.has_tools or always:
            message.update((key, data[key]) for key in ("reasoning_items", "phase") if key in data)

    def finish_call(self, call: Json, profile: Profile) -> None:
        """From 5.6, tools need Responses. LiteLLM sees to that only on OpenAI's own host."""
        gpt = _GPT.fullmatch(profile.name) if profile.provider == "openai" else None
        if gpt and (int(gpt[2]), int(gpt[3] or 0)) >= (5, 6) and profile.entry:
            if "tools" in call and call.get("reasoning_effort") != "none":
                call["model"] = f"openai/responses/{gpt[1]}"
