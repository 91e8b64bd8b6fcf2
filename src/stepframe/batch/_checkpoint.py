"""The checkpoint: stored sessions with one row for each answer, or for each paid failure.

Each call writes sessions of its own, so it need not wait for a killed one's hold to lapse.
A row is found again by a digest of its message and its agent, never by its position, so the
inputs may be reordered, filtered or added to between calls.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections import defaultdict
from datetime import datetime, timezone
from typing import Any

from stepframe._agent import Agent, JsonMode, Path, conversation_of, output_of
from stepframe._content.values import json_text
from stepframe._history.rows import Row
from stepframe._storage.store import Store
from stepframe.batch._row import Outcome
from stepframe.sessions import Sessions

PREFIX = "run_batch/"
SESSION_ROWS = 5000  # a session is read whole, so this bounds the memory that resuming takes


class Checkpoint:
    def __init__(self, db: Path, agent: Agent) -> None:
        conversation = conversation_of(agent)
        self._db, self._store = db, _new_store(db)
        columns = [[column, "object"] for column in ("key", "output", "error", "kept", "work")]
        self._state, self._rows = conversation.state.dump()[1] | {"columns": columns}, 0

    async def open(self) -> dict[str, list[Outcome]]:
        """What earlier calls stored under each key, oldest first."""
        await asyncio.to_thread(self._store.hold)  # if it cannot be written, nothing is paid yet
        return await asyncio.to_thread(self._read)

    async def close(self) -> None:
        await asyncio.to_thread(self._store.release)

    def _read(self) -> dict[str, list[Outcome]]:
        found: dict[str, list[Outcome]] = defaultdict(list)
        for name in Sessions(self._db).names():
            if name.startswith(PREFIX) and (stored := Store(self._db, name).read()):
                for row in stored[0]:
                    extra = row.extra or {}
                    answer = (
                        row.content,
                        extra.get("output"),
                        row.usd,
                        row.usd or 0.0,
                        extra.get("kept"),
                        extra.get("work"),
                    )
                    outcome = Outcome("ok" if row.status == "ok" else "error", None, *answer)
                    found[extra.get("key", "")].append(outcome)
        return found

    async def add(self, done: list[tuple[str, Outcome]]) -> None:
        if rows := [_row(key, one) for key, one in done if one.status == "ok" or one.spent]:
            await asyncio.to_thread(self._write, rows)

    def _write(self, rows: list[Row]) -> None:
        if self._rows >= SESSION_ROWS:
            self._store.release()
            self._store, self._rows = _new_store(self._db), 0
            self._store.hold()
        self._store.write(dict(enumerate(rows, self._rows)), self._rows + len(rows), self._state)
        self._rows += len(rows)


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
    extra = {"key": key, "output": outcome.output, "error": outcome.error, "kept": outcome.kept}
    extra["work"] = outcome.work
    status: Any = "ok" if outcome.status == "ok" else "error"
    return Row("assistant", outcome.text or "", status=status, usd=outcome.usd, extra=extra)


def digest(value: Any) -> str:
    return hashlib.sha256(json_text(value, lambda part: [part.fingerprint()]).encode()).hexdigest()[
        :32
    ]
