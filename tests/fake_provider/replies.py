"""Fills in what a scripted reply leaves to the server: call ids and usage."""

from dataclasses import replace

from .cache import use_cache
from .script import Usage
from .signing import token

CALL_IDS = {
    "openai": lambda call: f"call_{token(24)}",
    "responses": lambda call: f"call_{token(24)}",
    "anthropic": lambda call: f"toolu_01{token(22)}",
    "gemini": lambda call: token(8),
    "cohere": lambda call: f"{call.name}_{token(12).lower()}",
    "mistral": lambda call: token(9),
    "deepseek": lambda call: f"call_00_{token(24)}",
    "bedrock": lambda call: f"tooluse_{token(22)}",
    "ollama": lambda call: f"call_{token(8)}",
    "llamacpp": lambda call: token(32),
}


def complete(reply, request, memory):
    new_id = CALL_IDS.get(request.route, CALL_IDS["openai"])
    calls = [replace(call, id=new_id(call)) if call.id is None else call for call in reply.calls]
    if request.route == "llamacpp" and request.body.get("response_format"):
        calls = []  # the answer's grammar leaves no room for a call
    reply = replace(reply, calls=calls, text="".join(reply.pieces), chunks=reply.pieces)
    return replace(reply, usage=_usage(reply, request, memory))


def _usage(reply, request, memory):
    if reply.usage is None:
        return None
    if isinstance(reply.usage, tuple | list):
        return Usage(*reply.usage)
    output = [reply.text, reply.reasoning, reply.refusal, *(call.json for call in reply.calls)]
    counts = {"prompt": len(request.raw) // 4, "completion": sum(map(len, output)) // 4 + 1}
    if isinstance(reply.usage, dict):
        return Usage(**counts | reply.usage)
    if request.route in ("anthropic", "vertex-claude", "bedrock"):
        counts |= use_cache(memory.cache, getattr(request, "as_anthropic", request))
    return Usage(**counts, reasoning=len(reply.reasoning) // 4)
