"""The tools that OpenAI runs on its Responses API, and the sources that its messages cite."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from urllib.parse import quote

from stepframe._citations.quotes import web_source
from stepframe._models.providers.base import Unavailable
from stepframe._models.providers.chat import delta, listed, provider_call
from stepframe._types.json import Json, dumps

if TYPE_CHECKING:
    from stepframe._models.model import Profile

# The price table leaves `supports_web_search` out for many of the models that have it.
_HAS_TOOLS = re.compile(r"(gpt-(4o|4\.1|[5-9])|o3(?!-mini)|o4)(?!.*(audio|realtime|search-))")
_NAMES = {"code_interpreter": "code_execution"}
_OURS_TO_RUN = "call_id"  # an item with this key waits for an output from the client
_INCLUDES = {
    "web_search": "web_search_call.action.sources",
    "code_interpreter": "code_interpreter_call.outputs",
}
_LINK = re.compile(r"\(\[.*\]\(.*\)\)|\[.*\]\(.*\)")


def has_tools(profile: Profile) -> bool:
    name = profile.entry.get("name", profile.name).rpartition("/")[2]
    if profile.provider not in ("openai", "azure"):
        return False
    return bool(_HAS_TOOLS.match(name) or ("responses/" in profile.name and not profile.entry))


def definition(tool: Json, profile: Profile) -> Json:
    if not has_tools(profile):
        raise Unavailable("it is not known to have OpenAI's tools, which need the Responses API")
    if tool["name"] == "code_execution":
        return {"type": "code_interpreter", "container": {"type": "auto"}}
    if profile.entry.get("supports_web_search") is False or "gpt-4.1-nano" in profile.name:
        raise Unavailable("it has no web search")
    form: Json = {"type": "web_search"}
    if "allowed_domains" in tool:
        form["filters"] = {"allowed_domains": tool["allowed_domains"]}
    return form | {"max_uses": tool["max_uses"]} if "max_uses" in tool else form


def finish_tools(body: Json) -> None:
    """A tool's outputs come only when asked for, and its limit is set for the whole request."""
    for at, tool in enumerate(body.get("tools") or ()):
        wanted = _INCLUDES.get(tool.get("type"))
        if wanted and wanted not in (body.get("include") or ()):
            body["include"] = [*(body.get("include") or ()), wanted]
        if "max_uses" in tool:
            body["max_tool_calls"] = tool["max_uses"]
            body["tools"][at] = {key: value for key, value in tool.items() if key != "max_uses"}


class ToolReader:
    """Reads the calls in one reply, beside the parser."""

    def __init__(self) -> None:
        self._searches = 0

    def read(self, item: Json, done: bool) -> list[Json]:
        if not item["type"].endswith("_call") or _OURS_TO_RUN in item:
            return []
        kind = item["type"].removesuffix("_call")
        name = item.get("name") or _NAMES.get(kind, kind)
        if not done:
            return provider_call(item["id"], name)
        chunks, files = [], []
        if kind == "web_search":
            arguments = dict(item.get("action") or {})
            pages = arguments.pop("sources", None) or ()
            response = listed((page["url"], None) for page in pages if page.get("url"))
            # Opening a page, or looking in one, is free.
            self._searches += arguments.get("type", "search") == "search"
            chunks = [{"usage": {"searches": self._searches}}]
        elif kind == "code_interpreter":
            arguments, outputs = {"code": item.get("code") or ""}, item.get("outputs") or ()
            response = "\n".join(output["logs"] for output in outputs if output.get("logs"))
            files = [{"url": output["url"]} for output in outputs if output.get("url")]
            chunks = delta(container={"id": item.get("container_id")})
        else:
            arguments = {key: item[key] for key in ("queries", "arguments") if item.get(key)}
            result = item.get("error") or item.get("output") or item.get("results") or ""
            response = result if isinstance(result, str) else dumps(result)
            if kind == "image_generation" and item.get("result"):
                media_type = f"image/{item.get('output_format') or 'png'}"
                files = [{"url": f"data:{media_type};base64,{item['result']}"}]
            chunks = [] if kind == "mcp" else [{"usage": {"has_unknown_fee": True}}]
        if (status := item.get("status") or "completed") != "completed":
            response = f"Error: {status}\n{response}".strip()
        keys = {"arguments": arguments, "response": response, "files": files}
        return provider_call(item["id"], name, **keys) + chunks

    def linked_files(self, notes: list[Json]) -> list[Json]:
        """A file that the code saved is named only by the message that links to it.

        A plot that it showed came with the call, and its note covers no text.
        """
        chunks: list[Json] = []
        kept = (n for n in notes if n.get("type") == "container_file_citation" and n["end_index"])
        for file_id, note in {note["file_id"]: note for note in kept}.items():
            container, name = quote(note["container_id"], safe=""), note.get("filename")
            path = f"/containers/{container}/files/{quote(file_id, safe='')}/content"
            keys = {"arguments": {"name": name}, "files": [{"path": path, "name": name}]}
            chunks += provider_call(file_id, "file", response="", **keys)
        return chunks


def quotes_in(parts: list[Json]) -> list[Json]:
    """The web citations in a message's parts, once all their text has been given."""
    quotes, after = [], 0
    for part in reversed(parts):
        text = part.get("text") or ""
        after += len(text)
        for note in part.get("annotations") or ():
            if note.get("type") == "url_citation":
                start, end = _span(text, note.get("start_index") or 0, note.get("end_index") or 0)
                sources = [web_source(note["url"], note.get("title"))]
                quotes.append({"text": text[start:end], "back": after - start, "sources": sources})
    return quotes


def _span(text: str, start: int, end: int) -> tuple[int, int]:
    """OpenAI counts "characters", and cites a link. That shows whether an emoji counted twice."""
    if not _LINK.fullmatch(text[start:end]):
        units = text.encode("utf-16-le", "surrogatepass")
        low, high = (len(units[: 2 * at].decode("utf-16-le", "replace")) for at in (start, end))
        if _LINK.fullmatch(text[low:high]):
            return low, high
    return (start, end) if text[start:end].strip() else (0, len(text))
