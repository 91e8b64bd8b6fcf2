"""The result of a worker that lost its session while the tool ran, on its way back to its row."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from stepframe._history.history import History
from stepframe._history.rows import OPEN, Row
from stepframe._storage.codec import decode_row, encode_row


class Place(NamedTuple):
    callers: str  # the keys of the sub-agents' calls around it, since ids repeat among agents
    call_id: str


def places_of(history: History, claims: Collection[str]) -> dict[str, Place]:
    return {
        key: Place(callers, claim.row.call_id)
        for callers, inner in (_histories(history) if claims else ())
        for key in claims
        if (claim := inner.claims.get(key))
    }


def finished(history: History, places: dict[str, Place]) -> dict[str, Row]:
    """By claim, the rows that have a result."""
    histories, rows = dict(_histories(history) if places else ()), {}
    for key, (callers, call_id) in places.items():
        row = histories[callers].row(call_id) if callers in histories else None
        if row and row.status not in (*OPEN, "interrupted"):
            rows[key] = row
    return rows


def encode(place: Place, row: Row) -> str:
    return f"{place.callers}\n{encode_row(replace(row, provider_data=None, extra=None))}"


def put_in_row(history: History, text: str) -> None:
    """A row that someone has since answered, dropped or given to another call is left alone."""
    callers, _, line = text.partition("\n")
    late = decode_row(line, "A late result")
    if inner := dict(_histories(history)).get(callers):
        with inner.lock:
            row = inner.row(late.call_id)
            if row and row.status == "interrupted" and _call(row) == _call(late):
                inner.update(row, response=late.response, status=late.status, seconds=late.seconds)


def _call(row: Row) -> tuple[object, ...]:
    return row.tool, row.turn, row.step


def _histories(history: History, callers: str = "") -> Iterator[tuple[str, History]]:
    yield callers, history
    for call in list(history.open.values()):
        if sub_agent := call.sub_agent:
            yield from _histories(sub_agent.history, f"{callers}/{call.key}")
