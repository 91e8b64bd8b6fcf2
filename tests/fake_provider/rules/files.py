"""The forms in which each protocol takes documents, audio and addresses, and their limits."""

import base64
import re

from .common import require

PDF = "data:application/pdf;base64,"


def check(request, protocol):
    if blocks := list(_blocks(request.body)):
        request.files = [READERS[protocol](request, block) for block in blocks]
    if protocol == "anthropic":
        require(len(request.raw) <= 32_000_000, "request_too_large", 413)
    if protocol == "bedrock":
        names = [block["document"]["name"] for block in blocks]
        require(len(set(names)) == len(names) <= 5, "at most 5 documents, with different names")
        for message in request.body["messages"]:
            keys = {key for block in message["content"] for key in block}
            require("document" not in keys or "text" in keys, "a document needs a text block")


def _blocks(body):
    for message in next(body[key] for key in ("messages", "input", "contents") if key in body):
        content = message.get("content") or message.get("parts")
        for block in content if isinstance(content, list) else ():
            inner = block.get("toolResult", block).get("content")
            for part in (block, *(inner if isinstance(inner, list) else ())):
                if _is_file(part):
                    require(message["role"] == "user", "only a user message may hold a file")
                    yield part


def _is_file(part):
    if part.get("type") == "document":
        return "source" in part  # Cohere's is a tool's result
    blob = part.get("inlineData") or part.get("inline_data")
    if blob:
        return not (blob.get("mimeType") or blob["mime_type"]).startswith("image/")
    kinds = ("file", "input_audio", "input_file")
    return part.get("type") in kinds or "fileData" in part or "document" in part


def _bytes(encoded, megabytes=float("inf")):
    data = base64.b64decode(encoded, validate=True)
    require(len(data) <= megabytes * 1e6, f"the file is over {megabytes} MB")
    return data


def _pdf(file):
    require(file.get("filename") and file.get("file_data", "").startswith(PDF), "not a named PDF")
    return _bytes(file["file_data"].removeprefix(PDF), 50)


def _chat(request, part):
    if part["type"] == "file":
        require(part.keys() == {"type", "file"}, "unknown parameter in a file part")
        return _pdf(part["file"])
    require("audio" in request.model, "this model does not take audio")
    require(part["input_audio"]["format"] in ("wav", "mp3"), "audio must be wav or mp3")
    return _bytes(part["input_audio"]["data"])


def _responses(request, part):
    require(part["type"] == "input_file", "Responses has no such part")
    return part.get("file_url") or _pdf(part)


def _anthropic(request, block):
    source = block["source"]
    if source["type"] == "url":
        require(request.route == "anthropic", "URL sources are not supported")
        return source["url"]
    require(source["media_type"] == "application/pdf", "a base64 document must be a PDF")
    return _bytes(source["data"])


def _gemini(request, part):
    blob = part.get("fileData") or part["inlineData"]
    kinds = r"application/pdf|audio/(wav|mp3|aiff|aac|ogg|flac|mp4)|(video|image)/\w+"
    require(re.fullmatch(kinds, blob["mimeType"]), f"Unsupported MIME type: {blob['mimeType']}")
    return blob.get("fileUri") or _bytes(blob["data"])


def _bedrock(request, block):
    document = block["document"]
    name = r"[A-Za-z0-9()\[\]-]+( [A-Za-z0-9()\[\]-]+)*"
    require(re.fullmatch(name, document["name"]), "the document's name has other characters")
    require(document["format"] in ("pdf", "doc", "docx", "xls", "xlsx"), "unknown format")
    return _bytes(document["source"]["bytes"], 25 if document["format"] == "pdf" else 4.5)


def _none(request, part):
    require(False, "this API takes no files")


READERS = {
    **{"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini},
    **{"bedrock": _bedrock, "cohere": _none, "ollama": _none},
}
