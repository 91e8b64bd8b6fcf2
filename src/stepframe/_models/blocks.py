"""A reply as its provider's own blocks: how they are stored, and how they are put together again.

A stored block holds none of the row's text or arguments. It is one of these:

    {"block": {...}}                     the provider's block, whole
    {"text": [start, end]}               that stretch of the row's text
    {"preamble": "..."}                  text before a structured answer, which is not in the row
    {"call": id, "digest": "..."}        the call with that id, and a digest of its arguments

The last three may also have a `block`, with the provider's other keys, such as a signature.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from stepframe._history.openai_messages import text_of
from stepframe._history.stale_text import digest
from stepframe._models.call_fragments import RawCall
from stepframe._types.json import Json, copied

if TYPE_CHECKING:
    from stepframe._models.providers.base import Api


def _arguments_digest(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        return digest(json.dumps(json.loads(arguments)))
    return ""


class BlockList:
    """The blocks of a reply that is streaming. Each arrives when it has ended."""

    def __init__(self) -> None:
        self.api = ""
        self._blocks: list[Json] = []
        self._start = 0  # of the text that is in no block yet

    def add(self, given: Json, text_length: int, call: RawCall | None) -> None:
        self.api = given["api"]
        block: Json = {"block": copied(given["block"])} if given.get("block") else {}
        if given.get("text"):
            block["text"], self._start = [self._start, text_length], text_length
        elif call:
            block["call"] = call
        if block:
            self._blocks.append(block)

    def skip(self, start: int, end: int) -> None:
        """This stretch of the text is ours. What came before it was held back from a block."""
        if last := self._last_text():
            last["text"][1], self._start = start, end

    def set_aside(self, text: str) -> None:
        """The text so far will not be in the row."""
        for block in self._blocks:
            if "text" in block:
                block["preamble"] = text[slice(*block.pop("text"))]
        self._start = 0

    def stored(self, text: str, always: bool) -> Json:
        """Nothing, where the row alone says it all: some text, then calls."""
        if last := self._last_text():
            last["text"][1] = len(text)
        plain = all(
            "call" in block or ("text" in block and not at) for at, block in enumerate(self._blocks)
        )
        if not self.api or (plain and not always and not any("block" in b for b in self._blocks)):
            return {}
        blocks = [
            block | {"call": call.id, "digest": _arguments_digest(call.arguments)}
            if (call := block.get("call"))
            else block
            for block in self._blocks
        ]
        return {"api": self.api, "digest": digest(text), "blocks": blocks}

    def _last_text(self) -> Json | None:
        return next((block for block in reversed(self._blocks) if "text" in block), None)


def without_blocks(message: Json) -> Json:
    return {key: value for key, value in message.items() if key != "provider_blocks"}


def is_unedited(message: Json, data: Json) -> bool:
    return data.get("digest") == digest(text_of(message.get("content")))


def rebuild(
    message: Json, data: Json, api: Api, row_ids: Mapping[str, str], bound: bool, intact: bool
) -> Json:
    """The blocks to send for this message, with its text and calls as they now are.

    Reasoning is left out from the first change on, or wholly unless the history is `intact`. Where
    it is `bound` to all that precedes it, other arguments are a change too.
    `row_ids` gives the row's id for each call that goes out under another.
    """
    text, stored = text_of(message.get("content")), data["blocks"]
    calls = {row_ids.get(call["id"], call["id"]): call for call in message.get("tool_calls") or ()}
    unedited = is_unedited(message, data) and any("text" in block for block in stored)
    whole = unedited or not (text.strip() or any("text" in block for block in stored))
    if not unedited:
        stored = _with_new_text(stored, text)
    pieces: list[tuple[Json, str | None]] = []  # a block, and its text if it is to have any
    for entry in stored:
        block = entry.get("block", {})
        if "call" in entry:
            if call := calls.pop(entry["call"], None):
                pieces.append((api.call_block(block, call), None))
            else:
                pieces += [(kept, None) for kept in api.left_by_call(block)]
            if not call or (bound and _is_changed(call, entry)):
                whole = intact = False
        elif "text" in entry or "preamble" in entry:
            words = entry["preamble"] if "preamble" in entry else text[slice(*entry["text"])]
            if entry.get("edited"):
                block, intact = api.edited(block), False
            if words.strip():
                pieces.append((block, words))
            elif pieces and pieces[-1][1]:  # a blank block is refused
                pieces[-1] = pieces[-1][0], f"{pieces[-1][1]}{words}"
        elif intact or not api.is_reasoning(block):
            pieces.append((block, None))
    blocks = [block if words is None else api.text_block(block, words) for block, words in pieces]
    blocks += [api.call_block({}, call) for call in calls.values()]
    reasons = any(map(api.is_reasoning, blocks))
    made = {"api": api.name, "blocks": blocks, "whole": whole and not calls, "reasons": reasons}
    return made | {"container": dict(data["container"])} if "container" in data else made


def _is_changed(call: Json, entry: Json) -> bool:
    return bool(_arguments_digest(call["function"]["arguments"]) != entry.get("digest"))


def _with_new_text(stored: list[Json], text: str) -> list[Json]:
    """All the text goes where the last of the old text stood, or else before the calls."""
    places = [at for at, entry in enumerate(stored) if "text" in entry]
    if not places and not text.strip():
        return stored
    entries = [
        entry | {"text": [0, 0], "preamble": "", "edited": True}
        if "text" in entry or "preamble" in entry
        else entry
        for entry in stored
    ]
    new = {"text": [0, len(text)], "edited": True}
    if places:
        entries[places[-1]] = stored[places[-1]] | new
    else:
        entries.insert(next((at for at, e in enumerate(stored) if "call" in e), len(stored)), new)
    return entries
