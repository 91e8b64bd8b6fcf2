"""Anthropic's cache markers."""

from __future__ import annotations

from typing import Any

from stepframe._types.json import Json

MAX_MARKERS = 4


def mark_for_caching(request: Json, shared_prefix: bool) -> None:
    """Mark the prefixes that a later request is likely to reuse. A write costs a quarter more.

    `shared_prefix` says that other conversations start with the same tools and system message.
    """
    messages = request["messages"]
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    system = [at for at, message in enumerate(messages) if message["role"] == "system"][-1:]
    if replies or request.get("tools"):
        # The last request's end as well: a marker finds a cached prefix only 20 blocks back.
        places = [len(messages) - 1, *system, *(at - 1 for at in replies[-1:] if at)]
    else:
        places = system if shared_prefix else []
    theirs = _markers(request)
    if "cache_control" in request or "cache_control_injection_points" in request:
        return  # the user places them through LiteLLM
    # A marker with a longer life may not follow a shorter one, so ours take the user's.
    longest = {"ttl": "1h"} if any(marker.get("ttl") == "1h" for marker in theirs) else {}
    free = [at for at in dict.fromkeys(places) if not _markers({"messages": [messages[at]]})]
    if longest and any(marker.get("ttl") != "1h" for marker in theirs):
        return
    for at in free[: max(MAX_MARKERS - len(theirs), 0)]:
        messages[at] = _marked(messages[at], {"type": "ephemeral", **longest})


def _marked(message: Json, marker: Json) -> Json:
    content = message["content"]
    if message["role"] == "tool":
        return {**message, "cache_control": marker}
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*parts[:-1], {**parts[-1], "cache_control": marker}]}


def _markers(request: Json) -> list[Json]:
    holders: list[Any] = [*request.get("tools", ()), *request["messages"]]
    for message in request["messages"]:
        if isinstance(message.get("content"), list):
            holders += message["content"]
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")]
