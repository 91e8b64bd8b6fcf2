"""What the loop needs of a model."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from stepframe._types.json import Json


@runtime_checkable
class Model(Protocol):
    """Anything that turns a request into OpenAI-style stream chunks.

    A request is a dict with Chat Completions `messages` and `tools`, the agent's options, and
    `timeout`. The last chunks give a `finish_reason` and, if it is known, `usage`. Raise
    `ModelError` for a failure, so that it is retried or falls back like any other.

    These four members are all that the loop uses. `profile` is optional, and if only one of
    `stream` and `astream` is there, it serves for both. A wrapper passes on all four.
    """

    name: str

    def stream(self, request: Json) -> Iterator[Json]:
        """Yield the reply's chunks, for `chat` and `run`."""

    def astream(self, request: Json) -> AsyncIterator[Json]:
        """Yield the reply's chunks, for `achat` and `arun`."""

    if not TYPE_CHECKING:  # a protocol has no other way to make a member optional

        def profile(self, options: Json) -> Profile:
            """What the model accepts and costs, given the request's options.

            It is asked before every request. The first time, it may block. A wrapper returns
            `Profile.of(inner, options)`.
            """
            from stepframe._models.profiles import profile_for

            return profile_for(self.name, "", {})

        @classmethod
        def __subclasshook__(cls, other: type) -> Any:
            streams = hasattr(other, "stream") and hasattr(other, "astream")
            return (cls is Model and streams) or NotImplemented


def implements(model: object, method: str) -> bool:
    """Whether the model has this method, and has not merely inherited the protocol's empty one."""
    found = getattr(model, method, None)
    return found is not None and getattr(found, "__func__", None) is not getattr(Model, method)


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

    @staticmethod
    def of(model: Model, options: Json) -> Profile:
        """The model's own profile or, if it has none, the one that its name suggests."""
        own = getattr(model, "profile", None)
        profile: Profile = own(options) if own else vars(Model)["profile"](model, options)
        return profile
