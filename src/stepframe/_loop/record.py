"""Writing a reply into the history: its text, its citations, and the calls that it opens."""

from __future__ import annotations

from dataclasses import replace

from stepframe._logic.fragments import RawCall
from stepframe._logic.history import History, OpenCall
from stepframe._logic.rows import Row, new_call_id
from stepframe._loop.ask import Answer
from stepframe._loop.turn import Turn
from stepframe._values.calls import Citation, Source
from stepframe._values.jsontext import Json, mend, parse, shorten


def record(turn: Turn, answer: Answer) -> list[Row]:
    reply, history = answer.reply, turn.history
    data = {"model": answer.model, **reply.provider_data()}
    if answer.prepared.prefix:
        data["prefix"] = answer.prepared.prefix
    # Every row of the step holds the data, so that it survives any filter.
    shared: Json = {
        "turn": turn.number,
        "step": turn.step,
        "model": answer.model,
        "provider_data": data,
    }
    rows: list[Row] = []
    opened: dict[str, OpenCall] = {}
    raw_calls = reply.calls if reply.finish == "stop" else []
    if reply.text.strip() or not raw_calls:
        rows.append(Row("assistant", reply.text, citations=_citations(answer, history), **shared))
    if reply.finish == "length":
        rows[0] = replace(rows[0], status="partial", provider_data=None)
    for raw in raw_calls:
        call_id = mend(raw.id)
        while not call_id or call_id in history.ids:
            call_id = new_call_id()
        history.ids.add(call_id)
        if raw.signed:
            data.setdefault("signed_calls", {})[call_id] = raw.signed
        arguments, call = _open(raw, turn)
        call.plan = "" if opened else reply.text
        opened[call_id] = call
        content = {"name": mend(raw.name), "id": call_id}
        rows.append(Row("tool", content, arguments, status="pending", **shared))
    rows[0] = replace(rows[0], **answer.cells(turn))
    history.append(*rows, calls=opened)
    return rows


def _open(raw: RawCall, turn: Turn) -> tuple[Json, OpenCall]:
    offered = turn.wishes.offered
    spec = offered.get(raw.name)
    call = OpenCall(raw.arguments, spec.input_schema if spec else None)
    try:
        arguments = parse(call.raw)
        if not isinstance(arguments, dict):
            raise ValueError("they must be an object")
    except ValueError as error:
        arguments = {}  # some servers refuse, for ever, a history that holds broken JSON
        call.problem = f"The arguments are not valid JSON ({error}): {shorten(call.raw, 400)}"
    if spec is None:
        names = f"The tools are: {', '.join(offered)}." if offered else "No tool can be called now."
        call.problem = f"There is no tool named {raw.name!r:.100}. {names}"
    return arguments, call


def _citations(answer: Answer, history: History) -> list[Citation] | None:
    reply, known = answer.reply, answer.prepared.sources
    text, found = reply.text, []
    for start, end, names in sorted(reply.spans + (reply.markers.spans if reply.markers else [])):
        # Cohere numbers the documents of a result: "<call id>:0".
        ids = (known.get(name) or known.get(name.rpartition(":")[0]) for name in names)
        rows = (history.row(call_id) for call_id in dict.fromkeys(ids) if call_id)
        sources = [
            Source(id=row.call_id, name=row.content["name"], response=row.shown(history.limit).text)
            for row in rows
            if row
        ]
        if sources and 0 <= start < end <= len(text):
            found.append(Citation(start=start, end=end, text=text[start:end], sources=sources))
    return found or None
