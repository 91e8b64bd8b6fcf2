"""Addresses, keys and signatures that LiteLLM leaves to a vendor's SDK, or has already made."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from stepframe._models.litellm import loading
from stepframe._types.json import Json, encode

_SDK_HEADERS = ("x-stainless", "accept", "connection", "content-", "host", "user-agent")


class Built(BaseException):
    """Carries a request out of LiteLLM or an SDK, past their `except Exception` blocks."""


def of_sdk(call: Json, provider: str, path: str, headers: Json, body: Json) -> tuple[str, Json]:
    """The URL and the headers with which the OpenAI SDK would have sent this."""
    if provider != "azure":
        base, key, organization = openai_credentials(call, provider)
        ours = {"Authorization": f"Bearer {key}", "OpenAI-Organization": organization}
        return base.rstrip("/") + path, ours | headers
    client = azure_client(call, is_async=False).copy(http_client=_unsending_client())
    path, _, query = path.partition("?")
    try:
        client.post(path, body={"model": body["model"]}, cast_to=object)
    except Built as built:
        (request,) = built.args
    own = {k: v for k, v in request.headers.items() if not k.startswith(_SDK_HEADERS)}
    return str(request.url) + (
        query and f"{'&' if request.url.query else '?'}{query}"
    ), own | headers


@cache
def _unsending_client() -> Any:
    import httpx

    def take(request: Any) -> Any:
        raise Built(request)

    return httpx.Client(transport=httpx.MockTransport(take), trust_env=False)


def openai_credentials(call: Json, provider: str) -> tuple[str, str | None, str | None]:
    """The base URL, key and organization. OpenAI's own key and ids go to no other provider."""
    from litellm.llms.openai.common_utils import get_openai_credentials

    litellm = loading.litellm()
    name = litellm.model_alias_map.get(call["model"], call["model"])
    base, key = call.get("base_url") or call.get("api_base"), call.get("api_key")
    _, _, own_key, base = litellm.get_llm_provider(name, call.get("custom_llm_provider"), base, key)
    found = get_openai_credentials(base, own_key or key, call.get("organization"))
    if provider == "openai":
        return found.api_base, found.api_key, found.organization
    return found.api_base, own_key or key or litellm.api_key, None


def with_openai_headers(headers: dict[str, str]) -> dict[str, str]:
    """What the OpenAI SDK adds from the environment. LiteLLM's Responses route does not use it."""
    lines = (
        line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    )
    added = {
        "openai-organization": os.environ.get("OPENAI_ORG_ID"),
        "openai-project": os.environ.get("OPENAI_PROJECT_ID"),
        **{name.strip().lower(): value for name, colon, value in lines if colon},
    }
    return {name: value for name, value in added.items() if value} | headers


def azure_client(call: Json, is_async: bool) -> Any:
    """The SDK client that LiteLLM makes, and keeps, for this call."""
    litellm = loading.litellm()
    main, secret = litellm.main, litellm.main.get_secret_str
    base = call.get("base_url") or call.get("api_base") or litellm.api_base
    base = base or secret("AZURE_API_BASE")
    version = call.get("api_version") or litellm.api_version
    version = version or main.default_azure_api_version(base, secret("AZURE_API_VERSION"))
    settings = {name: value for name, value in call.items() if name not in ("messages", "tools")}
    if key := call.get("api_key"):
        settings.update(azure_ad_token=None, azure_ad_token_provider=None)
    elif not main.has_explicit_azure_entra_credentials(settings):
        key = litellm.api_key or litellm.azure_key
        key = key or secret("AZURE_OPENAI_API_KEY") or secret("AZURE_API_KEY")
    return main.azure_chat_completions.get_azure_openai_client(
        api_version=main.azure_chat_completions.chat_client_api_version(base, version),
        api_base=base,
        api_key=key,
        model=call["model"].removeprefix("azure/"),
        _is_async=is_async,
        litellm_params=settings,
    )


def signed_again(
    call: Json, url: str, headers: dict[str, str], body: Json
) -> tuple[dict[str, str], bytes]:
    """The headers and bytes for a body that we have changed. Amazon's signature covers the body."""
    signature = headers.get("Authorization", "")
    if not signature.startswith("AWS4-"):
        return headers, encode(body)
    from litellm.llms.bedrock.base_aws_llm import SIGV4_COMPUTED_HEADERS, BaseAWSLLM

    _, _, region, service, _ = signature.partition("Credential=")[2].partition(",")[0].split("/")
    stale = (*SIGV4_COMPUTED_HEADERS, "content-length")
    headers = {name: value for name, value in headers.items() if name.lower() not in stale}
    settings = {name: value for name, value in call.items() if name not in ("messages", "tools")}
    settings["aws_region_name"] = region
    signed: tuple[dict[str, str], bytes] = BaseAWSLLM()._sign_request(
        service, headers, settings, body, url
    )
    return signed
