"""What every provider's file fills in: its rules for requests, and its reader of events.

The defaults are those of a plain Chat Completions server. To add a provider, subclass `Provider`
in a file of its own and add it to the list in `registry.py`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepframe._models.providers.chat import FINISH_REASONS, ChatParser, StreamParser
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile
    from stepframe._models.prepare import Draft
    from stepframe._schemas.output import Output

# Under these names LiteLLM passes a request on as it is. The empty one is a model outside LiteLLM.
PASS_THROUGH = ("", "openai", "hosted_vllm", "litellm_proxy")


@dataclass
class Replay:
    """What a provider needs to know to give one reply back to the model that made it."""

    data: Json  # a copy of the reply's `provider_data`
    profile: Profile
    intact: bool  # nothing that its reasoning is bound to has changed
    has_tools: bool


class Provider:
    family = "chat"  # what `Profile.family` holds

    # Through LiteLLM.
    routes: tuple[str, ...] = (  # LiteLLM's names for the providers whose streams we read
        *("groq", "xai", "cerebras", "perplexity", "dashscope", "zai", "moonshot", "openrouter"),
        *("together_ai", "fireworks_ai", "deepinfra", "hosted_vllm", "litellm_proxy"),
    )
    endpoints: Mapping[str, type[StreamParser]] = {"/chat/completions": ChatParser}  # by path
    logs_request = False  # LiteLLM shows the finished request to `logger_fn`, which is sooner
    litellm_can_stream = True

    # The history.
    call_id = re.compile(r"[a-zA-Z0-9_-]{1,40}")
    takes_own_ids = True  # its own call ids go back whatever their characters
    images_in_results = False
    system_anywhere = True
    assistant_first = True  # a conversation may open with the assistant
    user_after_result = True
    cites_documents = False  # it cites tool results by itself, given them as `document`s

    # The reply.
    finish_reasons: Mapping[str, str] = FINISH_REASONS

    def serves(self, name: str, provider: str) -> bool:
        """Whether these are the rules for this model, whose name is in lower case."""
        return True

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        """The fields of the model's `Profile`."""
        translated = provider not in PASS_THROUGH
        known = entry or translated
        return {
            "sees_images": _sees_images(entry),
            "takes_schema": bool(entry.get("supports_response_schema")) if known else True,
            "schema_with_tools": "refused" if translated else "mutes calls",
            "can_force_tool": entry.get("supports_forced_tool_use") is not False,
        }

    def result(self, content: Any) -> Any:
        """A tool's result, in a form that the provider cannot misread."""
        return content

    def document(self, content: Any, call_id: str) -> Any:
        """A tool's result as a source to cite, where `cites_documents` is true."""
        return content

    def can_force_tool(self, request: Json) -> bool:
        """Whether a call can be required with this request's options."""
        return True

    def name_tool(self, request: Json, name: str) -> None:
        """Require a call of this one tool."""
        request["tool_choice"] = {"type": "function", "function": {"name": name}}

    def enforces(self, output: Output) -> bool:
        """Whether the provider takes this schema as the format of the answer."""
        return not output.schema or output.schema.get("type") == "object"

    def restore(self, message: Json, replay: Replay) -> None:
        """Put what the model sent with this reply back on its message."""
        data = replay.data
        if "reasoning_details" in data or "thinking_blocks" in data:
            keys = ("reasoning_details", "thinking_blocks") if replay.intact else ()
        else:
            keys = ("reasoning_content", "reasoning")
        message.update((key, data[key]) for key in keys if key in data)

    def finish_request(self, request: Json, draft: Draft, profile: Profile) -> None:
        """The last changes to a request, once its messages are as they will be sent."""

    def finish_call(self, call: Json, profile: Profile) -> None:
        """The last changes to the arguments of `litellm.completion`."""

    def parser(self, model: str) -> type[StreamParser] | None:
        """The reader of this route's events, where the request's path does not tell."""
        return None


def _sees_images(entry: Json) -> bool:
    """The table leaves the flag out for most blind models, so a well-described row counts too."""
    if "supports_vision" in entry or "supported_modalities" in entry:
        return bool(
            entry.get("supports_vision") or "image" in entry.get("supported_modalities", ())
        )
    return "supports_function_calling" not in entry
