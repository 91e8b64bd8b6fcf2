"""Who takes part. Each name is a module in drivers/, which only its own venv can import."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

from routes import ROUTES

CHECKOUT = Path(__file__).resolve().parents[2]
MODES = ("sync", "async")


class Driver(NamedTuple):
    role: Literal["stepframe", "peer", "floor"]
    packages: tuple[str, ...]
    routes: tuple[str, ...] = ("openai",)
    modes: tuple[str, ...] = MODES
    slow: tuple[str, ...] = ()  # scenarios that it plays at a smaller size, to bound the run


class Entrant(NamedTuple):
    """One row of a table."""

    driver: str
    route: str
    mode: str


EDITABLE = ("--editable", str(CHECKOUT))
TWO_ROUTES = ("openai", "anthropic")
SLOW_STEPS = ("long", "swarm")
SLOW_CHUNKS_TOO = ("stream", *SLOW_STEPS)

DRIVERS = {
    "stepframe": Driver("stepframe", EDITABLE, tuple(ROUTES)),
    "stepframe_direct": Driver("stepframe", EDITABLE),
    "llm": Driver("peer", ("llm",), slow=SLOW_STEPS),
    "agno": Driver("peer", ("agno", "openai", "anthropic"), TWO_ROUTES),
    "pydantic_ai": Driver(
        "peer", ("pydantic-ai-slim[openai,anthropic]",), TWO_ROUTES, ("async",), SLOW_STEPS
    ),
    "langgraph": Driver("peer", ("langchain", "langgraph", "langchain-openai"), slow=("swarm",)),
    "openai_agents": Driver("peer", ("openai-agents",), modes=("async",), slow=("swarm",)),
    "aiide": Driver("peer", ("aiide==0.0.8",), modes=("sync",), slow=SLOW_CHUNKS_TOO),
    "stock_litellm": Driver("floor", ("litellm>=1.115.1,<2",), tuple(ROUTES), slow=SLOW_CHUNKS_TOO),
    "raw_urllib3": Driver("floor", ("urllib3",), modes=("sync",)),
    "raw_aiohttp": Driver("floor", ("aiohttp",), modes=("async",)),
}
