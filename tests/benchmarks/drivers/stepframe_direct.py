"""Stepframe with its default settings, straight to a Chat Completions server."""

from typing import Any

from routes import API_KEY, Route

from drivers.stepframe import arun, build, build_parallel, run
from stepframe import OpenAICompatible

__all__ = ["arun", "build", "build_parallel", "connect", "run"]


def connect(route: Route) -> dict[str, Any]:
    return {"model": OpenAICompatible(route.model, route.url, API_KEY)}
