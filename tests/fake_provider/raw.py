"""Streams written event by event, for the shapes that `Reply` never takes."""

from .protocols.sse import DONE, data
from .script import Raw

__all__ = ["DONE", "chunk", "fragment", "stream"]


def stream(*events):
    """A dict becomes a `data:` event; bytes are sent as they are."""
    return Raw(b"".join(event if isinstance(event, bytes) else data(event) for event in events))


def chunk(finish=None, usage=None, **delta):
    """A Chat Completions chunk."""
    head = {"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {**head, "choices": [choice], **({"usage": usage} if usage else {})}


def fragment(name=None, arguments=None, **keys):
    """A chunk with one piece of a tool call. Only what is given is sent."""
    function = {"name": name, "arguments": arguments}
    function = {key: value for key, value in function.items() if value is not None}
    return chunk(tool_calls=[{**keys, "function": function}])
