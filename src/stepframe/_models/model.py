"""What the loop needs of a model."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from stepframe._models.providers.registry import PROVIDERS
from stepframe._types.json import Json


@runtime_checkable
class Model(Protocol):
    """Anything that turns a request into OpenAI-style stream chunks.

    A request is a dict with Chat Completions `messages` and `tools`, the agent's options, and
    `timeout`. The last chunks give a `finish_reason` and, if it is known, `usage`. Raise
    `ModelError` for a failure, so that it is retried or falls back like any other. A model
    takes its own keys out of its errors.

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
    """What one model accepts and costs. The defaults suit an unknown Chat Completions server.

    A wrapper around a model returns `Profile.of(inner, options)` from its own `profile`. To correct
    one fact, return `dataclasses.replace(Profile.of(inner, options), sees_images=False)`.

    Attributes:
        name: The model's name. Reasoning goes back only to a model of the same name.
        provider: LiteLLM's name for the provider. It is empty for a model outside LiteLLM.
        family: Whose rules the requests follow, such as `"anthropic"` or `"mistral"`.
        entry: The model's row in LiteLLM's price table. It is empty if the price is unknown.
        is_free: It only replays, so `max_usd` needs no price for it.
        sees_images: If false, each image is replaced by a note.
        takes_schema: Whether `response_format` can be sent. If not, the schema is described.
        schema_with_tools: What `response_format` does to a request that also has tools.
        can_force_tool: Whether `tool_choice` can require a call. If not, the model is asked to.
        binds_reasoning: Whether reasoning becomes invalid once anything before it changes.
        takes_cache_markers: Whether `prompt_caching` adds Claude's `cache_control` markers.
        takes_provider_tools: The model itself sees to `WebSearch` and `CodeExecution`, which it
            gets by name in the request's `provider_tools`. If not, its family's rules do.
    """

    name: str
    provider: str = ""
    family: str = "chat"
    entry: Json = field(default_factory=dict, repr=False)
    sees_images: bool = True
    takes_schema: bool = True
    schema_with_tools: Literal["works", "mutes calls", "refused"] = "mutes calls"
    can_force_tool: bool = True
    binds_reasoning: bool = False
    is_free: bool = False
    takes_cache_markers: bool = False
    takes_provider_tools: bool = False

    @staticmethod
    def of(model: Model, options: Json) -> Profile:
        """The model's own profile or, if it has none, the one that its name suggests."""
        own = getattr(model, "profile", None)
        profile: Profile = own(options) if own else profile_for(model.name, "", {})
        return profile


def profile_for(name: str, provider: str, entry: Json, base_model: str = "") -> Profile:
    """`provider` is LiteLLM's name for it, or empty for a model outside LiteLLM.

    `base_model` says which model is behind a name that does not, such as a deployment's.
    """
    known = (base_model or name).lower()
    rules = next(rules for rules in PROVIDERS if rules.serves(known, provider))
    return Profile(name, provider, rules.family, entry, **rules.abilities(known, provider, entry))
