"""Checks that several vendors share."""

import json
import re

NAME = "[a-zA-Z0-9_-]{1,64}"


class Refusal(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refusal(message, status)


def require_match(pattern, values, what):
    for value in values:
        message = f"{what}: String should match pattern '^{pattern}$', got {value!r}"
        require(re.fullmatch(pattern, value), message)


def read_json(raw):
    def constant(name):
        raise ValueError(f"{name} is not a JSON value")

    try:
        body = json.loads(raw.decode(), parse_constant=constant)
        json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the body is not valid UTF-8 JSON: {error}") from error
    require(isinstance(body, dict), "the body is not a JSON object")
    return body


def check_messages(messages):
    """OpenAI-style messages: each call is answered once, straight after it was made."""
    require(messages, "messages must not be empty")
    waiting = []
    for message in messages:
        role = message["role"]
        require(role in ("system", "developer", "user", "assistant", "tool"), f"bad role {role!r}")
        if role == "tool":
            answered = message["tool_call_id"]
            require(answered in waiting, f"tool message {answered!r} answers no preceding call")
            waiting.remove(answered)
        else:
            require(not waiting, f"tool calls have no tool message: {waiting}")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
        has_content = message.get("content") is not None
        require(has_content or message.get("tool_calls"), f"{role} message has no content")
    require(not waiting, f"tool calls have no tool message: {waiting}")


def is_forced(tool_choice):
    return tool_choice not in (None, "auto", "none")
