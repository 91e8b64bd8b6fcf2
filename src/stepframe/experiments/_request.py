"""A request as a recording knows it: a list of parts, with no key and no address."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from os.path import commonprefix
from typing import Any

from stepframe._content.values import to_jsonable
from stepframe._models.options import shapes_reply
from stepframe._models.secrets import SECRET_NAME, redact_json, secrets_in
from stepframe._types.json import Json, dumps

_HEADERS = ("headers", "extra_headers")
_INLINE_DATA = re.compile(r"(?<=[\",])[A-Za-z0-9+/]{256,}={0,2}(?=\")")
_ABSENT = object()


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def parts_of(request: Json) -> list[str]:
    """The options, each tool and each message, as JSON."""
    options = {
        name: _headers(value) if name in _HEADERS else to_jsonable(value)
        for name, value in sorted(request.items())
        if name not in ("messages", "tools") and value is not None
        if shapes_reply(name)
    }
    parts = [{"options": {name: value for name, value in options.items() if value != {}}}]
    parts += [{"tool": tool} for tool in request.get("tools") or ()]
    return [dumps(part) for part in (*parts, *request["messages"])]


def _headers(headers: Mapping[str, Any]) -> Json:
    """A header can shape the reply, but may be a secret whatever its name."""
    names = sorted(name for name in headers if not SECRET_NAME.search(name))
    return {name: fingerprint(str(headers[name])) for name in names}


def secrets_of(request: Json) -> list[str]:
    """Long ones only, since a placeholder key such as "unused" is also a word."""
    found = secrets_in(request) + secrets_in(request.get("extra_body") or {})
    return [secret for secret in found if len(secret) >= 12]


def as_stored(parts: list[str], secrets: list[str]) -> list[str]:
    """What the file shows. A request is found by its fingerprint, so nothing depends on this."""
    short = (_INLINE_DATA.sub(lambda data: f"[data {fingerprint(data[0])}]", p) for p in parts)
    return [dumps(redact_json(json.loads(part), secrets)) for part in short]


def difference(parts: list[str], recorded: Iterable[list[str]]) -> str:
    """Where the request first differs from the nearest of the recorded ones."""
    own = set(parts)

    def distance(other: list[str]) -> tuple[int, int]:
        ours = {word for part in own.difference(other) for word in re.findall(r"\w+", part)}
        theirs = {word for part in set(other) - own for word in re.findall(r"\w+", part)}
        return len(own.symmetric_difference(other)), len(ours ^ theirs)

    if not (nearest := min(recorded, key=distance, default=None)):
        return ""
    if not (found := _first_difference(_assembled(parts), _assembled(nearest), "")):
        return "It differs from the nearest recorded request only in a key, which is not stored."
    place, ours, theirs = found
    texts = ["(nothing)" if value is _ABSENT else dumps(value) for value in (theirs, ours)]
    start = max(len(commonprefix(texts)) - 40, 0)
    then, now = (f"{'...' * bool(start)}{text[start : start + 160]}" for text in texts)
    return (
        f"It first differs from the nearest recorded request at {place.lstrip('.')}:\n"
        f"  recorded: {then}\n  now:      {now}"
    )


def _assembled(parts: list[str]) -> Json:
    first, *rest = map(json.loads, parts)
    return {
        "messages": [part for part in rest if "role" in part],
        "tools": [part["tool"] for part in rest if "role" not in part],
        **first["options"],
    }


def _first_difference(ours: Any, theirs: Any, place: str) -> tuple[str, Any, Any] | None:
    if repr(ours) == repr(theirs):  # the order of a schema's properties counts too
        return None
    inner: Iterable[tuple[Any, Any, str]] = ()
    if isinstance(ours, dict) and isinstance(theirs, dict):
        inner = (
            (ours.get(k, _ABSENT), theirs.get(k, _ABSENT), f"{place}.{k}") for k in ours | theirs
        )
    elif isinstance(ours, list) and isinstance(theirs, list):
        pairs = zip_longest(ours, theirs, fillvalue=_ABSENT)
        inner = ((a, b, f"{place}[{at}]") for at, (a, b) in enumerate(pairs))
    return next(filter(None, (_first_difference(*one) for one in inner)), (place, ours, theirs))
