"""OpenAI's Chat Completions, with the habits of Mistral, DeepSeek and llama.cpp."""

from ..request import parsed, parts, text_of
from ..script import words
from ..signing import token
from .sse import COMMENT, DONE, OVERLOADED, data

PING = COMMENT


def error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


ERROR_EVENT = data(error(500, OVERLOADED))


def read(request):
    body = request.body
    request.model = body["model"]
    request.tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    for message in body["messages"]:
        content = parts(message.get("content"))
        if message["role"] == "tool":
            request.results.append((message["tool_call_id"], text_of(content)))
        else:
            request.add_text(message["role"], text_of(content))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            request.calls.append((call["id"], function["name"], parsed(function["arguments"])))
        for image in (part["image_url"] for part in content if part["type"] == "image_url"):
            request.add_image_url(image if isinstance(image, str) else image["url"])


def events(reply, request, memory):
    head = {
        "id": f"chatcmpl-{token(29)}",
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": request.model,
    }

    def chunk(delta, finish=None, **fields):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return data({**head, "choices": [choice], **fields})

    mistral = request.route == "mistral"
    yield chunk({"role": "assistant", "content": ""})
    for piece in words(reply.reasoning):
        thinking = [{"type": "thinking", "thinking": parts(piece)}]
        yield chunk({"content": thinking} if mistral else {"reasoning_content": piece})
    for piece in reply.pieces:
        yield chunk({"content": piece})
    for piece in words(reply.refusal):
        yield chunk({"refusal": piece})

    last = {}
    if mistral and reply.calls:  # whole, and in the same chunk as the finish
        last = {"tool_calls": [_call(i, call, call.json) for i, call in enumerate(reply.calls)]}
    else:
        for index, call in enumerate(reply.calls):
            yield chunk({"tool_calls": [_call(index, call, "")]})
            for piece in call.pieces:
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})

    if reply.usage and request.route in ("mistral", "deepseek"):
        yield chunk(last, reply.reason, usage=_usage(reply.usage, request.route))
    else:
        yield chunk(last, reply.reason)
        if reply.usage and (request.body.get("stream_options") or {}).get("include_usage"):
            yield data({**head, "choices": [], "usage": _usage(reply.usage, request.route)})
    yield DONE


def _call(index, call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"index": index, "id": call.id, "type": "function", "function": function}


def _usage(usage, route):
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": prompt_details(usage),
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
    if route == "deepseek":
        counts["prompt_cache_hit_tokens"] = usage.cached
        counts["prompt_cache_miss_tokens"] = usage.prompt - usage.cached
    return counts


def prompt_details(usage):
    writes = {"cache_write_tokens": usage.cache_write} if usage.cache_write else {}
    return {"cached_tokens": usage.cached, **writes}
