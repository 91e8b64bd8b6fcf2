"""A conversation as blocks for a person to read, and those blocks as HTML.

Every string is text: it passes through `visible`, and through `escape` on its way into HTML.
Only the model's own words are read as Markdown.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any, NamedTuple

from stepframe._content import charts, frames
from stepframe._content.binary import read_bytes
from stepframe._content.images import data_url
from stepframe._content.parts import ChartPart, FilePart, Part, TablePart, part_of
from stepframe._content.values import BYTES, json_text
from stepframe._history.openai_messages import text_of
from stepframe._history.provider_calls import provider_calls
from stepframe._history.rows import Row
from stepframe._types.json import Json, parse, shorten
from stepframe._types.results import Citation, Source
from stepframe._types.usage import Usage
from stepframe.display._markdown import to_html

TABLE_ROWS, TABLE_COLUMNS, CELL_CHARS, FOLD_CHARS, LAST_ROWS = 10, 10, 60, 400, 200
FOLDED = ("system", "call", "result", "problem")
MARKDOWN = ("text", "reasoning")

# Control characters, those that reorder text, and halves of surrogate pairs.
_HIDDEN = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CODE = "font-family:monospace;font-size:90%;border-left:3px solid #4a8fd9;padding-left:10px;"
_STYLES = {  # no text colour of their own where a dark theme needs the page's
    "system": "opacity:.7",
    "user": "font-weight:600;background:rgba(128,128,128,.14);padding:6px 10px",
    "text": "",
    "json": "font-family:monospace;font-size:90%",
    "reasoning": "opacity:.7;font-style:italic",
    "call": _CODE + "font-weight:600",
    "progress": _CODE + "opacity:.7",
    "result": _CODE,
    "problem": _CODE + "border-left-color:#d9534f",
    "note": "opacity:.7;font-size:90%",
}
_CALL_STATES = {
    "pending": "This call has not run yet.",
    "needs_approval": "This call waits for approval.",
    "needs_response": "This call waits for someone to give its result.",
}
_MESSAGE_STATES = {
    "pending": "This message has not been sent yet.",
    "cancelled": "This message was refused, and is not sent to the model.",
    "partial": "This answer broke off before its end.",
    "error": "This answer was not accepted.",
}


class Block(NamedTuple):
    kind: str  # one of _STYLES, "table", "image" or "chart"
    text: str  # for a table or an image, its caption
    media: Any = None  # a table's cells, header first, or an image's data URL


def visible(text: str) -> str:
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def answer_kind(text: str) -> str:
    """JSON is not Markdown, which would drop its backslashes and underscores."""
    with suppress(ValueError):
        if isinstance(parse(text), dict | list):
            return "json"
    return "text"


def call_block(name: str, arguments: str) -> Block:
    return Block("call", f"{name}({'' if arguments == '{}' else arguments})")


def result_blocks(value: Any, status: str) -> list[Block]:
    """The result's text, then the tables and images in it, however deep."""
    value = read_bytes(bytes(value)) if isinstance(value, BYTES) else value
    if part := part_of(value):
        return [_part_block(part)]
    media: list[Block] = []

    def set_aside(part: Part) -> str:
        media.append(_part_block(part))
        return f"[{media[-1].kind} below]"

    text = value if isinstance(value, str) else json_text(value, set_aside)
    if status == "ok":
        return [Block("result", text), *media]
    if status in _CALL_STATES:
        text = _CALL_STATES[status] + ("" if value is None else f" {text}")
    elif value is None or not text.lower().startswith((status, "rejected")):
        text = status.capitalize() + ("" if value is None else f": {text}")
    return [Block("problem", text), *media]


def provider_blocks(call: Json, arguments: str | None) -> list[Block]:
    """A call that the provider ran. One that began in the reply before has no arguments."""
    blocks = [] if arguments is None else [call_block(call["name"], arguments)]
    for value in (call["response"], *call["files"]) if call["response"] else call["files"]:
        blocks += result_blocks(value, "ok")
    return blocks


def citation_block(number: int, citation: Citation) -> Block:
    names = ", ".join(dict.fromkeys(map(_source_name, citation["sources"])))
    return Block("note", f'[{number}] "{citation["text"]}" from {names}')


def _source_name(source: Source) -> str:
    name, pages = source.get("title") or source["name"], dict.fromkeys(source.get("pages", ()))
    place = source.get("url") or (pages and f"p. {'-'.join(map(str, pages))}")
    return f"{name} ({place})" if place and place != name else name


