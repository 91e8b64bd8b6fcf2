"""The tools that Anthropic runs for Claude, and the sources that Claude cites."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from stepframe._citations.quotes import document_source, web_source
from stepframe._models.providers.base import Outgoing, Unavailable
from stepframe._models.providers.chat import listed, provider_call
from stepframe._types.json import Json, dumps

if TYPE_CHECKING:
    from stepframe._models.model import Profile

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
# Later versions exist, but only the newest models take them.
_TYPES = {"web_search": "web_search_20250305", "code_execution": "code_execution_20250825"}
_SERVED = {"anthropic": tuple(_TYPES), "vertex_ai": ("web_search",)}


def definition(tool: Json, profile: Profile) -> Json:
    if tool["name"] not in _SERVED.get(profile.provider, ()):
        raise Unavailable(f"{profile.provider} does not run {tool['name']} for Claude")
    if any(f"claude-3-{size}" in profile.name for size in ("haiku", "sonnet", "opus")):
        raise Unavailable("Claude 3 has no such tools")
    return tool | {"type": _TYPES[tool["name"]]}


def calls_in(block: Json) -> list[Json]:
    """The chunks for a block that is a server's call, or its result."""
    if block["type"] in SERVER_CALLS:
        return provider_call(block["id"], _name(block["name"]), arguments=block.get("input") or {})
    if "tool_use_id" not in block:
        return []
    content = block.get("content")
    outputs = content.get("content") if isinstance(content, dict) else None
    made = [o["file_id"] for o in outputs if "file_id" in o] if isinstance(outputs, list) else []
    name = _name(block["type"].removesuffix("_tool_result"))
    files = [{"path": f"/files/{quote(file_id, safe='')}/content"} for file_id in made]
    return provider_call(block["tool_use_id"], name, response=_text(content), files=files)


def _name(given: str) -> str:
    """The code tool's calls are named for its shell and its editor."""
    return "code_execution" if given.endswith("code_execution") else given


def _text(content: Any) -> str:
    if isinstance(content, list):
        pages = listed((part["url"], part.get("title")) for part in content if "url" in part)
        return pages or "\n".join(part.get("text") or dumps(part) for part in content)
    if not isinstance(content, dict):
        return str(content or "")
    if "error_code" in content:
        return f"Error: {content['error_code']}"
    if "return_code" in content:
        failed = f"Error: exit code {content['return_code']}\n" if content["return_code"] else ""
        return f"{failed}{content.get('stdout') or ''}{content.get('stderr') or ''}"
    if "url" in content:
        return listed([(content["url"], (content.get("content") or {}).get("title"))])
    return dumps(content)


def source_of(citation: Json) -> Json:
    passage, title = citation.get("cited_text"), citation.get("title")
    if citation.get("url"):
        return web_source(citation["url"], title, passage)
    name = citation.get("source") or f"doc:{citation.get('document_index')}"
    source = document_source(name, title or citation.get("document_title"), passage)
    if first := citation.get("start_page_number"):  # the end is the page after the last
        source["pages"] = [first, max(citation.get("end_page_number", 0) - 1, first)]
    return source


def drop_stale_citations(messages: list[Json], turns: list[Json]) -> None:
    """A citation quotes its document and gives its place, so it goes when the document has gone."""
    if not (citing := [turn for turn in turns if any("citations" in b for b in turn["content"])]):
        return
    titles = [document.get("title") for document in _documents(messages)]

    def holds(citation: Json) -> bool:
        index, title = citation.get("document_index"), citation.get("document_title")
        return index is None or (index < len(titles) and title in titles)

    for turn in citing:
        turn["content"] = [
            block
            if all(map(holds, block.get("citations") or ()))
            else {key: value for key, value in block.items() if key != "citations"}
            for block in turn["content"]
        ]


def _documents(content: Any) -> Iterator[Json]:
    """Those in messages, in tools' results and in fetched pages."""
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            yield from (
                [block] if block.get("type") == "document" else _documents(block.get("content"))
            )


def reuse_container(body: Json, outgoing: Outgoing) -> None:
    """Without its container, Claude's code would not find the files that it wrote before."""
    used = [reply["container"] for reply in outgoing.replies if reply and "container" in reply]
    runs_code = any(tool.get("name") == "code_execution" for tool in outgoing.extra_tools)
    now = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S}"
    if used and runs_code and used[-1].get("expires_at", "") > now:
        body.setdefault("container", used[-1]["id"])
