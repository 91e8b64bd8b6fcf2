"""What Azure, Vertex AI and Bedrock refuse, beyond the rules of the models that they serve."""

import re
from dataclasses import replace
from functools import cache
from urllib.parse import parse_qs, urlsplit

from ..accounts import AWS_KEYS, DEPLOYMENTS, VERTEX_TOKEN
from . import anthropic, gemini, openai
from .common import NAME, require, require_match


def check_azure(request, server):
    url = urlsplit(request.path)
    require(request.headers["api-key"] or request.headers["authorization"], "Access denied", 401)
    require("/v1/" in url.path or "api-version" in parse_qs(url.query), "Resource not found", 404)
    in_path = re.search("/deployments/([^/]+)", url.path)
    deployment = in_path[1] if in_path else request.model
    require(deployment in DEPLOYMENTS, "The API deployment for this resource does not exist.", 404)
    check = openai.check_responses if url.path.endswith("/responses") else openai.check_chat
    check(replace(request, model=DEPLOYMENTS[deployment]), server)


def check_vertex(request, server):
    require(request.headers["authorization"] == f"Bearer {VERTEX_TOKEN}", "Unauthenticated", 401)
    if "/publishers/google/" in request.path:
        return gemini.check(request, server)
    require(request.body.get("anthropic_version"), "anthropic_version: Field required")
    require("model" not in request.body, "model: Extra inputs are not permitted")
    anthropic.check(request, server)


def check_bedrock(request, server):
    from botocore.validate import ParamValidator

    body = request.body
    _check_signature(request, server)
    report = ParamValidator().validate({"modelId": request.model, **body}, _converse_shape())
    require(not report.has_errors(), report.generate_report())
    roles = [message["role"] for message in body["messages"]]
    require(roles[0] == "user", "A conversation must start with a user message.")
    require(all(a != b for a, b in zip(roles, roles[1:], strict=False)), "Roles must alternate.")
    require(request.tools or not request.calls, "toolConfig must be defined to use tool blocks.")
    require_match("[a-zA-Z0-9_.:-]{1,64}", [id for id, _, _ in request.calls], "toolUseId")
    require_match(NAME, request.tools + [name for _, name, _ in request.calls], "name")
    view = request.as_anthropic
    if "claude" not in request.model:  # only Claude is cut short by the default
        view = replace(view, body=view.body | {"max_tokens": 1})
    anthropic.check(view, server)


@cache
def _converse_shape():
    import botocore.session

    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    return service.operation_model("ConverseStream").input_shape


def _check_signature(request, server):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    given = request.headers["authorization"] or ""
    if given.startswith("Bearer "):
        return
    found = re.search("SignedHeaders=(.+), Signature=(.+)", given)
    require(found, "Missing Authentication Token", 403)
    headers = {name: request.headers[name] for name in found[1].split(";")}
    signed = AWSRequest("POST", server.url + request.path, headers, request.raw)
    signed.context["timestamp"] = request.headers["x-amz-date"]
    auth = SigV4Auth(Credentials(*AWS_KEYS), "bedrock", "us-east-1")
    expected = auth.signature(auth.string_to_sign(signed, auth.canonical_request(signed)), signed)
    require(found[2] == expected, "The request signature does not match.", 403)
