"""DeepSeek, which thinks unless it is told not to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepframe._models.providers.base import PASS_THROUGH, Route
from stepframe._models.providers.openai import OpenAI
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile
    from stepframe._models.prepare import Draft


class DeepSeek(OpenAI):
    family = "deepseek"
    routes = {"deepseek": Route()}
    takes_own_ids = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        named = provider in PASS_THROUGH and name.rpartition("/")[2].startswith("deepseek-")
        return provider == "deepseek" or named

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        abilities = super().abilities(name, provider, entry) | {"takes_schema": False}
        if provider == "deepseek":  # LiteLLM drops the images of any model without this flag
            abilities["sees_images"] = bool(entry.get("supports_vision"))
        return abilities

    def can_force_tool(self, request: Json) -> bool:
        return (request.get("thinking") or {}).get("type") == "disabled"

    def finish_request(self, request: Json, draft: Draft, profile: Profile) -> None:
        """Once tools are in play, it refuses a reply that comes back with no reasoning."""
        used_tools = bool(draft.tools)
        for message in request["messages"]:
            used_tools = used_tools or "tool_calls" in message
            if used_tools and message["role"] == "assistant":
                message.setdefault("reasoning_content", " ")
