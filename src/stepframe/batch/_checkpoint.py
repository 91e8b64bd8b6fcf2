"""The checkpoint: stored sessions with one row for each answer, or for each paid failure.

Each call writes sessions of its own, so it need not wait for a killed one's hold to lapse.
A row is found again by a digest of its message and its agent, never by its position, so the
inputs may be reordered, filtered or added to between calls. A row that has run a tool and is not
yet `ok` also has a session of its own, which `_row_session.py` writes.
"""

from __future__ import annotations

import asyncio
import os
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from stepframe._agent import Agent, Path
from stepframe._history.rows import Row
from stepframe._storage.database import Sql, database_at
from stepframe._storage.store import Store
from stepframe._turns import JsonMode, conversation_of, output_of
from stepframe._types.usage import add_usd
from stepframe.batch._first_request import RequestDigest, digest
from stepframe.batch._row import Outcome
from stepframe.batch._row_session import noted
from stepframe.sessions import Sessions

PREFIX, ROW_PREFIX = "run_batch/", "run_batch_row/"
SESSION_ROWS = 5000  # a session is read whole, so this bounds the memory that resuming takes
_COLUMNS = ("output", "error", "kept", "item", "work", "request", "conversation")


@dataclass(slots=True)
class Stored:
    """What earlier calls left for one row: an answer, a conversation, or only paid failures."""

    answer: Outcome | None = None
    conversation: str | None = None  # its session's name
    request: RequestDigest | None = None
    tries: tuple[Outcome, ...] = ()  # what was paid for no answer; a conversation's comes last
    change: str | None = None  # how today's agent differs


class Checkpoint:
    def __init__(self, db: Path, agent: Agent) -> None:
        self._store = _new_store(db)
        self.place = place = os.fspath(db)
        if "://" not in place:  # a worker may have another working directory
            self.place = os.path.realpath(os.path.expanduser(place))
        columns = [[column, "object"] for column in ("key", *_COLUMNS)]
        self._state, self._rows = conversation_of(agent).state.dump()[1] | {"columns": columns}, 0

    async def open(self) -> dict[str, list[Stored]]:
        """What earlier calls stored under each key, oldest first."""
        await asyncio.to_thread(self._store.hold)  # if it cannot be written, nothing is paid yet
        return await asyncio.to_thread(self._read)

    async def close(self) -> None:
        await asyncio.to_thread(self._store.release)

    def _read(self) -> dict[str, list[Stored]]:
        names = Sessions(self.place).names()
        found: dict[str, list[Stored]] = defaultdict(list)
        failures: dict[str, list[Outcome]] = defaultdict(list)
        unfinished, finished = {name for name in names if name.startswith(ROW_PREFIX)}, set()
        requests: dict[RequestDigest, RequestDigest] = {}  # most rows can share one
        for name in names:
            stored = Store(self.place, name).read() if name.startswith(PREFIX) else None
            for row in stored[0] if stored else ():
                extra = row.extra or {}
                key, cost = extra.get("key", ""), (row.usd, row.usd or 0.0)
                if row.status != "ok":
                    failures[key].append(Outcome("error", None, None, None, *cost))
                    continue
                answer = Outcome("ok", None, row.content, extra.get("output"), *cost)
                answer.kept, answer.work = extra.get("kept"), extra.get("work")
                answer.item = extra.get("item")
                found[key].append(Stored(answer, tries=tuple(failures.pop(key, ()))))
                if extra.get("request"):
                    request = RequestDigest.from_state(extra["request"])
                    found[key][-1].request = requests.setdefault(request, request)
                if extra.get("conversation") in unfinished:  # that call died before dropping it
                    finished.add(extra["conversation"])
        self.drop(sorted(finished))
        for name in sorted(unfinished - finished):
            if stored := Store(self.place, name).read():
                key, (total, request) = name.split("/")[1], noted(stored[1]["notes"])
                so_far = Outcome("error", usd=total.usage["usd"], spent=total.spent)
                found[key].append(Stored(None, name, request, (*failures.pop(key, ()), so_far)))
        for key, tries in failures.items():
            found[key].append(Stored(tries=tuple(tries)))
        return found

    async def add(self, done: list[tuple[str, Outcome]]) -> None:
        if done := [(key, one) for key, one in done if one.status == "ok" or one.spent]:
            await asyncio.to_thread(self._write, done)

    def _write(self, done: list[tuple[str, Outcome]]) -> None:
        if self._rows >= SESSION_ROWS:
            self._store.release()
            self._store, self._rows = _new_store(self.place), 0
            self._store.hold()
        rows = {at: _row(key, one) for at, (key, one) in enumerate(done, self._rows)}
        self._store.write(rows, self._rows + len(rows), self._state)
        self._rows += len(rows)
        self.drop([one.conversation for _, one in done if one.status == "ok" and one.conversation])

    def drop(self, conversations: list[str]) -> None:
        """In one transaction, and without waiting for a dead worker's hold."""

        def work(sql: Sql) -> None:
            names = [(name,) for name in conversations]
            sql("DELETE FROM stepframe_sessions WHERE name = ?", each=names)
            sql("DELETE FROM stepframe_rows WHERE session = ?", each=names)

        if conversations:
            database_at(self.place).run(work)


def conversation_name(key: str) -> str:
    """It is random, so that equal inputs keep separate conversations."""
    return f"{ROW_PREFIX}{key}/{os.urandom(8).hex()}"


def agent_key(agent: Agent, json_mode: JsonMode) -> str:
    output = output_of(agent, json_mode)
    name = conversation_of(agent).settings.routes[0].model.name
    return digest([name, agent.to_openai(), output and (output.schema or {})])


def row_key(agent: str, content: Any, salt: str) -> str:
    return digest([agent, content, salt] if salt else [agent, content])


def _new_store(db: Path) -> Store:
    now = datetime.now(timezone.utc)
    return Store(db, f"{PREFIX}{now:%Y-%m-%dT%H:%M:%S.%f}/{os.urandom(4).hex()}")


def _row(key: str, outcome: Outcome) -> Row:
    extra = {"key": key, **{column: getattr(outcome, column) for column in _COLUMNS}}
    extra["request"] = outcome.request and [outcome.request.parts, list(outcome.request.replies)]
    if outcome.status == "ok":
        return Row("assistant", outcome.text or "", usd=outcome.usd, extra=extra)
    usd = add_usd(outcome.usd, -outcome.spent_in_conversation)  # or it would count twice
    return Row("assistant", outcome.text or "", status="error", usd=usd, extra=extra)
