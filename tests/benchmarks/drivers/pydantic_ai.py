"""Pydantic AI through Agent.iter, its lowest-level streaming API. Instrumentation is opt-in."""

from pydantic_ai import Agent
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model
from pydantic_ai.usage import UsageLimits
from routes import API_KEY, Route
from workload import MAX_STEPS, SYSTEM, OnText, Tool


def connect(route: Route) -> Model:
    # Late imports: a cold start pays for one provider's SDK only.
    address = {"base_url": route.url, "api_key": API_KEY}
    if route.name == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(route.model, provider=AnthropicProvider(**address))
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(route.model, provider=OpenAIProvider(**address))


def build(model: Model, tools: list[Tool]) -> Agent:
    return Agent(model, instructions=SYSTEM, tools=tools)


async def arun(agent: Agent, prompt: str, on_text: OnText) -> None:
    async with agent.iter(prompt, usage_limits=UsageLimits(request_limit=MAX_STEPS)) as nodes:
        async for node in nodes:
            if not Agent.is_model_request_node(node):
                continue
            async with node.stream(nodes.ctx) as events:
                async for e in events:
                    if isinstance(e, PartDeltaEvent) and isinstance(e.delta, TextPartDelta):
                        on_text(e.delta.content_delta)
                    elif isinstance(e, PartStartEvent) and isinstance(e.part, TextPart):
                        on_text(e.part.content)
