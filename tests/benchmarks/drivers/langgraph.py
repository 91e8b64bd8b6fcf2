"""LangChain's create_agent (a LangGraph graph), no checkpointer, tracing off."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from routes import API_KEY, Route
from workload import MAX_STEPS, SYSTEM, OnText, Tool

OPTIONS = {"config": {"recursion_limit": 2 * MAX_STEPS}, "stream_mode": "messages"}


def connect(route: Route) -> ChatOpenAI:
    address = {"base_url": route.url, "api_key": API_KEY}
    return ChatOpenAI(model=route.model, stream_usage=True, use_responses_api=False, **address)


def build(model: ChatOpenAI, tools: list[Tool]) -> Any:
    return create_agent(model, tools, system_prompt=SYSTEM)


def run(agent: Any, prompt: str, on_text: OnText) -> None:
    for message, _ in agent.stream({"messages": [("user", prompt)]}, **OPTIONS):
        if isinstance(message, AIMessageChunk) and message.content:
            on_text(message.content)


async def arun(agent: Any, prompt: str, on_text: OnText) -> None:
    async for message, _ in agent.astream({"messages": [("user", prompt)]}, **OPTIONS):
        if isinstance(message, AIMessageChunk) and message.content:
            on_text(message.content)
