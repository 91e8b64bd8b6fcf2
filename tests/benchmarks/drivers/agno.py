"""Agno, no database, telemetry off."""

from agno.agent import Agent
from agno.models.base import Model
from agno.run.agent import RunContentEvent
from routes import API_KEY, Route
from workload import SYSTEM, OnText, Tool


def connect(route: Route) -> Model:
    # Late imports: a cold start pays for one provider's SDK only.
    if route.name == "anthropic":
        from agno.models.anthropic import Claude

        return Claude(id=route.model, api_key=API_KEY, client_params={"base_url": route.url})
    from agno.models.openai import OpenAIChat

    return OpenAIChat(id=route.model, base_url=route.url, api_key=API_KEY)


def build(model: Model, tools: list[Tool]) -> Agent:
    return Agent(model=model, system_message=SYSTEM, tools=tools, telemetry=False)


def run(agent: Agent, prompt: str, on_text: OnText) -> None:
    for event in agent.run(prompt, stream=True):
        if isinstance(event, RunContentEvent) and event.content:
            on_text(event.content)


async def arun(agent: Agent, prompt: str, on_text: OnText) -> None:
    async for event in agent.arun(prompt, stream=True):
        if isinstance(event, RunContentEvent) and event.content:
            on_text(event.content)
