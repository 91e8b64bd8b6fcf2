"""What a provider's file fills in. The defaults are those of a plain Chat Completions server.

A `Provider` holds the rules for requests to a family of models. An `Api` is one format of request
and reply. To add a provider, subclass what differs in a file of its own, and list the `Provider`
in `registry.py`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from stepframe._models.attachments import AUDIO_FORMATS, PDF, Attachment, Limits
from stepframe._models.providers.chat import FINISH_REASONS, ChatParser, StreamParser
from stepframe._models.sse import Decoder
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile
    from stepframe._models.prepare import Draft
    from stepframe._schemas.output import Output

T = TypeVar("T")

# Under these names LiteLLM passes a request on as it is. The empty one is a model outside LiteLLM.
PASS_THROUGH = ("", "openai", "hosted_vllm", "litellm_proxy")


class Unavailable(Exception):
    """Why a model cannot have one of the provider's own tools."""


@dataclass
class Replay:
    """What a provider needs to know to give one reply back to the model that made it."""

    data: Json  # a copy of the reply's `provider_data`
    profile: Profile
    intact: bool  # nothing that its reasoning is bound to has changed


@dataclass(frozen=True)
class Route:
    """One of LiteLLM's providers, whose request we send and whose stream we read."""

    logs_request: bool = False  # LiteLLM shows the request to `logger_fn`, which is sooner
    may_block: bool = False  # building a request may wait on the network, as for a token
    own_models_only: bool = False  # LiteLLM reaches the route's other models in other ways
    litellm_can_stream: bool = True


@dataclass
class Outgoing:
    """What LiteLLM cannot translate, to be put in the body that it has built."""

    profile: Profile
    replies: list[Json | None] = field(default_factory=list)  # each one's `provider_blocks`
    tools: list[Json] = field(default_factory=list)
    extra_tools: list[Json] = field(default_factory=list)  # from `extra_body`, to send as they are

    def paired(self, turns: list[T]) -> Iterable[tuple[T, Json]]:
        """Each of the body's replies that has blocks. If LiteLLM has regrouped them, none."""
        pairs = zip(turns, self.replies, strict=True) if len(turns) == len(self.replies) else ()
        return [(turn, reply) for turn, reply in pairs if reply and reply["blocks"]]


class Api:
    path = "/chat/completions"  # how its URL ends
    parser: type[StreamParser] = ChatParser
    decoder: type[Decoder] = Decoder
    sets_stream = False  # LiteLLM adds `stream` to the body late, or only for models that it knows

    @property
    def name(self) -> str:
        return self.parser.api

    def edit(self, body: Json, outgoing: Outgoing) -> bool:
        """Change the body that LiteLLM has built, and say whether anything was changed."""
        if outgoing.extra_tools:
            body["tools"] = [*(body.get("tools") or ()), *outgoing.extra_tools]
        return bool(outgoing.extra_tools)

    def file_block(self, file: Attachment, number: int) -> Json:
        """The block for a file that we place ourselves. `number` counts the request's files."""
        return {"type": "file", "file": {"filename": file.name, "file_data": file.url}}

    # For an API whose parser keeps blocks. `block` is what the parser kept beside the row's part.

    def text_block(self, block: Json, text: str) -> Json:
        raise NotImplementedError

    def call_block(self, block: Json, call: Json) -> Json:
        raise NotImplementedError

    def edited(self, block: Json) -> Json:
        """What still holds of a text block once its text has changed."""
        return {}

    def left_by_call(self, block: Json) -> list[Json]:
        """The blocks that must stay when this call's row has been removed."""
        return []

    def is_reasoning(self, block: Json) -> bool:
        """Whether the block was worked out from the conversation before it."""
        return False

    def for_litellm(self, blocks: list[Json]) -> Json:
        """Keys for the neutral message, where LiteLLM would otherwise change the request."""
        return {}


