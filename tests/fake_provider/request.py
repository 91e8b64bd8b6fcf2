"""A received request, and a view of it that is the same for every protocol."""

import base64
import json
from dataclasses import dataclass, field
from email.message import Message


@dataclass
class Request:
    route: str | None
    path: str
    headers: Message = field(repr=False)  # case-insensitive
    raw: bytes = field(repr=False)
    body: dict | None = None
    model: str = ""
    system: str = ""
    tools: list = field(default_factory=list)  # names
    calls: list = field(default_factory=list)  # (id, name, arguments; None if unparsable)
    results: list = field(default_factory=list)  # (id, text)
    texts: list = field(default_factory=list)  # ("user" or "assistant", text)
    images: list = field(default_factory=list, repr=False)  # bytes
    files: list = field(default_factory=list, repr=False)  # the bytes, or the address, of each

    def add_text(self, role, text):
        if role in ("system", "developer"):
            self.system += ("\n" if self.system else "") + text
        elif text:
            self.texts.append((role, text))

    def add_image_url(self, url):
        if url.startswith("data:"):
            self.add_image(url.partition(",")[2])

    def add_image(self, encoded):
        self.images.append(base64.b64decode(encoded, validate=True))


def parts(content):
    """Content as a list of typed parts, however it was abbreviated."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "".join(part.get("text", "") for part in parts(content))


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return None
