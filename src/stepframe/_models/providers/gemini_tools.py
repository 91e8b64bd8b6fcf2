"""The tools that Google runs for Gemini, and the sources that Gemini cites."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from stepframe._citations.quotes import document_source, nearest, web_source
from stepframe._models.providers.base import Unavailable
from stepframe._models.providers.chat import delta, listed, provider_call
from stepframe._types.json import Json, dumps, fix_surrogates

if TYPE_CHECKING:
    from stepframe._models.model import Profile

_FORMS = {"web_search": "googleSearch", "code_execution": "codeExecution"}
_NAMES = {"GOOGLE_SEARCH_WEB": "web_search"}


def generation(profile: Profile) -> float:
    """An alias such as gemini-flash-latest names no version, and stands for the newest."""
    name = profile.entry.get("name", profile.name)
    found = re.search(r"gemini-(\d+(?:\.\d+)?)-", name)
    return float(found[1]) if found else 3 if re.search("gemini-.*-latest", name) else 0


def definition(tool: Json, profile: Profile) -> Json:
    searches = profile.entry.get("supports_web_search")
    if searches is False or not (searches or generation(profile) >= 2):
        raise Unavailable("it is not known to have Google's tools")
    for limit in tool.keys() & {"max_uses", "allowed_domains"}:
        raise Unavailable(f"Google's search has no {limit}")
    return {_FORMS[tool["name"]]: {}}


class ToolReader:
    """Reads the calls and the sources in one reply, beside the parser."""

    def __init__(self) -> None:
        self.reply_id = ""
        self._text: list[str] = []
        self._count = 0
        self._code_id = ""
        self._ran: Json | None = None  # a result, whose images follow it as parts of their own
        self._shown: set[str] = set()  # the tools whose calls came as parts
        self._queries: dict[str, None] = {}
        self._pages: list[Json] = []
        self._supports: list[Json] = []
        self._fetched: list[Json] = []

    def read(self, part: Json) -> list[Json]:
        if blob := part.get("inlineData"):
            self._ran = self._ran or self._call("media", response="", files=[])
            self._ran["files"].append({"url": f"data:{blob['mimeType']};base64,{blob['data']}"})
            return []
        if not part.get("thought") and "text" in part:
            self._text.append(part["text"])
        chunks = self._end_code() if self._ran and part.get("text") != "" else []
        if code := part.get("executableCode"):
            made = self._call("code_execution", code.get("id"), arguments={"code": code["code"]})
            self._code_id = made["id"]
            chunks += provider_call(**made)
        elif result := part.get("codeExecutionResult"):
            outcome = result.get("outcome", "OUTCOME_OK")
            failed = "" if outcome == "OUTCOME_OK" else f"Error: {outcome}\n"
            call_id, output = result.get("id") or self._code_id, result.get("output") or ""
            self._ran = self._call("code_execution", call_id, response=failed + output, files=[])
        elif tool := part.get("toolCall") or part.get("toolResponse"):
            chunks += self._tool(tool, is_call="toolCall" in part)
        return chunks

    def ground(self, candidate: Json) -> list[Json]:
        """Each event may add sources, and a support numbers them across all the events."""
        given = candidate.get("groundingMetadata") or {}
        self._pages += given.get("groundingChunks") or ()
        self._supports += given.get("groundingSupports") or ()
        self._fetched += (candidate.get("urlContextMetadata") or {}).get("urlMetadata") or ()
        return self._searched(given.get("webSearchQueries"))

    def end(self) -> list[Json]:
        chunks, sources = self._end_code(), [_source(page) for page in self._pages]
        if self._queries and "web_search" not in self._shown:
            found = listed((one["url"], one["title"]) for one in sources if "url" in one)
            asked = {"queries": list(self._queries)}
            chunks += provider_call(**self._call("web_search", arguments=asked, response=found))
        if self._fetched and "url_context" not in self._shown:
            asked = {"urls": [page.get("retrievedUrl", "") for page in self._fetched]}
            found = dumps(self._fetched)
            chunks += provider_call(**self._call("url_context", arguments=asked, response=found))
        if not self._supports:
            return chunks
        text, quotes = fix_surrogates("".join(self._text)).encode(), []
        for support in self._supports:  # its offsets count bytes
            segment = support.get("segment") or {}
            start, numbers = segment.get("startIndex", 0), support.get("groundingChunkIndices", ())
            words = segment.get("text") or text[start : segment.get("endIndex", 0)].decode(
                errors="ignore"
            )
            if (at := nearest(text, fix_surrogates(words).encode(), start)) is not None:
                cited = [sources[number] for number in numbers if number < len(sources)]
                back = len(text[at:].decode(errors="ignore"))
                quotes.append({"text": words, "back": back, "sources": cited})
        return chunks + delta(quotes=quotes)

    def _tool(self, tool: Json, is_call: bool) -> list[Json]:
        kind = tool.get("toolType", "tool")
        self._shown.add(name := _NAMES.get(kind, kind.lower()))
        call_id = tool.get("id") or f"{self.reply_id}-{name}"
        if not is_call:  # a search's result is only the HTML of Google's suggestions
            shown = {k: v for k, v in tool.get("response", {}).items() if k != "search_suggestions"}
            return provider_call(call_id, name, response=dumps(shown) if shown else "")
        arguments = tool.get("args") or {}
        queries = arguments.get("queries") if name == "web_search" else None
        return provider_call(call_id, name, arguments=arguments) + self._searched(queries)

    def _searched(self, queries: list[str] | None) -> list[Json]:
        """Google bills each query that is not empty, once."""
        self._queries.update(dict.fromkeys(filter(None, queries or ())))
        return [{"usage": {"searches": len(self._queries)}}] if queries else []

    def _call(self, name: str, given_id: str | None = None, **keys: object) -> Json:
        self._count += 1
        return {"id": given_id or f"{self.reply_id}-{self._count}", "name": name, **keys}

    def _end_code(self) -> list[Json]:
        ran, self._ran = self._ran, None
        return provider_call(**ran) if ran else []


def _source(chunk: Json) -> Json:
    page: Json = next((value for value in chunk.values() if isinstance(value, dict)), {})
    if str(page.get("uri")).startswith("http"):
        return web_source(page["uri"], page.get("title"), page.get("text"))
    name = page.get("uri") or page.get("title") or "document"
    return document_source(name, page.get("title"), page.get("text"))
