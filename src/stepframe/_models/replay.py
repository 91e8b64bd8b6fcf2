"""Giving a model back its own reasoning and signatures, and never another's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepframe._history.openai_messages import text_of
from stepframe._models.providers.base import Replay
from stepframe._models.providers.registry import rules_of
from stepframe._types.json import Json, copy_json, encode

if TYPE_CHECKING:
    from stepframe._models.model import Profile


def replay(messages: list[Json], tools: list[Json], profile: Profile) -> str | None:
    """Turn each `provider_data` into the provider's own keys, in place.

    Returns a digest of the request where the reasoning in the reply will be bound to it.
    """
    prefix = None
    if profile.binds_reasoning:  # LiteLLM adds a tool of its own where there are calls but no tools
        import hashlib

        prefix = hashlib.sha256(encode(tools or any("tool_calls" in m for m in messages)))
    for message in messages:
        if message["role"] == "assistant":
            data = message.pop("provider_data", {})
            if data.get("model") == profile.name and len(data) > 1:
                intact = prefix is None or data.get("prefix") == prefix.hexdigest()
                _restore(message, Replay(copy_json(data), profile, intact, bool(tools)))
        if prefix:
            prefix.update(encode(message))
    return prefix.hexdigest() if prefix else None


def _restore(message: Json, replay: Replay) -> None:
    if (signed := replay.data.get("signed_calls")) and "tool_calls" in message:
        calls = [call | signed.get(call["id"], {}) for call in message["tool_calls"]]
        if calls[0]["id"] not in signed:  # the signed call's row was dropped
            calls[0] |= next(iter(signed.values()))
        message["tool_calls"] = calls
    if "think" in replay.data:  # the block that began the text
        message["content"] = replay.data["think"] + text_of(message["content"])
    rules_of(replay.profile).restore(message, replay)
