"""Server-sent event framing."""

import json

DONE = b"data: [DONE]\n\n"
COMMENT = b": keep-alive\n\n"
OVERLOADED = "The server is overloaded"


def data(payload, end="\n\n"):
    text = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
    # Raw UTF-8, as providers send it. A scripted lone surrogate becomes its JSON escape.
    return f"data: {text}{end}".encode(errors="backslashreplace")


def event(kind, **fields):
    return f"event: {kind}\n".encode() + data({"type": kind, **fields})
