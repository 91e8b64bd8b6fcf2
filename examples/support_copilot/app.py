"""A support copilot on the web: python examples/support_copilot/app.py

No agent outlives its request. Each one is built from the store, so a restart loses nothing,
not even a refund that waits for approval.
"""

import argparse
import asyncio
import hashlib
import json
import logging
import secrets
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, StreamingResponse

from stepframe import Agent, HistoryError, tool

log = logging.getLogger("support_copilot")
PAGE = Path(__file__).with_name("index.html").read_text(encoding="utf-8")
COOKIE, TOKEN_LENGTH = "copilot_visitor", 64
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
def refund(order_id: str) -> str:
    """Refund an order in full."""
    usd = look_up_order(order_id)["usd"]
    log.info("Refunded %s", order_id)  # your payment system goes here
    return f"Refunded ${usd:.2f} for {order_id}."


def session_of(request: Request) -> str:
    """The visitor's session. Only the cookie names it, and the store holds only its hash."""
    # SameSite alone would let in a page on another port of this host.
    own_origin = f"{request.url.scheme}://{request.url.netloc}"
    if request.method != "GET" and request.headers.get("origin") != own_origin:
        raise HTTPException(403, "Only the copilot's own page may send this.")
    token = request.cookies.get(COOKIE, "")
    if len(token) != TOKEN_LENGTH:
        raise HTTPException(401, "There is no session. Reload the page.")
    return hashlib.sha256(token.encode()).hexdigest()


def copilot(request: Request, session: Annotated[str, Depends(session_of)]) -> Agent:
    """A plain function, so FastAPI reads the store in a worker thread."""
    return Agent(
        "You help a shop's support staff. Look an order up before you refund it. Be brief.",
        tools=[look_up_order, refund],
        max_steps=8,
        db=request.app.state.db,
        session=session,
    )


Copilot = Annotated[Agent, Depends(copilot)]
app = FastAPI(openapi_url=None)
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
app.state.db = "support_copilot.db"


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


@app.get("/history")
def history(agent: Copilot) -> dict:
    frame = agent.messages
    rows = frame.loc[frame.role != "system", ["role", "content", "arguments", "response", "status"]]
    waiting = {row.content["id"] for row in rows.itertuples() if row.status == "needs_approval"}
    return {
        "rows": rows.to_dict("records"),
        "waiting": [call for call in agent.pending if call.tool_call_id in waiting],
    }


@app.post("/decide")
def decide(agent: Copilot, id: Annotated[str, Body()], approve: Annotated[bool, Body()]) -> None:
    try:
        agent.approve(id) if approve else agent.reject(id, "The operator declined.")
    except HistoryError:
        raise HTTPException(409, "That call is not waiting for a decision.") from None


@app.post("/chat")
def chat(
    agent: Copilot, message: Annotated[str | None, Body(embed=True, max_length=4000)] = None
) -> StreamingResponse:
    """One delta a line. With no message, carry on after a decision or a break."""
    try:
        deltas = agent.achat(message)
    except HistoryError:
        raise HTTPException(409, "Approve or reject the open call first.") from None
    except ValueError:
        raise HTTPException(422, "The message is blank.") from None
    return StreamingResponse(lines(deltas), media_type="application/x-ndjson")


async def lines(deltas):
    """The turn has a task of its own, which is cancelled once when the browser leaves.

    Starlette cancels this generator at every `await`, which would cut the turn's clean-up short.
    """
    queue = asyncio.Queue()

    async def run_turn():
        try:
            async for delta in deltas:
                queue.put_nowait(delta)
        except HistoryError:
            queue.put_nowait({"type": "error", "text": "Another tab is using this conversation."})
        except Exception:
            log.exception("The turn failed")  # the details are for the operator of the server
            queue.put_nowait({"type": "error", "text": "That failed. The server's log says why."})
        finally:
            queue.put_nowait(None)

    turn = asyncio.create_task(run_turn())
    try:
        while delta := await queue.get():
            yield json.dumps(delta) + "\n"
    finally:
        turn.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A support copilot, on this machine only.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--db", default=app.state.db, help="a SQLite path or a postgresql:// URL")
    arguments = parser.parse_args()
    app.state.db = arguments.db
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    uvicorn.run(app, host="127.0.0.1", port=arguments.port)
