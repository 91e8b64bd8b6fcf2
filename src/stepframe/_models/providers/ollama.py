"""Ollama's own chat API."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepframe._models.attachments import Attachment
from stepframe._models.providers.base import Api, Outgoing, Provider, Route
from stepframe._models.providers.chat import StreamParser, call, delta
from stepframe._types.json import Json, dumps

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_KEYWORDS = ("type", "description", "enum", "items", "anyOf", "properties", "required")
_MAX_DEPTH = 4  # of definitions written out inside one another


class OllamaParser(StreamParser):
    def __init__(self) -> None:
        self._calls = 0

    def translate(self, event: Json) -> list[Json]:
        if "error" in event:
            return [event]
        message = event.get("message") or {}
        if thinking := message.get("thinking"):
            chunks = delta(reasoning_content=thinking, content=message.get("content"))
        else:
            chunks = delta(content=message.get("content") or "")
        for given in message.get("tool_calls") or ():
            self._calls += 1  # some releases give every call the index 0
            function = given["function"]
            chunks += call(
                self._calls, function.get("arguments"), function["name"], id=given.get("id")
            )
        if event.get("done"):
            self.done = True
            usage = {
                "prompt_tokens": event.get("prompt_eval_count"),
                "completion_tokens": event.get("eval_count"),
            }
            chunks += self.finish(
                event.get("done_reason") or "stop", usage, model=event.get("model")
            )
        return chunks


class OllamaApi(Api):
    path, parser = "/api/chat", OllamaParser

    def edit(self, body: Json, outgoing: Outgoing) -> bool:
        # Left alone, Ollama drops the oldest messages of a long history and says nothing.
        for name in ("truncate", "shift"):
            body.setdefault(name, (body.get("options") or {}).pop(name, False))
        names: dict[str, str] = {}  # most templates tell results apart by the tool's name
        for message in body["messages"]:
            for made in message.get("tool_calls") or ():
                names[made.get("id")] = made["function"]["name"]
            if message["role"] == "tool" and message.get("tool_call_id") in names:
                message["tool_name"] = names[message["tool_call_id"]]
        super().edit(body, outgoing)
        return True


class Ollama(Provider):
    family = "ollama"
    routes = {"ollama_chat": Route(may_block=True), "ollama": Route(may_block=True)}
    apis = (OllamaApi(),)
    can_forbid_tools = False

    def takes(self, file: Attachment, profile: Profile) -> bool:
        return False

    def fetches(self, file: Attachment, profile: Profile) -> bool:
        return False

    def serves(self, name: str, provider: str) -> bool:
        return provider in self.routes

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        schemas = {"takes_schema": True, "schema_with_tools": "mutes calls"}
        return super().abilities(name, provider, entry) | schemas | {"can_force_tool": False}

    def schema(self, schema: Json) -> Json:
        """Ollama drops `$ref` and most other keywords before the model sees a tool."""
        properties = (schema.get("properties") or {}).items()
        written = {name: _written_out(node, schema, ()) for name, node in properties}
        return schema | {"properties": written}

    def finish_call(self, call: Json, profile: Profile) -> None:
        """LiteLLM's `ollama/` is the older API, for which it writes tools into the prompt."""
        if profile.provider == "ollama":
            call["model"] = f"ollama_chat/{call['model'].removeprefix('ollama/')}"
            call.pop("custom_llm_provider", None)


def _written_out(given: Any, root: Json, within: tuple[str, ...]) -> Json:
    """The schema with its definitions in place, and what Ollama would drop in its description."""
    node: Json = dict(given) if isinstance(given, dict) else {}
    holder, _, name = (ref := node.get("$ref", "")).removeprefix("#/").partition("/")
    if name in root.get(holder, ()) and ref not in within and len(within) < _MAX_DEPTH:
        del node["$ref"]
        return _written_out(root[holder][name] | node, root, (*within, ref))
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "items" in node:
        node["items"] = _written_out(node["items"], root, within)
    if "anyOf" in node:
        node["anyOf"] = [_written_out(option, root, within) for option in node["anyOf"]]
    if "properties" in node:
        inner = node["properties"].items()
        node["properties"] = {key: _written_out(value, root, within) for key, value in inner}
    rest = {key: node.pop(key) for key in list(node) if key not in _KEYWORDS}
    if rest := {key: value for key, value in rest.items() if key != "title" and value is not False}:
        node["description"] = f"{node.get('description', '')} {dumps(rest)}".lstrip()
    return node
