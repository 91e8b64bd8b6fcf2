"""Giving a model back its own blocks, reasoning and signatures, and never another's."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from stepframe._history.openai_messages import text_of
from stepframe._models.blocks import rebuild
from stepframe._models.providers.base import Replay
from stepframe._models.providers.registry import APIS, rules_of
from stepframe._types.json import Json, copy_json, encode

if TYPE_CHECKING:
    from stepframe._models.model import Profile


def replay(request: Json, profile: Profile, row_ids: Mapping[str, str]) -> str | None:
    """Turn each message's `provider_data` into what the provider takes, in place.

    Blocks go under `provider_blocks`, which the model puts in the place of its own translation.
    Returns a digest of the request where the reasoning in the reply will be bound to it.
    """
    messages, rules, prefix = request["messages"], rules_of(profile), None
    if profile.binds_reasoning or rules.binds_history(request):
        import hashlib

        # LiteLLM adds a tool of its own where there are calls but no tools.
        tools = request.get("tools") or any("tool_calls" in message for message in messages)
        prefix = hashlib.sha256(encode(tools))
        if "provider_tools" in request:
            prefix.update(encode(request["provider_tools"]))
    before: Json = {}
    for message in messages:
        if message["role"] == "assistant":
            data = message.pop("provider_data", {})
            data = data if data.get("model") == profile.name else {}
            intact = prefix is None or data.get("prefix") == prefix.hexdigest()
            if len(data) > 1:
                data = rules.upgrade(message, data)
            if "provider_blocks" in before and "blocks" not in data:  # it carries on a paused reply
                data = {"api": before["provider_blocks"]["api"], "blocks": []}
            if data.get("api") in APIS:
                with suppress(AttributeError, LookupError, TypeError, ValueError):  # edited by hand
                    api, bound = APIS[data["api"]], prefix is not None
                    message["provider_blocks"] = rebuild(message, data, api, row_ids, bound, intact)
            elif len(data) > 1:
                _restore(message, Replay(copy_json(data), profile, intact))
            if not (message.get("content") or "tool_calls" in message):
                message["content"] = "(paused)"  # LiteLLM drops an empty message
        if prefix:
            prefix.update(encode(message))
        before = message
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
