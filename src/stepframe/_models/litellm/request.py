"""LiteLLM builds the request, and our own HTTP client sends it.

`litellm.completion` gets a `client` or a `logger_fn` that hands the request back unsent. So keys,
routing and translation are LiteLLM's, while its slow and lossy stream wrapper is left out.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from types import SimpleNamespace
from typing import Any

from stepframe._models.attachments import Attachment
from stepframe._models.blocks import without_blocks
from stepframe._models.http import Post
from stepframe._models.litellm import addresses, loading
from stepframe._models.litellm.addresses import Built
from stepframe._models.litellm.errors import as_model_error
from stepframe._models.litellm.files import put_back, set_aside
from stepframe._models.model import Profile
from stepframe._models.providers.base import Api, Outgoing
from stepframe._models.providers.registry import APIS, api_of, route_of, rules_of
from stepframe._models.secrets import secrets_in
from stepframe._types.errors import AuthError, ModelError
from stepframe._types.json import Json, copied, copy_json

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


@dataclass
class Call:
    """The arguments of `litellm.completion`, and what we add to the body that it builds."""

    arguments: Json = field(repr=False)
    outgoing: Outgoing = field(repr=False)
    files: dict[str, Attachment] = field(repr=False)  # by their placeholders
    has_provider_tools: bool = False
    posted: Post | None = field(default=None, repr=False)

    @classmethod
    def of(cls, request: Json, profile: Profile, model: str) -> Call:
        arguments = {"stream_options": {"include_usage": True}, **request}
        arguments.update(model=model, stream=True, max_retries=0)
        arguments.pop("finish_reasons", None)
        outgoing = Outgoing(profile, tools=request.get("tools") or [])
        messages, files = set_aside(request["messages"], rules_of(profile).places_files)
        arguments["messages"] = _take_blocks(messages, outgoing)
        if "tools" in request and "tools" in (extra := request.get("extra_body") or {}):
            arguments["extra_body"] = {key: value for key, value in extra.items() if key != "tools"}
            outgoing.extra_tools = list(extra["tools"] or ())
        outgoing.extra_tools += arguments.pop("provider_tools", ())
        rules_of(profile).finish_call(arguments, profile)
        return cls(arguments, outgoing, files, "provider_tools" in request)

    @property
    def profile(self) -> Profile:
        return self.outgoing.profile

    def copy(self) -> Json:
        """LiteLLM edits its arguments, and would send a lone surrogate, which providers refuse."""
        return {
            name: copied(value) if name in ("messages", "tools") else copy_json(value)
            for name, value in self.arguments.items()
        }

    def post(self, api: Api, url: str, headers: Json, body: Any, streams: bool = True) -> Post:
        """The request that LiteLLM has built, with our changes to it."""
        headers = {k: str(v) for k, v in headers.items() if v not in (None, "Bearer None")}
        if self.profile.provider == "openai":
            headers = addresses.with_openai_headers(headers)
        values = body if isinstance(body, dict) else json.loads(body)
        if api.sets_stream and streams:
            values["stream"] = True
        ours = [r if r and r["api"] == api.name else None for r in self.outgoing.replies]
        if self.files:
            put_back(values, self.files, api)
        if api.edit(values, replace(self.outgoing, replies=ours)) or self.files or values is body:
            headers, body = addresses.signed_again(self.arguments, url, headers, values)
        data = body.encode() if isinstance(body, str) else body
        self.posted = Post(url, headers, data, api, self.arguments.get("timeout"))
        return self.posted


def _take_blocks(messages: list[Json], outgoing: Outgoing) -> list[Json]:
    """The messages for LiteLLM. A paused reply and its continuation are one reply to it."""
    neutral: list[Json] = []
    for message in messages:
        if message["role"] == "assistant":
            if reply := message.get("provider_blocks"):
                message = without_blocks(message) | APIS[reply["api"]].for_litellm(reply["blocks"])
            if neutral and neutral[-1]["role"] == "assistant":
                first = outgoing.replies.pop()
                blocks = first and reply and {"blocks": first["blocks"] + reply["blocks"]}
                reply = first and reply and blocks and first | reply | blocks
            outgoing.replies.append(reply)
        neutral.append(message)
    return neutral


def build_post(call: Call) -> Post | None:
    """The request, or `None` where LiteLLM must send it and read the reply itself."""
    litellm, route, provider = loading.litellm(), route_of(call.profile), call.profile.provider
    if route is None or _needs_wrapper(litellm, call.arguments, route.litellm_can_stream):
        if call.has_provider_tools:
            _check_stream(litellm, call)
        return None
    try:
        with loading.quiet():
            url, headers, body, streams = _unsent(litellm, call, route.logs_request)
            if url.startswith("/"):
                url, headers = addresses.of_sdk(call.arguments, provider, url, headers, body)
            api = api_of(call.profile, url)
            if api is None or not (streams or api.sets_stream):
                return None
            post = call.post(api, url, headers, body)
    except Exception as error:
        failure = as_model_error(error, call.arguments)
    else:
        if secrets_in(post.headers) or "key=" in url or not _is_providers_host(url, call.arguments):
            return post
        variable = f"{provider.removesuffix('_chat').upper()}_API_KEY"
        failure = AuthError(
            f"No API key for {call.profile.name}. Set {variable}, or pass api_key=."
        )
    failure.sent = failure.retryable = False
    raise failure


def _check_stream(litellm: Any, call: Call) -> None:
    """Unless the reply streams, we cannot read the provider's calls, sources and fees in it."""
    model, provider = call.arguments["model"].partition("responses/")[2], call.profile.provider
    with loading.quiet():
        if not model or litellm.utils.supports_native_streaming(model, provider):
            return
    raise ModelError(
        f"{call.profile.name} cannot have the provider's tools while LiteLLM's callbacks, cache or "
        "client are in use, since LiteLLM does not know the model and so does not stream it.",
        sent=False,
    )


