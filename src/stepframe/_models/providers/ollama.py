"""Ollama's own chat API."""

from __future__ import annotations

from stepframe._models.providers.base import Provider
from stepframe._types.json import Json


class Ollama(Provider):
    family = "ollama"

    def serves(self, name: str, provider: str) -> bool:
        return provider in ("ollama", "ollama_chat")

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        return super().abilities(name, provider, entry) | {"can_force_tool": False}
