"""A support copilot on the web: python examples/support_copilot/app.py

No agent outlives its request. Each one is built from the store, so a restart loses nothing,
not even a refund that waits for approval.
"""

import argparse
import asyncio
import hashlib
import logging
import secrets
import sys
from contextlib import ExitStack
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse

from stepframe import Agent, ToolCall, tool
from stepframe.ag_ui import endpoint

log = logging.getLogger("support_copilot")
PAGE = Path(__file__).with_name("index.html").read_text(encoding="utf-8")
COOKIE, TOKEN_LENGTH, MESSAGE_LENGTH = "copilot_visitor", 64, 4000
ORDERS = {
    "A100": {"item": "Kettle", "usd": 39.0, "status": "delivered"},
    "A101": {"item": "Desk lamp", "usd": 24.5, "status": "in transit"},
}


def look_up_order(order_id: str) -> dict:
    """The item, price and status of an order."""
    if order_id not in ORDERS:
        raise ValueError(f"There is no order {order_id}. Ask the customer to check the number.")
    return ORDERS[order_id]


@tool(needs_approval=True)
def refund(order_id: str, usd: float) -> str:
    """Refund an order, in full or in part."""
    log.info("Refunded $%.2f for %s", usd, order_id)  # your payment system goes here
    return f"Refunded ${usd:.2f} for {order_id}."


def may_approve(request: Request, call: ToolCall, arguments: dict) -> bool:
    """Any visitor may approve up to the order's price. Check who is signed in here."""
    order = ORDERS.get(arguments["order_id"])
    return order is not None and 0 < arguments["usd"] <= order["usd"]


def session_of(request: Request) -> str:
    """The visitor's session. Only the cookie names it, and the store holds only its hash."""
    # SameSite alone would let in a page on another port of this host.
    own_origin = f"{request.url.scheme}://{request.url.netloc}"
    if request.headers.get("origin") != own_origin:
        raise HTTPException(403, "Only the copilot's own page may send this.")
    token = request.cookies.get(COOKIE, "")
    if len(token) != TOKEN_LENGTH:
        raise HTTPException(401, "There is no session. Reload the page.")
    return hashlib.sha256(token.encode()).hexdigest()


async def copilot(request: Request, thread_id: str) -> Agent:
    """A visitor has one conversation, so the thread that the client names is ignored."""
    session = session_of(request)
    said = (m["content"] for m in (await request.json())["messages"] if m["role"] == "user")
    if not all(isinstance(text, str) and len(text) <= MESSAGE_LENGTH for text in said):
        raise HTTPException(400, f"A message is text of at most {MESSAGE_LENGTH} characters.")
    return await asyncio.to_thread(  # building a stored agent reads the database
        Agent,
        "You help a shop's support staff. Look an order up before you refund it. Be brief.",
        tools=[look_up_order, refund],
        max_steps=8,
        db=app.state.db,
        session=session,
        **app.state.model,
    )


app = FastAPI(openapi_url=None)
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
app.add_route("/agent", endpoint(copilot, may_approve=may_approve))
app.state.db, app.state.model = "support_copilot.db", {}


@app.get("/")
def page(request: Request) -> HTMLResponse:
    nonce = secrets.token_hex(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
        "connect-src 'self'; frame-ancestors 'none'"  # no other site can frame Approve
    )
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    response = HTMLResponse(PAGE.replace("NONCE", nonce), headers=headers)
    if len(request.cookies.get(COOKIE, "")) != TOKEN_LENGTH:
        token = secrets.token_hex(TOKEN_LENGTH // 2)
        response.set_cookie(COOKIE, token, max_age=30 * 86400, httponly=True, samesite="lax")
    return response


def start_local_model(servers: ExitStack) -> dict:
    sys.path.append(str(Path(__file__).parents[1]))
    import local_model

    try:
        return {**local_model.SETTINGS, "api_base": servers.enter_context(local_model.serve())}
    except local_model.LocalModelError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A support copilot, on this machine only.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--db", default=app.state.db, help="a SQLite path or a postgresql:// URL")
    parser.add_argument("--local", action="store_true", help="run SmolLM3-3B on this computer")
    arguments = parser.parse_args()
    app.state.db = arguments.db
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    with ExitStack() as servers:
        app.state.model = start_local_model(servers) if arguments.local else {}
        uvicorn.run(app, host="127.0.0.1", port=arguments.port)
