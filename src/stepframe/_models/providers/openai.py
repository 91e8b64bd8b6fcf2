"""OpenAI and Azure OpenAI. Their Responses API is in `responses.py`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from stepframe._models.attachments import PDF, Attachment
from stepframe._models.providers import responses_tools
from stepframe._models.providers.base import PASS_THROUGH, Api, Provider, Route
from stepframe._models.providers.responses import ResponsesApi
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")


class OpenAI(Provider):
    family = "openai"
    routes = {
        "openai": Route(),
        "azure": Route(may_block=True),
        "azure_ai": Route(may_block=True),
    }
    apis: tuple[Api, ...] = (ResponsesApi(),)

    def serves(self, name: str, provider: str) -> bool:
        return provider in (*PASS_THROUGH, "azure", "azure_ai") or "responses/" in name

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        abilities = super().abilities(name, provider, entry)
        if entry.get("litellm_provider") in ("openai", "azure"):
            abilities["schema_with_tools"] = "works"
        return abilities

    def provider_tool(self, tool: Json, profile: Profile) -> Json:
        return responses_tools.definition(tool, profile)

    def takes(self, file: Attachment, profile: Profile) -> bool:
        has_no_form = file.kind == "audio" and "responses/" in profile.name
        return super().takes(file, profile) and not has_no_form

    def fetches(self, file: Attachment, profile: Profile) -> bool:
        """Only Responses takes a document's address, so `better_model` then chooses it."""
        has_responses = profile.provider == "openai" and bool(profile.entry)
        is_document = file.media_type == PDF and file.scheme == "https"
        return (has_responses and is_document) or super().fetches(file, profile)

    def largest_file(self, file: Attachment, profile: Profile) -> float:
        return 50 if profile.entry else float("inf")

    def upgrade(self, message: Json, data: Json) -> Json:
        """Chat Completions refuses these two keys, so they travel as blocks of Responses."""
        if "reasoning_items" not in data and "phase" not in data:
            return data
        blocks: list[Json] = [{"block": item} for item in data.get("reasoning_items", ())]
        blocks.append({"text": [0, 0], "block": {"phase": data.get("phase")}})
        return {"api": "responses", "blocks": blocks}

    def better_model(self, call: Json, profile: Profile) -> str | None:
        """From 5.6, tools need Responses. LiteLLM sees to that only on OpenAI's own host.

        Nor does it on Azure, where only `base_model` tells which model a deployment has.
        """
        gpt = _GPT.match(profile.entry.get("name", "").rpartition("/")[2])
        better = f"{profile.provider}/responses/{profile.name.removeprefix(f'{profile.provider}/')}"
        has_their_tools = "provider_tools" in call and responses_tools.has_tools(profile)
        if has_their_tools or (profile.provider == "openai" and _links_document(call)):
            return profile.name if "responses/" in profile.name else better
        if not gpt or profile.provider not in ("openai", "azure") or "responses/" in profile.name:
            return None
        version, effort = (int(gpt[1]), int(gpt[2] or 0)), call.get("reasoning_effort")
        reasons = version >= (5, 6) if effort is None else version >= (5, 4) and effort != "none"
        if not ("tools" in call and reasons) or (call.get("model_info") or {}).get("mode"):
            return None
        return better


def _links_document(call: Json) -> bool:
    contents = (message.get("content") for message in call["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any("://" in part["file"].get("file_id", "") for part in parts if "file" in part)
