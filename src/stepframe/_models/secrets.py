"""Finding keys, and taking them out of text that a user, a model or a log will see."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stepframe._types.errors import ModelError
from stepframe._types.json import shorten

HIDDEN = "[hidden]"
SECRET_NAME = re.compile(r"key|token$|secret|auth|password|credential|cookie", re.IGNORECASE)
_OBVIOUS = (r"\bsk-[\w-]{16,}", r'(?<=://)[^/\s"]+(?=@)')  # an API key, and a URL's login
# Each value is found by itself, since an earlier one may hold a space or a quote.
_QUERY_VALUE = re.compile(r"""([?&#][^\s?&#='"<>]{1,100}=)[^\s&#'"<>]+""")
_QUERY = re.compile(r"""(/[^\s/?'"<>]*\?)([^\s'"<>]+)""")
_BARE_VALUE = re.compile(r"(?<![^&#])[^&#=]+=*(?![^&#])")  # it has no name, and may end in padding
# A password may hold a slash. Digits alone before the slash are a port.
_LOGIN = re.compile(
    r'(?<=://)[^/\s":@?\[]*:(?!\d{1,5}[/?])(?:(?!://)[^\s"@])*(?:@(?:(?!://)[^\s"?@])*)*(?=@)'
)
_BEARER = re.compile(
    r"""(\bBearer\s+(?=[^\s'"]{8})|Authorization\W{1,5}(?:Basic|Token)\s+)[^\s'",;)]+""", re.I
)


def secrets_in(named: Mapping[str, Any]) -> list[str]:
    """The values, in options or headers, whose names say that they are secret."""
    found: list[str] = []
    for name, value in named.items():
        if name in ("headers", "extra_headers") and isinstance(value, Mapping):
            found += secrets_in(value)
        elif name == "provider_tools":  # a remote MCP server's definition holds its token
            found += [secret for tool in value for secret in secrets_in(tool)]
        elif isinstance(value, str) and SECRET_NAME.search(name):
            found.append(value.removeprefix("Bearer ").strip())
    return found


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """The text without these secrets, and without anything that plainly is one."""
    # A short placeholder key, such as "x" or "none", would also match ordinary words.
    keys = [re.escape(key) for key in sorted(secrets, key=len, reverse=True) if len(key) >= 6]
    return re.sub("|".join([*keys, *_OBVIOUS]), HIDDEN, text)


def redact_credentials(text: str) -> str:
    """For the words of someone else's exception, which may quote a URL or a header with any key."""
    text = _LOGIN.sub(HIDDEN, text)
    text = _QUERY.sub(lambda url: url[1] + _BARE_VALUE.sub(HIDDEN, url[2]), text)
    text = _QUERY_VALUE.sub(rf"\1{HIDDEN}", text)
    return redact(_BEARER.sub(rf"\1{HIDDEN}", text))


def redact_json(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: redact_json(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_json(item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value


def redact_error(error: ModelError, secrets: list[str]) -> ModelError:
    """A copy with no secret in it, and no link to an exception that might hold one."""
    text, message = (shorten(redact(said, secrets), 4000) for said in (str(error), error.message))
    copy = type(error)(text)
    vars(copy).update(vars(error), message=message)
    return copy
