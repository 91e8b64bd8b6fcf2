"""Simon Willison's llm, through chain(). The Python API logs nothing."""

from typing import NamedTuple

import llm
from llm.default_plugins.openai_models import AsyncChat, Chat
from routes import API_KEY, Route
from workload import MAX_STEPS, SYSTEM, OnText, Tool


class Agent(NamedTuple):
    model: Chat
    async_model: AsyncChat
    tools: list[llm.Tool]


def connect(route: Route) -> tuple[Chat, AsyncChat]:
    options = {"api_base": route.url, "supports_tools": True}
    return Chat(route.model, **options), AsyncChat(route.model, **options)


def build(models: tuple[Chat, AsyncChat], tools: list[Tool]) -> Agent:
    return Agent(*models, [llm.Tool.function(tool) for tool in tools])


def run(agent: Agent, prompt: str, on_text: OnText) -> None:
    conversation = agent.model.conversation(tools=agent.tools, chain_limit=MAX_STEPS)
    for response in conversation.chain(prompt, system=SYSTEM, key=API_KEY).responses():
        for text in response:
            on_text(text)


async def arun(agent: Agent, prompt: str, on_text: OnText) -> None:
    conversation = agent.async_model.conversation(tools=agent.tools, chain_limit=MAX_STEPS)
    async for response in conversation.chain(prompt, system=SYSTEM, key=API_KEY).responses():
        async for text in response:
            on_text(text)
