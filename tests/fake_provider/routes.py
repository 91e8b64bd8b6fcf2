"""The vendors: where each listens, which protocol it speaks and which rules it holds."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple
from urllib.parse import urlsplit

from .protocols import anthropic, chat, cohere, gemini, responses
from .rules import anthropic as anthropic_rules
from .rules import compatible, openai
from .rules import gemini as gemini_rules


class Route(NamedTuple):
    model: str
    base: str
    endpoint: str  # a pattern for the rest of the path
    protocol: ModuleType
    check: Callable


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
}


def route_of(path):
    for name, route in ROUTES.items():
        if re.fullmatch(route.base + route.endpoint, urlsplit(path).path):  # a proxy gets a URL
            return name
    return None
