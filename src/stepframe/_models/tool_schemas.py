"""Tools' schemas and parameter names in a form that the provider takes, with the same meaning."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any

from stepframe._models.providers.base import Provider
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json, copy_json, dumps, encode

Names = dict[str, dict[str, str]]  # for each tool, its parameters' names and what they become


def adapt_tools(tools: list[Json], rules: Provider) -> tuple[list[Json], Names]:
    adapted: list[Json] = []
    names: Names = {}
    for tool in tools:
        function = tool.get("function") or {}
        if function.get("parameters") and (new := _adapted(encode(function["parameters"]), rules)):
            tool = tool | {"function": function | {"parameters": copy_json(new[0])}}
            if new[1]:
                names[function["name"]] = new[1]
        adapted.append(tool)
    return adapted, names


@lru_cache(maxsize=1024)
def _adapted(encoded: bytes, rules: Provider) -> tuple[Json, dict[str, str]] | None:
    schema = rules.schema(with_items(json.loads(encoded)))
    names = _new_names(list(schema.get("properties") or ()), rules.parameter_name)
    if names:
        schema["properties"] = {names.get(k, k): v for k, v in schema["properties"].items()}
        if "required" in schema:
            schema["required"] = [names.get(name, name) for name in schema["required"]]
        for old, new in names.items():
            if isinstance(node := schema["properties"][new], dict):
                node["description"] = f"{old}: {node.get('description', '')}".removesuffix(": ")
    return None if schema == json.loads(encoded) else (schema, names)


def with_items(schema: Json) -> Json:
    """Give every array its `items`, in place. Providers refuse one without, or guess at them."""
    for node, _ in list(subschemas(schema)):
        if isinstance(node.get("items"), list):  # a tuple, as older drafts wrote it
            node["prefixItems"] = node.pop("items")
            if "additionalItems" in node:
                node["items"] = node.pop("additionalItems")
        kind, places = node.get("type"), node.get("prefixItems") or []
        if "array" not in (kind if isinstance(kind, list) else [kind]):
            continue
        if node.get("items") is False:
            node["maxItems"] = len(places)
        if not isinstance(node.get("items"), dict):
            kinds = list({dumps(place): place for place in places}.values())
            closed = kinds and node.get("maxItems") == len(places)
            node["items"] = (kinds[0] if len(kinds) == 1 else {"anyOf": kinds}) if closed else {}
            if closed and len(kinds) == 1:
                del node["prefixItems"]  # `items` and the bounds say the same
    return schema


def _new_names(names: list[str], valid: re.Pattern[str] | None) -> dict[str, str]:
    import unicodedata

    renamed: dict[str, str] = {}
    for name in names if valid else ():
        if valid and valid.fullmatch(name):
            continue
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = re.sub(r"\W+", "_", letters).strip("_")[:56]
        new = stem = stem if stem[:1].isalpha() else f"p{stem}"
        while new in names or new in renamed.values():
            new = f"{stem}_{len(renamed) + 1}" if new == stem else f"{new}_"
        renamed[name] = new
    return renamed


def rename_arguments(arguments: str, names: dict[str, str]) -> str:
    """Arguments that are not a JSON object stay as they are, to be reported."""
    try:
        values: Any = json.loads(arguments)
        return json.dumps({names.get(k, k): v for k, v in values.items()}, ensure_ascii=False)
    except (AttributeError, RecursionError, ValueError):
        return arguments


def rename_in_history(messages: list[Json], names: Names) -> None:
    for message in messages:
        for at, call in enumerate(message.get("tool_calls") or ()):
            if renamed := names.get(call["function"]["name"]):
                arguments = rename_arguments(call["function"]["arguments"], renamed)
                function = call["function"] | {"arguments": arguments}
                message["tool_calls"][at] = call | {"function": function}
