"""What the loop needs of a model."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from stepframe._types.json import Json


@runtime_checkable
class Model(Protocol):
    """Anything that turns a request into OpenAI-style stream chunks.

    A request is a dict: Chat Completions `messages` and `tools`, the agent's options, and
    `timeout`. The last chunks give a `finish_reason` and, if known, `usage`. Raise `ModelError`
    for a failure, so that it is retried or falls back like any other.
    """

    name: str

    def stream(self, request: Json) -> Iterator[Json]:
        """Yield the reply's chunks, for `chat` and `run`."""

    def astream(self, request: Json) -> AsyncIterator[Json]:
        """Yield the reply's chunks, for `achat` and `arun`."""


@dataclass(frozen=True)
class Profile:
    """What one model accepts. The defaults suit an unknown Chat Completions server."""

    name: str
    provider: str = ""  # LiteLLM's name for it; empty for any other model
    dialect: Literal["openai", "anthropic", "gemini", "cohere", "mistral", "deepseek"] = "openai"
    entry: Json = field(default_factory=dict)  # its row in LiteLLM's price table
    sees_images: bool = True
    takes_schema: bool = True
    schema_with_tools: Literal["works", "mutes calls", "refused"] = "mutes calls"
    can_force_tool: bool = True
    binds_reasoning: bool = False  # reasoning is void once anything before it changes
