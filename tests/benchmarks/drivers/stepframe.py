"""Stepframe with its default settings, through LiteLLM."""

from typing import Any

from routes import Route
from workload import MAX_STEPS, SYSTEM, OnText, Tool

from stepframe import Agent


def connect(route: Route) -> dict[str, Any]:
    return route.litellm


def build(address: dict[str, Any], tools: list[Tool]) -> Agent:
    return Agent(SYSTEM, tools=tools, max_steps=MAX_STEPS, **address)


def build_parallel(address: dict[str, Any], tools: list[Tool]) -> Agent:
    return build({**address, "parallel_tools": True}, tools)


def run(agent: Agent, prompt: str, on_text: OnText) -> None:
    for delta in agent.chat(prompt):
        if delta["type"] == "text":
            on_text(delta["delta"])


async def arun(agent: Agent, prompt: str, on_text: OnText) -> None:
    async for delta in agent.achat(prompt):
        if delta["type"] == "text":
            on_text(delta["delta"])
