"""Putting the provider's own tools in a request, or saying why the model cannot have them."""

from __future__ import annotations

from stepframe._models.model import Profile
from stepframe._models.providers.base import Unavailable
from stepframe._models.providers.registry import route_of, rules_of
from stepframe._types.errors import ModelError
from stepframe._types.json import Json


def split_tools(tools: list[Json]) -> tuple[list[Json], list[Json]]:
    """Ours, and the provider's."""
    theirs = [tool for tool in tools if tool.get("type") == "provider_tool"]
    return [tool for tool in tools if tool not in theirs] if theirs else tools, theirs


def provider_tools(tools: list[Json], options: Json, profile: Profile) -> list[Json]:
    """The provider's tools among `tools`, in its own form."""
    (ours, wanted), rules = split_tools(tools), rules_of(profile)
    if profile.takes_provider_tools:
        return [tool.get("definition", tool) for tool in wanted]
    names = [tool["name"] for tool in wanted]
    names += ["web_search_options"] * (options.get("web_search_options") is not None)
    try:
        if wanted and profile.provider and not route_of(profile):
            raise Unavailable("Stepframe cannot add a provider's tools to its requests")
        forms = [tool.get("definition") or rules.provider_tool(tool, profile) for tool in wanted]
        if names and ours and not rules.mixes_tools(profile):
            others = ", ".join(tool["function"]["name"] for tool in ours)
            raise Unavailable(f"it takes no such tool together with functions ({others})")
    except Unavailable as reason:
        raise ModelError(
            f"{profile.name} cannot have {' and '.join(names)}: {reason}. "
            "Change the tools, or use another model.",
            sent=False,
        ) from None
    return forms
