"""The calendar assistant on Pydantic AI, with the same system message, tools and settings."""

from functools import wraps
from inspect import signature
from typing import Annotated, get_args, get_origin

from calendar_assistant import SYSTEM
from local_model import SETTINGS
from printing import say
from pydantic import Field
from pydantic_ai import Agent, ModelRetry, UsageLimitExceeded, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def retrying(tool):
    """Pydantic AI shows the model an error only if it is a `ModelRetry`."""

    @wraps(tool)
    async def call(**arguments):  # async, so that a step's calls run in order
        say(f"  call    {tool.__name__} {arguments}")
        try:
            return tool(**arguments)
        except ValueError as error:
            raise ModelRetry(str(error)) from error

    call.__annotations__ = {name: described(hint) for name, hint in tool.__annotations__.items()}
    call.__signature__ = signature(tool).replace(
        parameters=[
            parameter.replace(annotation=call.__annotations__[name])
            for name, parameter in signature(tool).parameters.items()
        ]
    )
    return call


def described(hint):
    """Pydantic ignores a bare string in `Annotated`, so the model would miss the description."""
    if get_origin(hint) is not Annotated:
        return hint
    kind, description = get_args(hint)
    return Annotated[kind, Field(description=description)]


def converse(calendar, messages, url, max_steps):
    provider = OpenAIProvider(base_url=url, api_key=SETTINGS["api_key"])
    agent = Agent(
        OpenAIChatModel("local", provider=provider),
        instructions=SYSTEM,
        tools=[retrying(tool) for tool in calendar.tools],
        retries=max_steps,
        model_settings={key: SETTINGS[key] for key in ("temperature", "max_tokens", "timeout")},
    )
    history, limits = [], UsageLimits(request_limit=max_steps)
    for message in messages:
        try:
            result = agent.run_sync(message, message_history=history, usage_limits=limits)
        except UsageLimitExceeded:
            return ""
        history = result.all_messages()
        say(result.output)
    return result.output