class Provider:
    family = "chat"  # what `Profile.family` holds
    routes: Mapping[str, Route] = dict.fromkeys(  # by LiteLLM's name
        (
            *("groq", "xai", "cerebras", "perplexity", "dashscope", "zai", "moonshot", "deepinfra"),
            *("openrouter", "together_ai", "fireworks_ai", "hosted_vllm", "litellm_proxy"),
        ),
        Route(),
    )
    apis: tuple[Api, ...] = (Api(),)

    # Tools.
    parameter_name: re.Pattern[str] | None = None  # any other name is mapped, there and back
    can_forbid_tools = True  # it has `tool_choice="none"`

    # The history.
    call_id = re.compile(r"[a-zA-Z0-9_-]{1,40}")
    takes_own_ids = True  # its own call ids go back whatever their characters
    images_in_results = False
    system_anywhere = True
    assistant_first = True  # a conversation may open with the assistant
    user_after_result = True
    cites_documents = False  # it cites tool results by itself, given them as `document`s

    # Files.
    places_files = False  # its API has blocks of its own for them, which `file_block` makes
    cites_files = False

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

    def takes(self, file: Attachment, profile: Profile) -> bool:
        """Whether the model reads this type of file. Images and text are not asked about."""
        is_unknown = not profile.entry and profile.provider in PASS_THROUGH  # its server decides
        if file.media_type == PDF:
            reads = profile.entry.get("supports_pdf_input") or profile.provider == "openrouter"
        else:
            reads = profile.entry.get("supports_audio_input")
        return bool(reads or is_unknown) and file.media_type in (PDF, *AUDIO_FORMATS)

    def fetches(self, file: Attachment, profile: Profile) -> bool:
        """Whether the provider gets this file from its address, with no help from LiteLLM."""
        is_read_by_us = profile.provider in (*PASS_THROUGH, *self.routes, *Provider.routes)
        return is_read_by_us and file.kind == "image" and file.scheme in ("http", "https")

    def largest_file(self, file: Attachment, profile: Profile) -> float:
        """In megabytes."""
        return float("inf")

    def limits(self, profile: Profile) -> Limits:
        return Limits()

    def schema(self, schema: Json) -> Json:
        """A tool's schema, which may be changed in place, in a form that the model gets whole."""
        return schema

    def result(self, content: Any) -> Any:
        """A tool's result, in a form that the provider cannot misread."""
        return content

    def document(self, content: Any, call_id: str) -> Any:
        """A tool's result as a source to cite, where `cites_documents` is true."""
        return content

    def provider_tool(self, tool: Json, profile: Profile) -> Json:
        """The provider's form of `web_search` or `code_execution`, given its name and limits."""
        raise Unavailable("only OpenAI, Anthropic and Google run it, on their own APIs")

    def mixes_tools(self, profile: Profile) -> bool:
        """Whether one request may have both functions and the provider's own tools."""
        return True

    def can_force_tool(self, request: Json) -> bool:
        """Whether a call can be required with this request's options."""
        return True

    def name_tool(self, request: Json, name: str) -> None:
        """Require a call of this one tool."""
        request["tool_choice"] = {"type": "function", "function": {"name": name}}

    def enforces(self, output: Output) -> bool:
        """Whether the provider takes this schema as the format of the answer."""
        return not output.schema or output.schema.get("type") == "object"

    def binds_history(self, request: Json) -> bool:
        """Whether this request's options tie the reply to the exact history before it."""
        return False

    def upgrade(self, message: Json, data: Json) -> Json:
        """A reply's `provider_data` as blocks, where its keys cannot be sent as they are."""
        return data

    def restore(self, message: Json, replay: Replay) -> None:
        """Put what the model sent back on the message, for a reply that was not kept as blocks."""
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

    def better_model(self, call: Json, profile: Profile) -> str | None:
        """LiteLLM's name for this model on an API that suits the call better, if there is one."""
        return None

    def api_for(self, model: str, path: str) -> Api | None:
        """The API of a request, where the end of its path does not tell."""
        return None


def _sees_images(entry: Json) -> bool:
    """The table leaves the flag out for most blind models, so a well-described row counts too."""
    if "supports_vision" in entry or "supported_modalities" in entry:
        return bool(
            entry.get("supports_vision") or "image" in entry.get("supported_modalities", ())
        )
    return "supports_function_calling" not in entry
