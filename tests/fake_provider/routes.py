"""The vendors: where each listens, which protocol it speaks and which rules it holds."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple
from urllib.parse import urlsplit

from . import accounts
from .protocols import anthropic, bedrock, chat, cohere, gemini, ollama, responses
from .rules import anthropic as anthropic_rules
from .rules import clouds, compatible, openai
from .rules import gemini as gemini_rules


class Route(NamedTuple):
    model: str
    base: str
    endpoint: str  # a pattern for the rest of the path
    protocol: ModuleType
    check: Callable
    options: dict = {}
    account: Callable | None = None  # from the URL, the options that take the place of a key


CHAT = "/chat/completions"
ROUTES = {
    "openai": Route("openai/gpt-4o-mini", "/v1", CHAT, chat, openai.check_chat),
    "responses": Route(
        "openai/responses/gpt-6-luna", "/v1", "/responses", responses, openai.check_responses
    ),
    "anthropic": Route(
        "anthropic/claude-sonnet-5-5",
        "/anthropic",
        "/v1/messages",
        anthropic,
        anthropic_rules.check,
    ),
    "gemini": Route(
        "gemini/gemini-3.5-flash", "/gemini/v1beta", r"/models/.+:\w+", gemini, gemini_rules.check
    ),
    "cohere": Route(
        "cohere_chat/command-a-03-2025", "/cohere/v2/chat", "", cohere, compatible.check_cohere
    ),
    "mistral": Route(
        "mistral/mistral-small-latest", "/mistral/v1", CHAT, chat, compatible.check_mistral
    ),
    "deepseek": Route(
        "deepseek/deepseek-v4-flash", "/deepseek/v1", CHAT, chat, compatible.check_deepseek
    ),
    "llamacpp": Route("openai/local", "/llamacpp/v1", CHAT, chat, compatible.check_llamacpp),
    "azure": Route(
        "azure/chat",
        "/azure",
        f"/openai/(v1|deployments/[^/]+){CHAT}",
        chat,
        clouds.check_azure,
        {"base_model": "azure/gpt-4o-mini"},
    ),
    "azure-responses": Route(
        "azure/prod",
        "/azure",
        "/openai(/v1)?/responses",
        responses,
        clouds.check_azure,
        {"base_model": "azure/gpt-6-luna"},
    ),
    "vertex": Route(
        "vertex_ai/gemini-3.5-flash",
        "/v1",
        "/projects/.+/publishers/google/.+",
        gemini,
        clouds.check_vertex,
        account=accounts.vertex,
    ),
    "vertex-claude": Route(
        "vertex_ai/claude-sonnet-5-5",
        "",
        "/v1/projects/.+/publishers/anthropic/.+",
        anthropic,
        clouds.check_vertex,
        account=accounts.vertex,
    ),
    "bedrock": Route(
        "bedrock/us.anthropic.claude-sonnet-5-5",
        "/bedrock",
        "/model/.+/converse-stream",
        bedrock,
        clouds.check_bedrock,
        account=accounts.aws,
    ),
    "ollama": Route(
        "ollama_chat/qwen3:4b", "/ollama", "/api/chat", ollama, compatible.check_ollama
    ),
}
CLOUDS = ("azure", "azure-responses", "vertex", "vertex-claude", "bedrock", "ollama")


def route_of(path):
    for name, route in ROUTES.items():
        if re.fullmatch(route.base + route.endpoint, urlsplit(path).path):  # a proxy gets a URL
            return name
    return None
