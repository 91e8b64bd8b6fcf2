"""LiteLLM builds the request, and our own HTTP client sends it.

`litellm.completion` gets a `client` or a `logger_fn` that hands the request back unsent. So keys,
routing and translation are LiteLLM's, while its slow and lossy stream wrapper is left out.
"""

from __future__ import annotations

import os
import re
from contextlib import closing
from functools import cache
from types import SimpleNamespace
from typing import Any

from stepframe._models.http import Post
from stepframe._models.litellm import loading
from stepframe._models.litellm.errors import as_model_error
from stepframe._models.providers.registry import ROUTES, parser_for
from stepframe._models.secrets import secrets_in
from stepframe._types.errors import AuthError, ModelError
from stepframe._types.json import Json, copied, copy_json, encode

# With any of these, the user counts on LiteLLM seeing the reply or owning the connection.
_WRAPPER_SETTINGS = (
    *("callbacks", "success_callback", "failure_callback", "_async_success_callback", "cache"),
    *("_async_failure_callback", "post_call_rules", "max_budget", "client_session"),
    *("aclient_session", "ssl_certificate"),
)
_WRAPPER_OPTIONS = {
    *("callbacks", "success_callback", "failure_callback", "logger_fn", "client", "ssl_verify"),
    *("shared_session", "mock_response", "mock_tool_calls", "mock_timeout", "fake_stream"),
}


class _Built(BaseException):
    """Carries the request out of LiteLLM, past its `except Exception` blocks."""


def build_post(call: Json, provider: str) -> Post | None:
    """The request, or `None` where LiteLLM must send it and read the reply itself."""
    litellm, route = loading.litellm(), ROUTES.get(provider)
    if route is None or (route.litellm_can_stream and _needs_wrapper(litellm, call)):
        loading.load_tokenizers()
        return None
    with loading.quiet():
        url, headers, body, streams = _unsent(litellm, call, route.logs_request)
        if url.startswith("/"):
            url, headers = _address(litellm, call, provider, url, headers)
    parser = parser_for(provider, call["model"], url.partition("?")[0])
    if parser and parser.sets_stream and isinstance(body, dict):
        body["stream"] = streams = True
    if parser is None or not streams:
        return None
    headers = {
        name: str(value) for name, value in headers.items() if value not in (None, "Bearer None")
    }
    if not any(secrets_in(headers)) and "key=" not in url and _is_providers_host(url, call):
        variable = f"{provider.removesuffix('_chat').upper()}_API_KEY"
        raise AuthError(
            f"No API key for {call['model']}. Set {variable}, or pass api_key=.", sent=False
        )
    body = encode(body) if isinstance(body, dict) else body
    data = body.encode() if isinstance(body, str) else body
    return Post(url, headers, data, parser(), call.get("timeout"))


def _unsent(litellm: Any, call: Json, is_logged: bool) -> tuple[Any, ...]:
    taker: Json = {"logger_fn": _take_logged} if is_logged else {"client": _client()}
    try:
        with closing(litellm.completion(**own_copy(call) | taker)) as wrapper:
            next(wrapper)  # some routes send on the first read
        failure = ModelError("LiteLLM sent the request by itself. Please report this bug.")
    except _Built as built:
        return built.args
    except Exception as error:
        failure = as_model_error(error, call)
    failure.sent = failure.retryable = False
    raise failure


def own_copy(call: Json) -> Json:
    """LiteLLM edits its arguments, and would send a lone surrogate, which providers refuse."""
    return {
        name: copied(value) if name in ("messages", "tools") else copy_json(value)
        for name, value in call.items()
    }


def _needs_wrapper(litellm: Any, call: Json) -> bool:
    settings = (getattr(litellm, name, None) for name in _WRAPPER_SETTINGS)
    return (
        # LiteLLM adds "cache" to its callbacks by itself.
        any(value and value != ["cache"] for value in settings)
        or not _WRAPPER_OPTIONS.isdisjoint(call)
        or litellm.ssl_verify is not True
        or "SSL_VERIFY" in os.environ
        or "SSL_CERTIFICATE" in os.environ
    )


def _is_providers_host(url: str, call: Json) -> bool:
    """A server of the user's own may need no key."""
    own = (
        call.get("api_base")
        or call.get("base_url")
        or call["model"].startswith(("hosted", "litellm"))
    )
    return not own and bool(
        re.match(r"https://(api\.|openrouter\.|generativelanguage\.|dashscope)", url)
    )


@cache
def _client() -> Any:
    from urllib.parse import urlencode

    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    class Taker(HTTPHandler):  # type: ignore[misc]
        """Stands in for LiteLLM's own HTTP handler, and for the OpenAI SDK's client."""

        api_key, _base_url = "", SimpleNamespace(_uri_reference="")
        _strict_response_validation = False

        def __init__(self) -> None:
            self._client, self._owns_client = None, False

        def post(self, url: str, *, stream: bool = False, **given: Any) -> None:
            options = given.get("options", {})
            headers = {k: v for k, v in options.get("headers", {}).items() if "Stainless" not in k}
            body = given.get("json") or given.get("data") or given.get("content")
            if "body" in given:
                body = {**given["body"], **options.get("extra_json", {})}
            if query := given.get("params") or options.get("params"):
                url += f"{'&' if '?' in url else '?'}{urlencode(query)}"
            raise _Built(str(url), given.get("headers") or headers, body, stream)

    return Taker()


def _take_logged(details: Json) -> None:
    sent = details["additional_args"]
    raise _Built(sent["api_base"], sent["headers"], sent["complete_input_dict"], True)


def _address(litellm: Any, call: Json, provider: str, path: str, headers: Json) -> tuple[str, Json]:
    """The host and key that LiteLLM would have given the OpenAI SDK."""
    from litellm.llms.openai.common_utils import get_openai_credentials

    base = call.get("base_url") or call.get("api_base")
    name = litellm.model_alias_map.get(call["model"], call["model"])
    _, _, key, base = litellm.get_llm_provider(
        name, call.get("custom_llm_provider"), base, call.get("api_key")
    )
    key, organization = key or call.get("api_key"), call.get("organization")
    found = get_openai_credentials(base, key, organization)
    ours: Json = {"Authorization": f"Bearer {key or litellm.api_key}"}
    if provider == "openai":  # OpenAI's own key and ids go to no other provider
        ours = {
            "Authorization": f"Bearer {found.api_key}",
            "OpenAI-Organization": found.organization,
            "OpenAI-Project": os.environ.get("OPENAI_PROJECT_ID"),
        }
    return found.api_base.rstrip("/") + path, ours | headers