def _unsent(litellm: Any, call: Call, is_logged: bool) -> tuple[Any, ...]:
    if call.profile.provider == "azure":  # its SDK client cannot be stood in for
        is_logged = not uses_responses(call.arguments)
    taker: Json = {"logger_fn": _take_logged} if is_logged else {"client": _client()}
    try:
        with closing(litellm.completion(**call.copy() | taker)) as wrapper:
            next(wrapper)  # some routes send on the first read
    except Built as built:
        return built.args
    raise ModelError("LiteLLM sent the request by itself. Please report this bug.")


def uses_responses(arguments: Json) -> bool:
    from litellm.responses.bridge_check import chat_request_ends_in_responses_api

    return bool(chat_request_ends_in_responses_api(arguments))


def _needs_wrapper(litellm: Any, arguments: Json, can_stream: bool) -> bool:
    if not can_stream:
        return "mock_response" in arguments or "mock_tool_calls" in arguments
    settings = (getattr(litellm, name, None) for name in _WRAPPER_SETTINGS)
    return (
        # LiteLLM adds "cache" to its callbacks by itself.
        any(value and value != ["cache"] for value in settings)
        or not _WRAPPER_OPTIONS.isdisjoint(arguments)
        or litellm.ssl_verify is not True
        or "SSL_VERIFY" in os.environ
        or "SSL_CERTIFICATE" in os.environ
    )


def _is_providers_host(url: str, arguments: Json) -> bool:
    """A server of the user's own may need no key."""
    own = arguments.get("api_base") or arguments.get("base_url")
    if own or arguments["model"].startswith(("hosted", "litellm", "ollama")):
        return False
    return bool(re.match(r"https://(api\.|openrouter\.|generativelanguage\.|dashscope)", url))


@cache
def _client() -> Any:
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    class Taker(HTTPHandler):  # type: ignore[misc]
        """Stands in for LiteLLM's own HTTP handler, and for the OpenAI SDK's client."""

        api_key, _base_url = "", SimpleNamespace(_uri_reference="")
        _strict_response_validation = False

        def __init__(self) -> None:
            self._client, self._owns_client = None, False

        def post(self, url: str, *, stream: bool = False, **given: Any) -> None:
            raise Built(*read_post(url, given), stream)

    return Taker()


def read_post(url: Any, given: Json) -> tuple[str, Json, Any]:
    """The URL, headers and body in the arguments of a handler's `post`, or of the SDK's."""
    from urllib.parse import urlencode

    url, options = str(url), given.get("options", {})
    headers = {k: v for k, v in options.get("headers", {}).items() if "Stainless" not in k}
    body = given.get("json") or given.get("data") or given.get("content")
    if "body" in given:
        body = {**given["body"], **options.get("extra_json", {})}
    if query := given.get("params") or options.get("params"):
        url += f"{'&' if '?' in url else '?'}{urlencode(query)}"
    return url, dict(given.get("headers") or headers), body


def _take_logged(details: Json) -> None:
    sent = details["additional_args"]
    body = sent["complete_input_dict"]
    if "azure_ad_token" not in sent["headers"]:
        raise Built(sent["api_base"], sent["headers"], body, True)
    # These are the arguments for Azure's SDK, which would add the address and the key.
    headers, query = body.pop("extra_headers", None) or {}, body.pop("extra_query", None)
    body |= body.pop("extra_body", None) or {}
    raise Built(read_post("/chat/completions", {"params": query})[0], headers, body, True)
