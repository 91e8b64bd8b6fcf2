"""OpenAI's Responses API."""

from itertools import pairwise

from ..request import parsed, parts, text_of
from ..script import words
from ..signing import sign, token
from . import chat
from .sse import COMMENT, OVERLOADED, event

PING = COMMENT
error = chat.error
ERROR_EVENT = event(
    "error",
    sequence_number=0,
    error={"type": "server_error", "code": "server_error", "message": OVERLOADED, "param": None},
)


def items(body):
    given = body["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def read(request):
    body = request.body
    request.model = body["model"]
    request.system = body.get("instructions") or ""
    request.tools = [tool.get("name", tool["type"]) for tool in body.get("tools") or ()]
    for item in items(body):
        kind, content = item.get("type", "message"), parts(item.get("content", item.get("output")))
        if kind == "message":
            request.add_text(item["role"], text_of(content))
        elif kind == "function_call":
            request.calls.append((item["call_id"], item["name"], parsed(item["arguments"])))
        elif kind == "function_call_output":
            request.results.append((item["call_id"], text_of(content)))
        for part in content:
            if part["type"] == "input_image":
                request.add_image_url(part.get("image_url") or "")


def events(reply, request, memory):
    for number, (kind, fields) in enumerate(_events(reply, request, memory)):
        yield event(f"response.{kind}", sequence_number=number, **fields)


def _events(reply, request, memory):
    response = {
        "id": f"resp_{token(48)}",
        "object": "response",
        "created_at": 1_800_000_000,
        "model": request.model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    yield "created", {"response": response}
    yield "in_progress", {"response": response}

    body = request.body
    secret = "reasoning.encrypted_content" in (body.get("include") or ())
    outputs = [_reasoning(reply.reasoning, secret)] if reply.reasoning else []
    if reply.commentary:
        outputs.append(_message("output_text", "text", words(reply.commentary), "commentary"))
    if reply.search:
        search = {"id": f"ws_{token(48)}", "type": "web_search_call", "status": "in_progress"}
        outputs.append((search, [], {"action": {"type": "search", "query": "news"}}))
    if reply.text:
        phase = "commentary" if reply.calls else "final_answer"
        outputs.append(_message("output_text", "text", reply.pieces, phase))
        for start, end, url in reply.citations:
            note = {"type": "url_citation", "start_index": start, "end_index": end, "url": url}
            outputs[-1][2]["content"][0]["annotations"].append(note | {"title": "A page"})
    if reply.refusal:
        outputs.append(_message("refusal", "refusal", words(reply.refusal), "final_answer"))
    for number, call in enumerate(reply.calls):
        if number and reply.interleaved and reply.reasoning:
            outputs.append(_reasoning(reply.reasoning, secret))
        outputs.append(_call(call))
    for (before, _, _), (item, _, _) in pairwise(outputs):
        if before["type"] == "reasoning":
            memory.reasoning_of[item["id"]] = before["id"]
    status = "completed" if reply.reason in ("stop", "tool_calls") else "incomplete"
    done = []
    for index, (added, steps, final) in enumerate(outputs):
        yield "output_item.added", {"output_index": index, "item": added}
        for kind, fields in steps:
            yield kind, {"item_id": added["id"], "output_index": index, **fields}
        if "status" in added:
            final["status"] = status if index == len(outputs) - 1 else "completed"
        done.append(added | final)
        yield "output_item.done", {"output_index": index, "item": done[-1]}

    if reply.reasoning and secret:  # the last event repeats it with different bytes
        done[0] = done[0] | {"encrypted_content": sign("responses")}
    response = response | {"status": status, "output": done, "usage": _usage(reply.usage)}
    if status == "incomplete":
        response["incomplete_details"] = {
            "reason": reply.reason.replace("length", "max_output_tokens")
        }
    yield status, {"response": response}


# Each of these gives an item as added, the events in between, and what has changed when it is done.


def _reasoning(text, secret):
    signature, part = sign("responses"), {"type": "summary_text", "text": text}
    added = {"id": f"rs_{token(48)}", "type": "reasoning", "summary": []}
    steps = [
        ("reasoning_summary_part.added", {"part": part | {"text": ""}}),
        *(("reasoning_summary_text.delta", {"delta": piece}) for piece in words(text)),
        ("reasoning_summary_text.done", {"text": text}),
        ("reasoning_summary_part.done", {"part": part}),
    ]
    return (
        added | {"encrypted_content": signature[:16]},  # incomplete, so replaying it is refused
        [(kind, fields | {"summary_index": 0}) for kind, fields in steps],
        {"summary": [part], "encrypted_content": signature if secret else None},
    )


def _message(kind, key, pieces, phase):
    part = {"type": kind, key: "".join(pieces)} | ({"annotations": []} if key == "text" else {})
    added = {"id": f"msg_{token(48)}", "type": "message", "role": "assistant", "content": []}
    steps = [
        ("content_part.added", {"part": part | {key: ""}}),
        *((f"{kind}.delta", {"delta": piece}) for piece in pieces),
        (f"{kind}.done", {key: part[key]}),
        ("content_part.done", {"part": part}),
    ]
    steps = [(name, fields | {"content_index": 0}) for name, fields in steps]
    return added | {"status": "in_progress", "phase": phase}, steps, {"content": [part]}


def _call(call):
    added = {
        "id": f"fc_{token(48)}",
        "type": "function_call",
        "status": "in_progress",
        "call_id": call.id,
        "name": call.name,
        "arguments": "",
    }
    steps = [("function_call_arguments.delta", {"delta": piece}) for piece in call.pieces]
    steps.append(("function_call_arguments.done", {"arguments": call.json}))
    return added, steps, {"arguments": call.json}


def _usage(usage):
    return usage and {
        "input_tokens": usage.prompt,
        "input_tokens_details": chat.prompt_details(usage),
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
