"""The tools that a provider runs, as users give them. Each provider's file has its own forms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from stepframe._types.json import Json, copied


class ProviderTool:
    """Any tool of the provider's own. `definition` is put in the request's tools as it is.

    Its `name` is the definition's `name`, or else its `type`, or else its first key.
    """

    name: str
    _wanted: Json

    def __init__(self, definition: Mapping[str, Any]) -> None:
        if not isinstance(definition, Mapping) or not definition:
            raise TypeError('The definition must be a dict, such as {"type": "file_search"}.')
        if definition.get("type") == "function" or "input_schema" in definition:
            raise ValueError("That defines a function, which no provider runs. Use a Tool for it.")
        names = (definition.get(key) for key in ("name", "server_label", "type"))
        self.name = str(next(filter(None, names), next(iter(definition))))
        self._wanted = {"definition": copied(dict(definition))}

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._wanted.items())
        return f"{type(self).__name__}({given})"


class WebSearch(ProviderTool):
    """The provider's web search, on OpenAI, Anthropic and Gemini. Its sources arrive as citations.

    Args:
        max_uses: The most searches in one request. Gemini has no such limit, and so refuses it.
        allowed_domains: The only sites to search, such as `["python.org"]`. Gemini refuses it.
    """

    name = "web_search"

    def __init__(
        self, max_uses: int | None = None, allowed_domains: Iterable[str] | None = None
    ) -> None:
        self._wanted = {}
        if max_uses is not None:
            if type(max_uses) is not int or max_uses < 1:
                raise ValueError(f"max_uses must be a whole number from 1, not {max_uses!r}.")
            self._wanted["max_uses"] = max_uses
        if allowed_domains is not None:
            # To a provider, an empty list would allow every site.
            domains = [] if isinstance(allowed_domains, str) else list(allowed_domains)
            if not domains or not all(isinstance(d, str) and d and "://" not in d for d in domains):
                raise ValueError(
                    'allowed_domains must list at least one domain, as in ["python.org"].'
                )
            self._wanted["allowed_domains"] = domains


class CodeExecution(ProviderTool):
    """Lets the model run code in the provider's sandbox, on OpenAI, Anthropic and Gemini."""

    name = "code_execution"

    def __init__(self) -> None:
        self._wanted = {}


def definition_of(tool: ProviderTool) -> Json:
    """The tool in a form that is the same for every provider."""
    return {"type": "provider_tool", "name": tool.name, **tool._wanted}


def runs_at_provider() -> None:
    raise TypeError("This tool runs at the provider, and cannot be called here.")
