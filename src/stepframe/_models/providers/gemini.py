"""Gemini, on Google's own API and on Vertex AI."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from stepframe._models.attachments import PDF, Attachment, Limits
from stepframe._models.providers import gemini_tools
from stepframe._models.providers.base import Api, Outgoing, Provider, Replay, Route
from stepframe._models.providers.chat import FINISH_REASONS, StreamParser, busy, call, delta
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json, dumps, encode

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_FILTERS = """SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY ESCALATION
    IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION MODEL_ARMOR PUP_LIMITED_DISABLED"""
_REASONS = {
    **FINISH_REASONS,
    "continuation": "length",
    **dict.fromkeys(_FILTERS.lower().split(), "refusal"),
    **dict.fromkeys(("finish_reason_unspecified", "image_other", "no_image"), "error"),
}
_SIGNATURE = "thoughtSignature"
# What LiteLLM carries over whole into `parameters`, which is a subset of OpenAPI.
_SIMPLE = {
    *("type", "title", "description", "default", "enum", "items", "properties", "required"),
    *("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern"),
}
# LiteLLM parses a result as JSON. Gemini takes "$ref" in it for media, and refuses the others.
_MISREAD = re.compile(r'"\$ref"|NaN|Infinity|[eE]\+?\d{3}|\\u[dD]')
_PATH_STEP = re.compile(r"""\[(\d+)\]|\[["'](.*?)["']\]|\.([^.\[]+)""")


_MEDIA_TYPES = {  # Gemini's names for them
    **{"audio/x-wav": "audio/wav", "audio/x-flac": "audio/flac", "audio/x-aiff": "audio/aiff"},
    **{"audio/mpeg": "audio/mp3", "image/*": "image/jpeg"},
}


class GeminiParser(StreamParser):
    api = "gemini"

    def __init__(self) -> None:
        self._in_text = False
        self._thoughts: list[str] = []
        self._count = 0
        self._call: Json | None = None  # Vertex can stream one call's arguments over many parts
        self._continuing: str | None = None
        self._tools = gemini_tools.ToolReader()

    def translate(self, event: Json) -> list[Json]:
        if "error" in event:
            return [event]
        chunks: list[Json] = []
        candidate = (event.get("candidates") or [{}])[0]
        self._tools.reply_id = event.get("responseId", "")
        for part in (candidate.get("content") or {}).get("parts") or ():
            chunks += self._tools.read(part) + self._part(part)
        chunks += self._tools.ground(candidate)
        if "promptTokenCount" in (counts := event.get("usageMetadata") or {}):
            thoughts = counts.get("thoughtsTokenCount", 0)
            usage = {
                "prompt_tokens": counts["promptTokenCount"]
                + counts.get("toolUsePromptTokenCount", 0),
                "completion_tokens": counts.get("candidatesTokenCount", 0) + thoughts,
                "cached_tokens": counts.get("cachedContentTokenCount"),
                "prompt_tokens_details": _by_medium(counts.get("promptTokensDetails"))
                | {"cached_tokens_details": _by_medium(counts.get("cacheTokensDetails"))},
                "completion_tokens_details": _by_medium(counts.get("candidatesTokensDetails"))
                | {"reasoning_tokens": thoughts},
            }
            facts = {"id": event.get("responseId"), "model": event.get("modelVersion")}
            chunks.append({"usage": usage, "service_tier": _tier(counts), **facts})
        if "promptFeedback" in event and event["promptFeedback"].get("blockReason"):
            chunks += self.finish("content_filter")
        elif reason := candidate.get("finishReason"):
            chunks += self._end_run() + self._tools.end()
            chunks += self.finish(reason, finish_message=candidate.get("finishMessage"))
            if self._call and _REASONS.get(reason.lower(), "stop") == "stop":
                chunks.append({"error": {"message": f"{reason}: The reply is incomplete."}})
        return chunks

    def _part(self, part: Json) -> list[Json]:
        signature = part.get(_SIGNATURE)
        if (piece := part.get("functionCall")) is None:
            return self._text(part, signature) if "text" in part else self._other(part)
        whole = self._call = self._call or {"args": {}}
        whole.update((key, piece[key]) for key in ("name", "id", "args") if piece.get(key))
        if signature:
            whole["signed"] = {_SIGNATURE: signature}
        for argument in piece.get("partialArgs") or ():
            self._place(whole["args"], argument)
        if piece.get("willContinue"):
            return busy(piece)
        self._call, self._count = None, self._count + 1
        if "name" not in whole:
            return []
        made = call(self._count, whole["args"], whole["name"], id=whole.get("id"))
        return self._end_run() + made + self.block(whole.get("signed", {}), call=self._count)

    def _text(self, part: Json, signature: str | None) -> list[Json]:
        """Unsigned pieces join into one part. A signed part stays on its own."""
        text, is_thought = part["text"], bool(part.get("thought"))
        ends = signature or (text and (self._in_text if is_thought else self._thoughts))
        chunks = self._end_run() if ends else []
        chunks += delta(reasoning_content=text) if is_thought else delta(content=text)
        if signature and text.strip() and not is_thought:
            return chunks + self.block({_SIGNATURE: signature}, text=True)
        if signature:
            return chunks + self.block(part if is_thought else part | {"text": ""}, breaks=False)
        if is_thought:
            self._thoughts.append(text)
        elif text:
            self._in_text = True
        return chunks

    def _other(self, part: Json) -> list[Json]:
        if part.keys() <= {_SIGNATURE, "thought"}:
            return self._text({**part, "text": ""}, part.get(_SIGNATURE))
        return self._end_run() + self.block(part)

    def _end_run(self) -> list[Json]:
        chunks = self.block({}, text=True) if self._in_text else []
        if thought := "".join(self._thoughts):
            chunks += self.block({"text": thought, "thought": True}, breaks=False)
        self._in_text, self._thoughts = False, []
        return chunks

    def _place(self, holder: Any, argument: Json) -> None:
        path = argument["jsonPath"]
        keys = [
            int(index) if index else quoted or name
            for index, quoted, name in _PATH_STEP.findall(path)
        ]
        for key, following in zip(keys, [*keys[1:], None], strict=True):
            empty: Any = None if following is None else [] if isinstance(following, int) else {}
            if isinstance(key, int):
                holder += [empty] * (key == len(holder))
            else:
                holder.setdefault(key, empty)
            parent, holder = holder, holder[key]
        kinds = [kind for kind in ("stringValue", "numberValue", "boolValue") if kind in argument]
        if kinds:
            joins = path == self._continuing and isinstance(holder, str)
            parent[key] = holder + argument[kinds[0]] if joins else argument[kinds[0]]
        self._continuing = path if argument.get("willContinue") else None


def _by_medium(details: list[Json] | None) -> Json:
    """Such as `audio_tokens`, which have a price of their own."""
    return {f"{one.get('modality')}_tokens".lower(): one.get("tokenCount") for one in details or ()}


def _tier(counts: Json) -> str | None:
    """Google's API names the tier, and Vertex AI the kind of traffic, as in ON_DEMAND_PRIORITY."""
    given = counts.get("serviceTier") or counts.get("trafficType")
    return given and str(given).lower().rpartition("_")[2]


class GeminiApi(Api):
    path, parser = ":streamGenerateContent", GeminiParser

    def text_block(self, block: Json, text: str) -> Json:
        return {"text": text, **block}

    def call_block(self, block: Json, call: Json) -> Json:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        return {"functionCall": {"name": name, "args": arguments}, **block}

    def file_block(self, file: Attachment, number: int) -> Json:
        media_type = _MEDIA_TYPES.get(file.media_type, file.media_type)
        if file.is_inline:
            return {"inlineData": {"mimeType": media_type, "data": file.base64}}
        return {"fileData": {"mimeType": media_type, "fileUri": file.url}}

    def left_by_call(self, block: Json) -> list[Json]:
        return [block] if block else []  # of parallel calls, only the first is signed

    def edit(self, body: Json, outgoing: Outgoing) -> bool:
        turns = [content for content in body["contents"] if content.get("role") == "model"]
        if "cachedContent" in body:  # LiteLLM has moved the first messages into Google's cache
            turns[:0] = [{"parts": []} for _ in outgoing.replies[len(turns) :]]
        for turn, reply in outgoing.paired(turns):
            turn["parts"] = _parts(reply["blocks"], turn["parts"]) or turn["parts"]
        functions = (tool["function"] for tool in outgoing.tools if "function" in tool)
        schemas = {function["name"]: function.get("parameters") for function in functions}
        for tool in body.get("tools") or ():
            for declared in tool.get("function_declarations") or ():
                schema = schemas.get(declared["name"])
                if schema and "parameters" in declared and not _is_simple(encode(schema)):
                    del declared["parameters"]
                    declared["parametersJsonSchema"] = schema
        has_calls = any("toolCall" in part for turn in turns for part in turn["parts"])
        if has_calls or (outgoing.extra_tools and outgoing.tools):  # both kinds at once need this
            config = body.get("toolConfig") or {}
            body["toolConfig"] = {"includeServerSideToolInvocations": True, **config}
        super().edit(body, outgoing)
        return True


def _parts(blocks: list[Json], translated: list[Json]) -> list[Json]:
    """LiteLLM knows whether the model takes call ids, and has a stand-in for a lost signature."""
    theirs = [part for part in translated if "function_call" in part or "functionCall" in part]
    parts: list[Json] = []
    loose: Json = {}
    for block in blocks:
        if block.keys() == {_SIGNATURE}:
            loose = block
        elif "functionCall" in block and theirs:
            other = theirs.pop(0)
            made = other.get("function_call") or other["functionCall"]
            stand_in = {_SIGNATURE: other[_SIGNATURE]} if _SIGNATURE in other else {}
            is_first = not any("functionCall" in part for part in parts)
            parts.append((loose or stand_in if is_first else {}) | block | {"functionCall": made})
        else:
            parts.append(block)
    return parts


@lru_cache(maxsize=1024)
def _is_simple(encoded: bytes) -> bool:
    for node, depth in subschemas(json.loads(encoded)):
        if node.get("additionalProperties") is False:
            del node["additionalProperties"]
        kind = node.get("type")
        if not (isinstance(kind, str) and node.keys() <= _SIMPLE):
            return False
        if kind == "object" and depth and not node.get("properties"):
            return False
        if not all(isinstance(value, str) and value for value in node.get("enum", ())):
            return False
    return True


class RelayedGemini(Provider):
    """Gemini behind a Chat Completions server, such as OpenRouter."""

    family = "relayed-gemini"
    parameter_name = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}")

    def serves(self, name: str, provider: str) -> bool:
        return "gemini" in name


class Gemini(RelayedGemini):
    family = "gemini"
    routes = {
        "gemini": Route(logs_request=True),
        "vertex_ai": Route(may_block=True, own_models_only=True),
        "vertex_ai_beta": Route(may_block=True, own_models_only=True),
    }
    apis = (GeminiApi(),)
    finish_reasons = _REASONS
    places_files = True
    takes_own_ids = system_anywhere = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        return provider == "gemini" or (provider in self.routes and "gemini" in name)

    def takes(self, file: Attachment, profile: Profile) -> bool:
        flag = "pdf" if file.media_type == PDF else file.kind
        known = flag in ("pdf", "audio", "video")
        return known and profile.entry.get(f"supports_{flag}_input") is not False

    def fetches(self, file: Attachment, profile: Profile) -> bool:
        return file.scheme in ("https", "gs")

    def largest_file(self, file: Attachment, profile: Profile) -> float:
        return 50 if file.media_type == PDF else float("inf")

    def limits(self, profile: Profile) -> Limits:
        return Limits(megabytes=98)  # a request may have 100 MB

    def schema(self, schema: Json) -> Json:
        """Gemini ignores `const`, and refuses other keywords beside `$ref`."""
        for node, _ in list(subschemas(schema)):
            if "const" in node:
                node["enum"] = [node.pop("const")]
            if "$ref" in node and len(node) > 1 and node is not schema and "anyOf" not in node:
                node["anyOf"] = [{"$ref": node.pop("$ref")}]
        return schema

    def provider_tool(self, tool: Json, profile: Profile) -> Json:
        return gemini_tools.definition(tool, profile)

    def mixes_tools(self, profile: Profile) -> bool:
        known = profile.entry.get("supports_search_tools_with_functions")
        return gemini_tools.generation(profile) >= 3 if known is None else bool(known)

    def can_force_tool(self, request: Json) -> bool:
        """Not beside its own tools, which LiteLLM would then drop."""
        return "provider_tools" not in request and request.get("web_search_options") is None

    def result(self, content: Any) -> Any:
        return dumps({"content": content}) if _MISREAD.search(content) else content

    def restore(self, message: Json, replay: Replay) -> None:
        if "thought_signatures" in replay.data and "signed_calls" not in replay.data:
            signatures = replay.data["thought_signatures"]
            message["provider_specific_fields"] = {"thought_signatures": signatures}
