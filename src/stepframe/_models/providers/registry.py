"""Which provider's rules hold for a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepframe._models.providers.anthropic import Anthropic, RelayedClaude
from stepframe._models.providers.base import Provider
from stepframe._models.providers.bedrock import Bedrock, BedrockClaude
from stepframe._models.providers.chat import StreamParser
from stepframe._models.providers.cohere import Cohere
from stepframe._models.providers.deepseek import DeepSeek
from stepframe._models.providers.gemini import Gemini
from stepframe._models.providers.mistral import Mistral
from stepframe._models.providers.ollama import Ollama
from stepframe._models.providers.openai import OpenAI

if TYPE_CHECKING:
    from stepframe._models.model import Profile

# The first that serves a model is its provider.
PROVIDERS = (
    BedrockClaude(),
    Bedrock(),
    Anthropic(),
    RelayedClaude(),
    Gemini(),
    Cohere(),
    Ollama(),
    Mistral(),
    DeepSeek(),
    OpenAI(),
    Provider(),
)
FAMILIES = {provider.family: provider for provider in PROVIDERS}
ROUTES = {name: rules for rules in PROVIDERS for name in vars(type(rules)).get("routes", ())}
_ENDPOINTS = {end: parser for rules in PROVIDERS for end, parser in rules.endpoints.items()}


def rules_of(profile: Profile) -> Provider:
    return FAMILIES[profile.family]


def parser_for(provider: str, model: str, path: str) -> type[StreamParser] | None:
    by_path = (parser for end, parser in _ENDPOINTS.items() if path.endswith(end))
    return ROUTES[provider].parser(model) or next(by_path, None)
