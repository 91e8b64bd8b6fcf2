"""The client that the conformance suite drives: `conformance_client.py stepframe|sdk URL`.

Both clients get the same OAuth object, and call each tool once with the same arguments. Every
request goes to the suite's own servers on loopback.
"""

import asyncio
import json
import os
import sys
import time
import uuid
from urllib.parse import urlsplit

import httpx2
import jwt
import mcp
from mcp.client import oauth

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
CLIENT_ID_URL = "https://conformance-test.local/client-metadata.json"  # an id; no one fetches it
ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}}


def loopback_client():
    async def check(request):
        assert request.url.host in ("localhost", "127.0.0.1"), f"{request.url} is not on loopback"

    return httpx2.AsyncClient(event_hooks={"request": [check]}, follow_redirects=True)


def issuer_of(url):
    """A real client is configured with its issuer. The suite picks a new port in each run."""
    origin = "{}://{}".format(*urlsplit(url))
    metadata = httpx2.get(f"{origin}/.well-known/oauth-protected-resource/mcp").json()
    return metadata["authorization_servers"][0]


async def sign(audience):
    claims = {"iss": GIVEN["client_id"], "sub": GIVEN["client_id"], "aud": audience}
    claims |= {"exp": int(time.time()) + 300, "jti": uuid.uuid4().hex}
    return jwt.encode(claims, GIVEN["private_key_pem"], GIVEN["signing_algorithm"])


async def exchange_identity(grant):
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": GIVEN["idp_id_token"],
        "client_id": GIVEN["idp_client_id"],
        "audience": grant.issuer,
        "resource": grant.resource,
    }
    async with loopback_client() as http:
        return (await http.post(GIVEN["idp_token_endpoint"], data=form)).json()["access_token"]


def auth_for(url):
    if not SCENARIO.startswith("auth/"):
        return None
    if "client-credentials" in SCENARIO:
        secret = GIVEN.get("client_secret")
        return oauth.ClientCredentialsAuth(
            url,
            issuer=issuer_of(url),
            client_id=GIVEN["client_id"],
            client_secret=secret,
            assertion_provider=None if secret else sign,
            scopes=[],
            http_client_factory=loopback_client,
        )
    settings, visits = {}, []
    if "client_id" in GIVEN:
        credentials = {name: GIVEN[name] for name in ("client_id", "client_secret")}
        settings["client"] = oauth.RegisteredClient(issuer=issuer_of(url), **credentials)
    if "idp_id_token" in GIVEN:
        settings |= {"grant": oauth.jwt_bearer(exchange_identity), "scopes": []}

    async def visit(address):
        async with loopback_client() as browser:
            await browser.get(address)

    async def open_url(address):
        visits.append(asyncio.create_task(visit(address)))

    return oauth.BrowserAuth(
        "conformance",
        client_metadata_url=CLIENT_ID_URL,
        server_settings={url: oauth.ServerSettings(**settings)},
        http_client_factory=loopback_client,
        open_url=open_url,
    )


def with_stepframe(url):
    from stepframe import Agent, ToolCall
    from stepframe.mcp import MCPServer
    from stepframe.testing import ScriptedModel

    with MCPServer(url=url, auth=auth_for(url), on_elicit=lambda message, schema: {}) as server:
        for tool in server.current_tools():
            name = tool.tool_def()["function"]["name"]
            model = ScriptedModel(ToolCall(name, ARGUMENTS.get(name, {})), "Done.")
            for delta in Agent(model=model, tools=[server]).chat("Go"):
                if delta["type"] == "tool_response" and delta["status"] != "ok":
                    sys.exit(delta["response"])


async def with_sdk(url):
    async def accept(context, params):
        """The SDK leaves a form's defaults to its user."""
        fields = params.requested_schema["properties"]
        content = {name: field["default"] for name, field in fields.items() if "default" in field}
        return mcp.types.ElicitResult(action="accept", content=content)

    async with mcp.Client(url, auth=auth_for(url), elicitation_callback=accept) as client:
        try:
            tools = (await client.list_tools()).tools
        except mcp.MCPError:
            if client.server_capabilities.tools:
                raise
            tools = []
        for tool in tools:
            await client.call_tool(tool.name, ARGUMENTS.get(tool.name, {}))


if sys.argv[1] == "sdk":
    asyncio.run(with_sdk(sys.argv[2]))
else:
    with_stepframe(sys.argv[2])
