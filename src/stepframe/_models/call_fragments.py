"""Streamed fragments of tool calls, put back together.

Servers disagree on what tells calls apart: an index, an id, both or neither. So a fragment
starts a new call when its index is new, or when it names a tool and cannot continue the last.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from stepframe._types.errors import ModelError
from stepframe._types.json import Json, dumps, fix_surrogates, parse

MAX_CALLS = 1000


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signed: Json = field(default_factory=dict)  # Gemini's signature, in the form it came in
    earlier: RawCall | None = None  # the call that had its index before it

    @property
    def arguments(self) -> str:
        text = fix_surrogates("".join(self.pieces))
        return "{}" if text.strip() in ("", "null") else text

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith(("}", "null")):
            return False
        try:
            parse(self.arguments)
        except ValueError:
            return False
        return True

    def repeats(self, other: RawCall) -> bool:
        """Whether the two have the same arguments, or one is a header that never got any."""
        if not (self.pieces and other.pieces) or self.arguments == other.arguments:
            return True
        return self.value is not None and self.value == other.value

    @cached_property
    def value(self) -> Any:
        try:
            return parse(self.arguments)
        except ValueError:
            return None


class Fragments:
    def __init__(self) -> None:
        self._calls: list[RawCall] = []
        self._by_index: dict[int | None, RawCall] = {}

    @property
    def calls(self) -> list[RawCall]:
        """Each call once. A gateway may send a header, or a whole call, a second time."""
        kept: list[RawCall] = []
        by_id: dict[tuple[str, str], list[RawCall]] = {}
        for call in self._calls:
            if not (call.pieces or call.name):
                continue
            alike = by_id.setdefault((call.id, call.name), []) if call.id else []
            if not call.id and (earlier := call.earlier) and earlier.name == call.name:
                # With no ids, two whole calls may be meant as two.
                alike = [earlier] if earlier.id or len(earlier.pieces) > len(call.pieces) else []
            if first := next(filter(call.repeats, alike), None):
                first.pieces, first.signed = first.pieces or call.pieces, call.signed | first.signed
            else:
                alike.append(call)
                kept.append(call)
        return kept

    def at(self, index: int | None) -> RawCall | None:
        return self._by_index.get(index)

    def add(self, fragment: Json) -> int:
        """Take one fragment, and return how many characters it added."""
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        name, piece = function.get("name") or "", function.get("arguments")
        piece = piece if isinstance(piece, str) else "" if piece is None else dumps(piece)
        call = self._by_index.get(index)
        if call and call_id and call_id != call.id and not name:
            call = next((c for c in reversed(self._calls) if c.id == call_id), call)
        if call is None or (name and call.name and self._starts_anew(call, call_id, name, piece)):
            if len(self._calls) >= MAX_CALLS:
                raise ModelError(f"The reply holds over {MAX_CALLS:,} tool calls.")
            self._calls.append(call := RawCall(earlier=call))
        elif piece.lstrip().startswith("{") and call.is_whole():
            if call.repeats(RawCall(pieces=[piece])):  # the arguments again, with no header
                return len(piece)
        self._by_index[index] = self._by_index[None] = call
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if piece:
            call.pieces.append(piece)
        for key in ("provider_specific_fields", "extra_content"):
            if fragment.get(key):
                call.signed[key] = fragment[key]
        return len(name) + len(piece)

    @staticmethod
    def _starts_anew(call: RawCall, call_id: str, name: str, piece: str) -> bool:
        if call_id and call.id and call_id != call.id:
            return True
        if name != call.name:
            name_in_pieces = call.id and not call_id and not call.pieces
            return not name_in_pieces
        return piece.lstrip()[:1] in ("", "{", "n") and call.is_whole()
