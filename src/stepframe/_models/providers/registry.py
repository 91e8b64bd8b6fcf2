"""Which provider's rules hold for a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepframe._models.providers.anthropic import Anthropic, RelayedClaude
from stepframe._models.providers.base import Api, Provider, Route
from stepframe._models.providers.bedrock import Bedrock, BedrockClaude
from stepframe._models.providers.cohere import Cohere
from stepframe._models.providers.deepseek import DeepSeek
from stepframe._models.providers.gemini import Gemini, RelayedGemini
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
    RelayedGemini(),
    Cohere(),
    Ollama(),
    Mistral(),
    DeepSeek(),
    OpenAI(),
    Provider(),
)
FAMILIES = {provider.family: provider for provider in PROVIDERS}
ROUTES = {name: route for rules in PROVIDERS for name, route in rules.routes.items()}
APIS = {api.name or api.path: api for rules in PROVIDERS for api in rules.apis}


def rules_of(profile: Profile) -> Provider:
    return FAMILIES[profile.family]


def route_of(profile: Profile) -> Route | None:
    """How we reach the model through LiteLLM, or `None` if only LiteLLM's own stream does."""
    route = ROUTES.get(profile.provider)
    is_own = profile.provider in rules_of(profile).routes
    return route if route and (is_own or not route.own_models_only) else None


def api_of(profile: Profile, url: str) -> Api | None:
    path = url.partition("?")[0]
    by_path = (api for api in APIS.values() if path.endswith(api.path))
    return rules_of(profile).api_for(profile.name, path) or next(by_path, None)
