"""What a model accepts, from its name, its provider and its row in LiteLLM's table."""

from __future__ import annotations

import re
from typing import Any

from stepframe._models.model import Profile
from stepframe._types.json import Json

_CLAUDE = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?")
_MISTRAL = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral")


def profile_for(name: str, provider: str, entry: Json) -> Profile:
    """`provider` is LiteLLM's name for it, or empty for a server that we talk to directly."""
    lower = name.lower()
    translated = provider not in ("", "openai", "hosted_vllm", "litellm_proxy")
    dialect: Any = "openai"
    if provider == "anthropic" or (translated and "claude" in lower and provider != "openrouter"):
        dialect = "anthropic"
    elif provider in ("gemini", "vertex_ai", "vertex_ai_beta") and "gemini" in lower:
        dialect = "gemini"
    elif provider in ("cohere", "cohere_chat"):
        dialect = "cohere"
    elif provider == "mistral" or _MISTRAL.search(lower):
        dialect = "mistral"
    elif provider == "deepseek" or (
        not translated and lower.rpartition("/")[2].startswith("deepseek-")
    ):
        dialect = "deepseek"

    takes_schema = bool(entry.get("supports_response_schema")) if entry or translated else True
    with_tools: Any = "refused" if translated else "mutes calls"
    if dialect == "anthropic":  # otherwise LiteLLM would force a tool of its own
        takes_schema = provider == "anthropic" and bool(
            entry.get("supports_native_structured_output")
        )
        with_tools = "works"
    elif dialect == "deepseek":
        takes_schema = False
    elif entry.get("litellm_provider") in ("openai", "azure"):
        with_tools = "works"

    claude = _CLAUDE.search(str(entry.get("name", lower)))
    version = (int(claude[2]), int(claude[3] or 0)) if claude else (0, 0)
    binds = version >= ((5, 1) if claude and claude[1] in ("fable", "mythos") else (5, 5))
    can_force = entry.get("supports_forced_tool_use") is not False and not binds
    return Profile(
        name,
        provider,
        dialect,
        entry,
        sees_images=_sees_images(entry),
        takes_schema=takes_schema,
        schema_with_tools=with_tools,
        can_force_tool=can_force and not provider.startswith("ollama"),
        binds_reasoning=binds,
    )


def _sees_images(entry: Json) -> bool:
    """The table leaves the flag out for most blind models, so a well-described row counts too."""
    if "supports_vision" in entry or "supported_modalities" in entry:
        return bool(
            entry.get("supports_vision") or "image" in entry.get("supported_modalities", ())
        )
    return "supports_function_calling" not in entry
