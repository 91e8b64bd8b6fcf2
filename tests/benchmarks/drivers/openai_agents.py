"""The OpenAI Agents SDK on its Chat Completions model, tracing off."""

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from routes import API_KEY, Route
from workload import MAX_STEPS, SYSTEM, OnText, Tool

set_tracing_disabled(True)


def connect(route: Route) -> OpenAIChatCompletionsModel:
    return OpenAIChatCompletionsModel(route.model, AsyncOpenAI(base_url=route.url, api_key=API_KEY))


def build(model: OpenAIChatCompletionsModel, tools: list[Tool]) -> Agent:
    return Agent(
        name="bench",
        instructions=SYSTEM,
        model=model,
        model_settings=ModelSettings(include_usage=True),
        tools=[function_tool(tool) for tool in tools],
    )


async def arun(agent: Agent, prompt: str, on_text: OnText) -> None:
    async for event in Runner.run_streamed(agent, prompt, max_turns=MAX_STEPS).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            on_text(event.data.delta)
