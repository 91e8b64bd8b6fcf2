"""Amazon Bedrock's Converse API."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING

import orjson

from stepframe._citations.quotes import document_source, web_source
from stepframe._models.attachments import PDF, Attachment, Limits
from stepframe._models.errors import transient
from stepframe._models.providers.anthropic import Anthropic
from stepframe._models.providers.base import Api, Outgoing, Provider, Route
from stepframe._models.providers.chat import (
    StreamParser,
    busy,
    call,
    cite_block,
    delta,
    provider_call,
)
from stepframe._models.sse import Decoder
from stepframe._types.json import Json
from stepframe.schema import tool_def_gen

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_REASONS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered"), "refusal"),
}
_STATUS_OF = {"throttlingException": 429, "validationException": 400}  # others may pass


class EventStreamDecoder(Decoder):
    """Amazon's binary frames, in the place of server-sent events."""

    def __init__(self, parser: StreamParser) -> None:
        from botocore.eventstream import EventStreamBuffer

        super().__init__(parser)
        self._frames = EventStreamBuffer()

    def feed(self, received: bytes) -> list[Json]:
        from botocore.eventstream import ParserError

        chunks: list[Json] = []
        self._frames.add_data(received)
        try:
            for frame in self._frames:
                headers = frame.headers
                if kind := headers.get(":event-type"):
                    chunks += self._translate({kind: orjson.loads(frame.payload)}, frame.payload)
                    continue
                kind = headers.get(":exception-type") or headers.get(":error-code")
                said = headers.get(":error-message") or orjson.loads(frame.payload).get("message")
                error = {"message": said or kind, "type": kind, "code": _STATUS_OF.get(kind)}
                chunks.append({"error": error})
        except (AttributeError, ParserError, ValueError) as error:
            raise transient(f"The stream is not a valid Bedrock event stream: {error}.") from None
        return chunks

    def end(self) -> list[Json]:
        return []


class ConverseParser(StreamParser):
    api = "converse"

    def __init__(self) -> None:
        self._open: dict[int, Json] = {}  # what has come of each block

    def translate(self, event: Json) -> list[Json]:
        ((kind, fields),) = event.items()
        if kind == "contentBlockDelta":
            return self._piece(fields["delta"], fields.get("contentBlockIndex", 0))
        if kind == "contentBlockStart":
            index, start = fields.get("contentBlockIndex", 0), fields.get("start") or {}
            self._open[index] = {"start": start}
            if (use := start.get("toolUse")) and use.get("type") != "server_tool_use":
                self._open[index]["ours"] = True
                return call(index, "", use["name"], id=use["toolUseId"])
            return busy(start)
        if kind == "contentBlockStop":
            return self._end_block(fields.get("contentBlockIndex", 0))
        if kind == "messageStop":
            ends = [chunk for index in list(self._open) for chunk in self._end_block(index)]
            return ends + self.finish(_REASONS.get(fields["stopReason"], fields["stopReason"]))
        if kind == "metadata":
            self.done = self.finished
            tier = (fields.get("serviceTier") or {}).get("type")
            return [{"usage": _usage(fields.get("usage") or {}), "service_tier": tier}]
        return []

    def _piece(self, piece: Json, index: int) -> list[Json]:
        held = self._open.setdefault(index, {})
        if "text" in piece:
            held.setdefault("text", []).append(piece["text"])
            return delta(content=piece["text"])
        if held.get("ours"):
            return call(index, piece["toolUse"].get("input"))
        for kind, value in piece.items():
            held.setdefault(kind, []).append(value)
        thought = piece.get("reasoningContent", {}).get("text")
        return delta(reasoning_content=thought) if thought else busy(piece)

    def _end_block(self, index: int) -> list[Json]:
        held = self._open.pop(index, {})
        start = held.get("start", {})
        if held.get("ours"):
            return self.block({}, call=index)
        if "text" in held and "citation" in held:
            cited = cite_block("".join(held["text"]), list(map(_source, held["citation"])))
            return cited + self.block({"citations": held["citation"]}, text=True)
        if "text" in held:
            return self.block({}, text=True)
        if pieces := held.get("reasoningContent"):
            keys = ("text", "signature", "redactedContent")
            text, signature, hidden = ("".join(p.get(key, "") for p in pieces) for key in keys)
            shown = {"text": text, "signature": signature} if signature else {"text": text}
            content = {"redactedContent": hidden} if hidden else {"reasoningText": shown}
            return self.block({"reasoningContent": content})
        if "toolResult" in start:
            content_parts = [part for parts in held.get("toolResult", ()) for part in parts]
            said = "\n".join(part.get("text") or json.dumps(part) for part in content_parts)
            ran = provider_call(start["toolResult"]["toolUseId"], "tool", response=said)
            return ran + self.block(
                {"toolResult": start["toolResult"] | {"content": content_parts}}
            )
        if "toolUse" in start:
            with suppress(ValueError):  # it was cut off, as the finish reason will say
                arguments = "".join(piece.get("input", "") for piece in held.get("toolUse", ()))
                use = start["toolUse"] | {"input": json.loads(arguments or "{}")}
                made = provider_call(use["toolUseId"], use["name"], arguments=use["input"])
                return made + self.block({"toolUse": use})
        return []


