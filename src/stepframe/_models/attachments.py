"""Files in a request: whether this model can take each one, and the form in which it goes.

A file in the message that is being asked must arrive, so one that cannot is an error. Any other
file that cannot arrive becomes a note, so that the conversation can go on.
"""

from __future__ import annotations

import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepframe._types.errors import StepframeError
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile
    from stepframe._models.providers.base import Provider

PDF = "application/pdf"
AUDIO_FORMATS = {  # the only ones in Chat Completions
    **dict.fromkeys(("audio/wav", "audio/x-wav", "audio/wave", "audio/vnd.wave"), "wav"),
    **dict.fromkeys(("audio/mpeg", "audio/mp3"), "mp3"),
}


class UnsupportedFile(StepframeError, ValueError):
    """The model cannot take a file in the user's message."""

    sent = False


@dataclass(frozen=True)
class Limits:
    """Of one request."""

    megabytes: float = float("inf")  # of all files and images, in base64
    files: float = float("inf")
    images: float = float("inf")


@dataclass
class Attachment:
    name: str
    media_type: str
    url: str  # a data URL, or an address for the provider to fetch
    cites: bool = False

    @classmethod
    def of(cls, part: Json) -> Attachment | None:
        """`None` for text, and for a file that the provider already holds under an id."""
        if part["type"] == "image_url":
            url = part["image_url"]
            url = url if isinstance(url, str) else url["url"]
            named = _type_in(url) or mimetypes.guess_type(url.partition("?")[0])[0] or ""
            return cls("an image", named if named.startswith("image/") else "image/*", url)
        if part["type"] == "input_audio":
            kind, data = (part["input_audio"][key] for key in ("format", "data"))
            media_type = "audio/mpeg" if kind == "mp3" else f"audio/{kind}"
            return cls("a recording", media_type, f"data:{media_type};base64,{data}")
        file = part["file"] if part["type"] == "file" else {}
        url = file.get("file_data") or file.get("file_id") or ""
        if not (url.startswith("data:") or "://" in url[:10]):
            return None
        media_type = _type_in(url) or file.get("format") or PDF
        return cls(file.get("filename") or "a file", media_type, url, "citations" in part)

    @property
    def kind(self) -> str:
        """`"image"`, `"audio"`, `"video"`, or `"application"` for a document."""
        return self.media_type.partition("/")[0]

    @property
    def scheme(self) -> str:
        return self.url[: self.url.index(":")] if ":" in self.url[:10] else ""

    @property
    def is_inline(self) -> bool:
        return self.scheme == "data"

    @property
    def base64(self) -> str:
        return self.url.partition(",")[2]

    @property
    def megabytes(self) -> float:
        """Its size as a file."""
        return len(self.url) * 0.75e-6


def attach(
    messages: list[Any], earlier: Sequence[Any], rules: Provider, profile: Profile, cites: bool
) -> list[Any]:
    """The messages with each file as this model takes it. The newest have first claim on room."""
    limits, fitted = rules.limits(profile), list(messages)
    used = {"megabytes": 0.0, "files": 0.0, "images": 0.0}
    is_answered = False
    for at in range(len(messages) - 1, -1, -1):
        if not isinstance(message := messages[at], dict):
            continue
        is_answered |= message.get("role") == "assistant"
        if not isinstance(message.get("content"), list):
            continue
        parts = []
        for part in message["content"]:
            if file := Attachment.of(part):
                problem = _refusal(file, rules, profile) or _take_room(file, used, limits)
                is_asked = message.get("role") == "user" and not is_answered
                if problem and is_asked and all(message is not old for old in earlier):
                    raise UnsupportedFile(
                        f"{profile.name} cannot take {file.name} ({file.media_type}), because "
                        f"{problem}. Nothing was sent. Change the file, or use another model."
                    )
                part = _note(file, problem) if problem else _chat_part(part, file, rules, cites)
            parts.append(part)
        fitted[at] = {**message, "content": parts}
    return fitted


def _refusal(file: Attachment, rules: Provider, profile: Profile) -> str | None:
    if file.kind == "image" and not profile.sees_images:
        return "this model cannot see images"
    if file.kind != "image" and not rules.takes(file, profile):
        return "this model does not read files of that type"
    if not (file.is_inline or rules.fetches(file, profile)):
        return "this provider does not fetch such an address, and needs the file's bytes"
    if file.kind != "image" and file.megabytes > (most := rules.largest_file(file, profile)):
        return f"it is over the provider's limit of {most:g} MB"
    return None


def _take_room(file: Attachment, used: dict[str, float], limits: Limits) -> str | None:
    needs = {"megabytes": len(file.url) / 1e6, "images" if file.kind == "image" else "files": 1}
    for unit, amount in needs.items():
        if used[unit] + amount > (most := getattr(limits, unit)):
            return f"one request to this provider holds at most {most:g} {unit}"
    for unit, amount in needs.items():
        used[unit] += amount
    return None


def _note(file: Attachment, problem: str) -> Json:
    name = "An image" if file.kind == "image" else f"The file {file.name}"
    return {"type": "text", "text": f"[{name} was left out, since {problem}.]"}


def _chat_part(part: Json, file: Attachment, rules: Provider, cites: bool) -> Json:
    if part["type"] != "file":
        return part
    if rules.places_files:
        return {**part, "citations": {"enabled": True}} if cites else part
    if file.kind == "audio":
        audio = {"data": file.base64, "format": AUDIO_FORMATS[file.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    return part


def _type_in(url: str) -> str:
    return url[5:200].partition(";")[0] if url.startswith("data:") else ""
