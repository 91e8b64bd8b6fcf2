"""Streamed fragments of tool calls, put back together.

Servers disagree on what tells calls apart: an index, an id, both or neither. So a fragment
starts a new call when its index is new, or when it names a tool and cannot continue the last.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from stepframe._values.errors import ModelError
from stepframe._values.jsontext import Json, dumps, mend, parse

MAX_CALLS = 1000


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signed: Json = field(default_factory=dict)  # Gemini's signature, in the form it came in
    repeats: bool = False  # it has the id and the name of the call before it

    @property
    def arguments(self) -> str:
        text = mend("".join(self.pieces))
        return "{}" if text.strip() in ("", "null") else text

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith(("}", "null")):
            return False
        try:
            parse(self.arguments)
        except ValueError:
            return False
        return True


class Fragments:
    def __init__(self) -> None:
        self._calls: list[RawCall] = []
        self._by_index: dict[int | None, RawCall] = {}

    @property
    def calls(self) -> list[RawCall]:
        """Less fragments that named nothing, and a call's header sent again after its end."""
        return [call for call in self._calls if call.pieces or (call.name and not call.repeats)]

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
            repeats = call is not None and bool(call_id) and (call.id, call.name) == (call_id, name)
            self._calls.append(call := RawCall(repeats=repeats))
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
