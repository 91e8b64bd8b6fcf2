"""Giving a model back its own reasoning and signatures, and never another's."""

from __future__ import annotations

from stepframe._history.openai_messages import text_of
from stepframe._models.model import Profile
from stepframe._types.json import Json, copy_json, encode


def replay(messages: list[Json], tools: list[Json], profile: Profile) -> str | None:
    """Turn each `provider_data` into the provider's own keys, in place.

    Returns a digest of the request where the reasoning in the reply will be bound to it.
    """
    prefix = None
    if profile.binds_reasoning:  # LiteLLM adds a tool of its own where there are calls but no tools
        import hashlib

        prefix = hashlib.sha256(encode(tools or any("tool_calls" in m for m in messages)))
    used_tools = bool(tools)
    for message in messages:
        if message["role"] == "assistant":
            data = message.pop("provider_data", {})
            if data.get("model") == profile.name and len(data) > 1:
                intact = prefix is None or data.get("prefix") == prefix.hexdigest()
                _restore(message, copy_json(data), profile, intact, bool(tools))
            used_tools = used_tools or "tool_calls" in message
            if profile.dialect == "deepseek" and used_tools:
                message.setdefault("reasoning_content", " ")  # it insists on some
        if prefix:
            prefix.update(encode(message))
    return prefix.hexdigest() if prefix else None


def _restore(message: Json, data: Json, profile: Profile, intact: bool, has_tools: bool) -> None:
    calls = message.get("tool_calls") or []
    if signed := data.get("signed_calls"):
        calls = message["tool_calls"] = [call | signed.get(call["id"], {}) for call in calls]
        if calls and calls[0]["id"] not in signed:  # the signed call's row was dropped
            calls[0] |= next(iter(signed.values()))
        if not calls:
            del message["tool_calls"]
    elif "thought_signatures" in data:
        message["provider_specific_fields"] = {"thought_signatures": data["thought_signatures"]}

    if "think" in data:  # the block that began the text
        message["content"] = data["think"] + text_of(message["content"])
    if profile.dialect == "anthropic":
        blocks = [b for b in data.get("thinking_blocks", ()) if b.get("signature") or b.get("data")]
        if blocks and intact:
            message["thinking_blocks"] = blocks
    elif profile.dialect == "cohere":
        if calls and data.get("tool_plan") and message["content"]:
            message["tool_plan"] = text_of(message.pop("content"))
        elif "thinking" in data:
            text = (
                [{"type": "text", "text": text_of(message["content"])}]
                if message["content"]
                else []
            )
            message["content"] = [{"type": "thinking", "thinking": data["thinking"]}, *text]
    elif "reasoning_items" in data or "phase" in data:
        # Without tools LiteLLM may go back to Chat Completions, which refuses these.
        if has_tools or "responses/" in profile.name or profile.entry.get("mode") == "responses":
            message.update((key, data[key]) for key in ("reasoning_items", "phase") if key in data)
    elif "reasoning_details" in data or "thinking_blocks" in data:
        keys = ("reasoning_details", "thinking_blocks")
        message.update((key, data[key]) for key in keys if key in data and intact)
    elif profile.provider == "mistral" and "thinking" in data:
        message["reasoning_content"] = data["thinking"]
    elif profile.dialect != "gemini":
        message.update(
            (key, data[key]) for key in ("reasoning_content", "reasoning") if key in data
        )
