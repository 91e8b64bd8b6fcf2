"""The client that LiteLLM's own stream is given: it follows no redirect, and lets us see the bytes.

A redirect would take the key and the conversation to another host.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from stepframe._models.http import Post
from stepframe._models.litellm import addresses, loading
from stepframe._models.litellm.files import refuse
from stepframe._models.litellm.request import Call, read_post, uses_responses
from stepframe._models.providers.registry import api_of, route_of
from stepframe._types.json import Json

Listener = Callable[[Post, bytes], None]  # is given each piece of the reply, and then no bytes

# LiteLLM's routes that take a client of another kind, or none.
_OTHER_ROUTES = ("azure_text", "text_completion_openai", "aiohttp_openai", "custom_providers")
_BRIDGED: ContextVar[Any] = ContextVar("stepframe_bridged_client", default=None)
_bridging: set[int] = set()  # our calls that are under way
_bridge_lock = threading.Lock()


async def acompletion(arguments: Json) -> Any:
    """`litellm.acompletion`, whose bridge to the Responses API would drop `client`."""
    from litellm.completion_extras import responses_api_bridge

    handler, token = (
        responses_api_bridge.transformation_handler,
        _BRIDGED.set(arguments.get("client")),
    )
    with _bridge_lock:
        _bridging.add(id(token))
        handler.transform_request = partial(_with_client, handler)
    try:
        return await loading.litellm().acompletion(**arguments)
    finally:
        with _bridge_lock:
            _bridging.remove(id(token))
            if not _bridging:  # the bridge is LiteLLM's own again once our last call is past it
                del handler.transform_request
        _BRIDGED.reset(token)


def _with_client(handler: Any, *args: Any, **kwargs: Any) -> Any:
    """It changes nothing for a call that is not ours."""
    request = type(handler).transform_request(handler, *args, **kwargs)
    if client := _BRIDGED.get():
        _BRIDGED.set(None)  # a callback may make a request of its own
        request["client"] = client
    return request


def arguments_for(call: Call, listener: Listener, is_async: bool) -> Json:
    """The arguments of `litellm.completion`, with our client in them where it can take one."""
    arguments = call.copy()
    route = "" if uses_responses(arguments) else _route(call)
    if route in ("custom_openai", "azure", *_OTHER_ROUTES) or not route_of(call.profile):
        refuse(call.files)  # we do not see the body
    if route in ("custom_openai", "azure"):
        if extra := call.outgoing.extra_tools:
            tools = [*arguments.get("tools", ()), *extra]
            arguments["extra_body"] = (arguments.get("extra_body") or {}) | {"tools": tools}
        client = arguments.get("client") or _sdk_client(call, route, is_async)
    elif route in _OTHER_ROUTES:
        return arguments
    else:
        client = _handler(call, listener, is_async)
    return arguments | {"client": client} if client else arguments


def _route(call: Call) -> str:
    provider, stages = call.profile.provider, loading.litellm().main._COMPLETION_ROUTE_STAGES
    model = call.arguments["model"].removeprefix(f"{provider}/")
    found = next(filter(None, (stage(model, provider, False) for stage in stages)), None)
    return str(getattr(found, "__name__", "")).removeprefix("_complete_")


def _shared_handler(arguments: Json, is_async: bool) -> Any:
    from litellm.llms.custom_httpx import http_handler

    settings = {"follow_redirects": False, "ssl_verify": arguments.get("ssl_verify")}
    if not is_async:
        return http_handler.get_httpx_client(settings)
    return http_handler.get_async_httpx_client(
        "stepframe", settings, arguments.get("shared_session")
    )


def _sdk_client(call: Call, route: str, is_async: bool) -> Any:
    litellm, arguments = loading.litellm(), call.arguments
    if litellm.aclient_session if is_async else litellm.client_session:
        return None  # the user's own
    if route == "azure":
        client = addresses.azure_client(arguments, is_async)
    else:
        base, key, organization = addresses.openai_credentials(arguments, call.profile.provider)
        if not key:
            return None  # LiteLLM finds another way to sign in, or says that there is none
        client = litellm.main.openai_chat_completions.get_openai_client(
            is_async, key, base, max_retries=0, organization=organization
        )
    return client.copy(http_client=_shared_handler(arguments, is_async).client)


def _handler(call: Call, listener: Listener, is_async: bool) -> Any:
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler

    kind, inner = AsyncHTTPHandler if is_async else HTTPHandler, call.arguments.get("client")
    if not isinstance(inner, kind):
        inner = _shared_handler(call.arguments, is_async)

    def post(url: Any, **given: Any) -> Any:
        ours, given = _edited(call, url, given)
        return _tapped(inner.post(url, **given), ours, listener)

    async def apost(url: Any, **given: Any) -> Any:
        ours, given = _edited(call, url, given)
        return _tapped(await inner.post(url, **given), ours, listener)

    handler = kind(client=inner.client)
    handler.post = apost if is_async else post
    return handler


def _edited(call: Call, url: Any, given: Json) -> tuple[Post | None, Json]:
    """The same request as we would have sent ourselves, if it is of an API that we read."""
    address, headers, body = read_post(url, given)
    api = api_of(call.profile, address)
    if api is None or not body or not (given.get("stream") or api.sets_stream):
        refuse(call.files)
        return None, given
    post = call.post(api, address, headers, body, streams=bool(given.get("stream")))
    rest = {key: value for key, value in given.items() if key not in ("json", "content")}
    return post if given.get("stream") else None, rest | {
        "headers": post.headers,
        "data": post.body,
    }


def _tapped(response: Any, post: Post | None, listener: Listener) -> Any:
    if post is None:
        return response
    read, aread = response.iter_bytes, response.aiter_bytes

    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        for received in read():
            listener(post, received)
            yield received
        listener(post, b"")

    async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        async for received in aread():
            listener(post, received)
            yield received
        listener(post, b"")

    response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
    return response