def usage_block(usage: Usage) -> Block:
    requests, usd = usage["requests"], usage["usd"]
    about = "about " if usage["estimated"] else ""
    tokens = f"{usage['prompt_tokens']:,} tokens in, {usage['completion_tokens']:,} out"
    cost = "cost unknown" if usd is None else f"{about}${usd:,.{6 if 0 < usd < 0.001 else 4}f}"
    return Block("note", f"{requests} request{'s' * (requests != 1)} | {about}{tokens} | {cost}")


def _part_block(given: Part) -> Block:
    if isinstance(given, FilePart):  # one that is given by URL is named, never fetched
        return Block("note", str(given))
    if isinstance(given, ChartPart):
        return Block("chart", "[chart]", given.value)
    if not isinstance(given, TablePart):
        return Block("image", "[image]", data_url(given.value))
    table = frames.collected(given.value)
    shape = len(table), len(frames.columns_of(table))
    part = frames.take(table, range(min(len(table), TABLE_ROWS)), TABLE_COLUMNS)
    labelled = part.index.names != [None] or list(part.index) != list(range(len(part)))
    corner = [tuple(filter(None, part.index.names))] if labelled else []
    rows = [[*corner, *part.columns], *part.itertuples(index=labelled, name=None)]
    caption = "{:,} rows x {:,} columns".format(*shape)
    if part.shape != shape:
        caption += ", of which {} x {} are shown".format(*part.shape)
    return Block("table", caption, [[_cell(value) for value in row] for row in rows])


def still(block: Block) -> Block:
    """The block, with a chart as its image, for where a chart's scripts cannot run."""
    if block.kind != "chart":
        return block
    export = charts.exported(block.media)
    return (
        Block("note", export)
        if isinstance(export, str)
        else Block("image", "[image]", data_url(export))
    )


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        value = " / ".join(map(str, value))
    return shorten(f"{value:.12g}" if isinstance(value, float) else str(value), CELL_CHARS)


def _row_blocks(row: Row) -> Iterator[Block]:
    if row.role == "tool":
        yield call_block(row.content["name"], json_text(row.arguments))
        yield from result_blocks(row.response, row.status)
        return
    for call in provider_calls(row):
        given = call["arguments"]
        yield from provider_blocks(call, None if given is None else json_text(given))
    kind = answer_kind(text_of(row.content)) if row.role == "assistant" else row.role
    for part in row.content if isinstance(row.content, list) else [row.content]:
        if isinstance(part, dict):  # an image given by URL is named, never fetched
            part = part.get("text", f"[{part['type']}]")
        yield _part_block(known) if (known := part_of(part)) else Block(kind, str(part))
    for number, citation in enumerate(row.citations or (), 1):
        yield citation_block(number, citation)
    if row.status != "ok":
        other = f"This message has the status {row.status}."
        yield Block("problem", _MESSAGE_STATES.get(row.status, other))


def block_html(block: Block, limit: int = 50_000) -> str:
    def safe(text: str) -> str:
        return escape(visible(text))

    kind, text, media = still(block)
    if kind == "image":
        body = f'<img src="{media}" alt="An image" style="max-width:100%">'
    elif kind == "table":
        rows = (
            "<tr>" + "".join(f"<{tag}>{safe(cell)}</{tag}>" for cell in cells) + "</tr>"
            for tag, cells in zip(["th"] + ["td"] * TABLE_ROWS, media, strict=False)
        )
        body = f'<table style="margin:0">{"".join(rows)}</table><small>{text}</small>'
    elif kind in FOLDED and (len(text) > FOLD_CHARS or text.count("\n") > 8):
        summary = f"{safe(' '.join(text[:100].split()))} ... ({len(text):,} characters)"
        body = f"<details><summary>{summary}</summary>{safe(shorten(text, limit))}</details>"
    elif kind in MARKDOWN:
        body = visible(to_html(visible(text)))  # again, since an entity can name any character
    else:
        body = safe(text)
    spaces = "normal" if kind in MARKDOWN else "pre-wrap"
    style = f"white-space:{spaces};overflow-wrap:anywhere;margin:4px 0;{_STYLES.get(kind, '')}"
    # The classes keep MathJax 2 and 3 from reading "$5 and $6" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'


def transcript_html(rows: list[Row], usage: Usage, limit: int) -> str:
    """The latest rows and the total cost. `limit` caps the characters of one result."""
    blocks = [block for row in rows[-LAST_ROWS:] for block in _row_blocks(row)]
    if (earlier := len(rows) - LAST_ROWS) > 0:
        blocks.insert(0, Block("note", f"{earlier:,} earlier rows are in agent.messages."))
    html = "".join(block_html(block, limit) for block in (*blocks, usage_block(usage)))
    return f"<div>{html}</div>"