def _source(citation: Json) -> Json:
    passage = "".join(part.get("text", "") for part in citation.get("sourceContent") or ())
    place: Json = next(iter((citation.get("location") or {}).values()), {})
    if place.get("url"):
        return web_source(place["url"], citation.get("title"), passage)
    return document_source(f"doc:{place.get('documentIndex')}", citation.get("title"), passage)


def _usage(counts: Json) -> Json:
    """`inputTokens` leaves out the cache."""
    read, written = (counts.get(f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
    hour = sum(d["inputTokens"] for d in counts.get("cacheDetails") or () if d["ttl"] == "1h")
    return {
        "prompt_tokens": counts.get("inputTokens", 0) + read + written,
        "completion_tokens": counts.get("outputTokens"),
        "prompt_tokens_details": {
            "cached_tokens": read,
            "cache_write_tokens": written,
            "cache_creation_token_details": {"ephemeral_1h_input_tokens": hour},
        },
    }


_DOCUMENTS = {
    PDF: "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}


class ConverseApi(Api):
    path, parser, decoder = "/converse-stream", ConverseParser, EventStreamDecoder

    def text_block(self, block: Json, text: str) -> Json:
        return (
            {"citationsContent": {"content": [{"text": text}], **block}}
            if block
            else {"text": text}
        )

    def call_block(self, block: Json, call: Json) -> Json:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        return {"toolUse": {"toolUseId": call["id"], "name": name, "input": arguments}}

    def file_block(self, file: Attachment, number: int) -> Json:
        # A name must be unique in the request, and may hold few other characters than letters.
        name = " ".join(re.findall(r"[A-Za-z0-9()\[\]-]+", file.name))[:150]
        source = {"bytes": file.base64} if file.is_inline else {"s3Location": {"uri": file.url}}
        document = {"format": _DOCUMENTS[file.media_type], "name": f"{name} ({number + 1})".strip()}
        cites = {"citations": {"enabled": True}} if file.cites and file.media_type == PDF else {}
        return {"document": {**document, "source": source, **cites}}

    def is_reasoning(self, block: Json) -> bool:
        return "reasoningContent" in block

    def for_litellm(self, blocks: list[Json]) -> Json:
        thoughts = [block["reasoningContent"] for block in blocks if self.is_reasoning(block)]
        shown = [
            {"type": "redacted_thinking", "data": thought["redactedContent"]}
            if "redactedContent" in thought
            else {"type": "thinking", "thinking": text["text"], "signature": text["signature"]}
            for thought in thoughts
            if "signature" in (text := thought.get("reasoningText", {})) or not text
        ]
        return {"thinking_blocks": shown} if shown else {}

    def edit(self, body: Json, outgoing: Outgoing) -> bool:
        turns = [message for message in body["messages"] if message["role"] == "assistant"]
        changed = bool(outgoing.extra_tools)
        given = (block for message in body["messages"] for block in message["content"])
        inner = (part for b in given for part in b.get("toolResult", {}).get("content", [b]))
        names = [part["document"]["name"] for part in inner if "document" in part]
        for message in body["messages"]:  # a document is refused with no text beside it
            keys = {key for block in message["content"] for key in block}
            if "document" in keys and "text" not in keys:
                message["content"].append({"text": "(see the document)"})
        for turn, reply in outgoing.paired(turns):
            # Unsigned reasoning is refused by the models that give it, such as DeepSeek's.
            blocks = [_cited(block, names) for block in reply["blocks"] if not _is_unsigned(block)]
            blocks += [block for block in turn["content"] if "cachePoint" in block][-1:]
            if blocks != turn["content"]:
                turn["content"], changed = blocks, True
        if outgoing.extra_tools:
            body.setdefault("toolConfig", {}).setdefault("tools", []).extend(outgoing.extra_tools)
        return changed


def _cited(block: Json, names: list[str]) -> Json:
    """A citation quotes its document, so it goes when the document has gone."""
    cited = block.get("citationsContent", {})
    for citation in cited.get("citations", ()):
        is_document = any(kind.startswith("document") for kind in citation.get("location") or ())
        if is_document and not (names and citation.get("title") in (None, *names)):
            return {"text": cited["content"][0]["text"]}
    return block


def _is_unsigned(block: Json) -> bool:
    thought = block.get("reasoningContent", {}).get("reasoningText")
    return thought is not None and "signature" not in thought


class Bedrock(Provider):
    family = "bedrock"
    routes = {"bedrock": Route(may_block=True)}
    apis: tuple[Api, ...] = (ConverseApi(),)
    places_files = True
    can_forbid_tools = takes_own_ids = system_anywhere = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        return provider == "bedrock"

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        """For a schema, LiteLLM may force a tool of its own."""
        abilities = super().abilities(name, provider, entry)
        abilities["can_force_tool"] &= bool(entry.get("supports_tool_choice") or "claude" in name)
        return abilities | {"takes_schema": False}

    def takes(self, file: Attachment, profile: Profile) -> bool:
        return file.media_type in _DOCUMENTS and bool(
            profile.entry.get("supports_pdf_input", not profile.entry)
        )

    def fetches(self, file: Attachment, profile: Profile) -> bool:
        return file.scheme == "s3" and file.kind != "image" and "nova" in profile.name

    def largest_file(self, file: Attachment, profile: Profile) -> float:
        is_exempt = file.media_type == PDF and re.search("claude|nova", profile.name)
        return float("inf") if is_exempt else 4.5

    def limits(self, profile: Profile) -> Limits:
        return Limits(megabytes=24, files=5, images=20)

    def finish_call(self, call: Json, profile: Profile) -> None:
        """Bedrock refuses a history with calls unless the request has a tool."""
        if any("tool_calls" in message for message in call["messages"]):
            call.setdefault("tools", [tool_def_gen("unused", "Never call this.")])


class BedrockClaude(Bedrock, Anthropic):
    family = "bedrock-claude"

    def serves(self, name: str, provider: str) -> bool:
        return provider == "bedrock" and "claude" in name

    def finish_call(self, call: Json, profile: Profile) -> None:
        """With no limit given, Claude stops at 4,096 tokens here."""
        super().finish_call(call, profile)
        limit = profile.entry.get("max_output_tokens")
        if limit and not (call.get("max_tokens") or call.get("max_completion_tokens")):
            call["max_tokens"] = limit
