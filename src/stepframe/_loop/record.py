"""Writing a reply into the history: its text, its citations, and the calls that it opens."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from stepframe._citations.matching import Values, matches
from stepframe._history.calls import OpenCall
from stepframe._history.history import History
from stepframe._history.provider_calls import digest_of
from stepframe._history.rows import Row, new_call_id
from stepframe._loop.request import Answer
from stepframe._loop.turn import Turn
from stepframe._models.call_fragments import RawCall
from stepframe._models.tool_schemas import rename_arguments
from stepframe._tools.arguments import read_arguments
from stepframe._types.json import Json, copied, dumps, fix_surrogates, parse, shorten
from stepframe._types.results import Citation, CitedBy, Source


def record(turn: Turn, answer: Answer) -> list[Row]:
    reply, history = answer.reply, turn.history
    raw_calls = reply.calls if reply.finish == "stop" else []
    for number, raw in enumerate(raw_calls):
        raw.id = fix_surrogates(raw.id)
        while not raw.id or raw.id in history.ids:
            raw.id = new_call_id(reply.seed and f"{reply.seed}/{number}/{raw.id}")
        history.ids.add(raw.id)
    data = {"model": answer.model, **reply.provider_data(raw_calls)}
    if answer.prepared.prefix:
        data["prefix"] = answer.prepared.prefix
    if work := reply.provider_calls.cell():
        data["calls"] = digest_of(work)
    # Every row of the step holds the data, so that it survives any filter.
    shared: Json = {
        "turn": turn.number,
        "step": turn.step,
        "model": answer.model,
        "provider_data": data,
    }
    rows: list[Row] = []
    opened: dict[str, OpenCall] = {}
    if reply.text.strip() or work or not raw_calls:
        cited = _citations(answer, history)
        rows.append(Row("assistant", reply.text, response=work, citations=cited, **shared))
    if reply.finish == "length":
        rows[0] = replace(rows[0], status="partial", provider_data=None)
    for raw in raw_calls:
        arguments, call = _open(raw, turn, answer.prepared.parameter_names.get(raw.name))
        call.plan = "" if opened else reply.text
        opened[raw.id] = call
        content = {"name": fix_surrogates(raw.name), "id": raw.id}
        rows.append(Row("tool", content, arguments, status="pending", **shared))
    rows[0] = replace(rows[0], **answer.cells(turn))
    history.append(*rows, calls=opened)
    return rows


def _open(raw: RawCall, turn: Turn, renamed: dict[str, str] | None) -> tuple[Json, OpenCall]:
    offered = turn.turn_settings.offered
    spec = offered.get(raw.name)
    call = OpenCall(raw.arguments, spec.input_schema if spec else None)
    if renamed:
        call.raw = rename_arguments(call.raw, {new: old for old, new in renamed.items()})
    try:
        arguments = read_arguments(call.raw, spec)
        if dumps(arguments) != dumps(parse(call.raw)):
            call.raw = dumps(arguments)
    except ValueError as error:
        arguments = {}  # some servers refuse, for ever, a history that holds broken JSON
        call.problem = f"The arguments are not valid JSON ({error}): {shorten(call.raw, 400)}"
    if spec is None:
        names = f"The tools are: {', '.join(offered)}." if offered else "No tool can be called now."
        call.problem = f"There is no tool named {raw.name!r:.100}. {names}"
    return arguments, call


def _citations(answer: Answer, history: History) -> list[Citation] | None:
    reply, known = answer.reply, answer.prepared.sources
    found: list[Citation] = []

    def cite(
        start: int, end: int, ids: Iterable[str | None], by: CitedBy, others: Iterable[Any] = ()
    ) -> None:
        rows = (history.row(call_id) for call_id in dict.fromkeys(ids) if call_id)
        sources = [
            Source(
                id=row.call_id,
                name=row.content["name"],
                arguments=row.rendered(history.limit).arguments,
                response=row.rendered(history.limit).text,
            )
            for row in rows
            if row
        ]
        sources += {dumps(source): copied(source) for source in others}.values()
        if sources and 0 <= start < end <= len(reply.text):
            text = reply.text[start:end]
            found.append(Citation(start=start, end=end, text=text, sources=sources, by=by))

    def call_of(source: Any) -> str | None:
        """A provider may number the documents of a result: "<call id>:0"."""
        name = source if isinstance(source, str) else source["id"]
        return known.get(name) or known.get(name.rpartition(":")[0])

    for start, end, given in reply.spans:
        others = [one for one in given if isinstance(one, dict) and not call_of(one)]
        cite(start, end, map(call_of, given), "provider", others)
    for start, end, names in reply.markers.spans if reply.markers else ():
        cite(start, end, map(known.get, names), "model")
    if not found and answer.prepared.cites and known and not reply.calls:
        for start, end, call_id in _matches(reply.text, set(known.values()), history):
            cite(start, end, [call_id], "match")
    return sorted(found, key=lambda citation: (citation["start"], citation["end"])) or None


def _matches(text: str, sent: set[str], history: History) -> list[tuple[int, int, str]]:
    results = {
        row.call_id: Values.of(row.rendered(history.limit))
        for row in history.rows
        if row.call_id in sent and row.status == "ok"
    }
    asked = (row for row in history.rows if row.role == "user")
    said = [row.rendered(history.limit) if row.is_mutable else row.content for row in asked]
    return matches(text, results, Values.of_messages(said))
