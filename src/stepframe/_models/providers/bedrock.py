"""Amazon Bedrock's Converse API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepframe._models.providers.anthropic import Anthropic
from stepframe._models.providers.base import Provider
from stepframe._types.json import Json
from stepframe.schema import tool_def_gen

if TYPE_CHECKING:
    from stepframe._models.model import Profile


class Bedrock(Provider):
    family = "bedrock"

    def serves(self, name: str, provider: str) -> bool:
        return provider == "bedrock"

    def finish_call(self, call: Json, profile: Profile) -> None:
        """Bedrock refuses a history with calls unless the request has a tool."""
        if any("tool_calls" in message for message in call["messages"]):
            call.setdefault("tools", [tool_def_gen("unused", "Never call this.")])


class BedrockClaude(Bedrock, Anthropic):
    family = "bedrock-claude"

    def serves(self, name: str, provider: str) -> bool:
        return provider == "bedrock" and "claude" in name
