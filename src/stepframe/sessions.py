"""List, analyse and delete the sessions in a store."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from stepframe._history.saving import own_rows
from stepframe._storage.database import Sql, database_at
from stepframe._storage.dialects import Sqlite
from stepframe._storage.store import busy, checked_name, read_sessions
from stepframe._types.errors import HistoryError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Sessions"]


class Sessions:
    """The sessions in `db`: the SQLite path or `postgresql://` URL that agents were set up with."""

    def __init__(self, db: str | os.PathLike[str]) -> None:
        self._database = database_at(db)
        dialect = self._database.dialect
        if isinstance(dialect, Sqlite) and not os.path.exists(dialect.name):
            raise HistoryError(
                f"There is no store at {dialect.name}. An agent creates it, with "
                "setup(db=..., session=...)."
            )

    def names(self) -> list[str]:
        """The name of every session, sorted."""
        query = "SELECT name FROM stepframe_sessions WHERE state IS NOT NULL"
        found = self._database.run(lambda sql: sql(query).fetchall(), write=False)
        return sorted(name for (name,) in found)

    def frame(self) -> pd.DataFrame:
        """A copy of every session's rows: a `session` column, then those of `agent.messages`.

        A column of your own that is named `session` comes as `own_session`.
        """
        import pandas as pd

        from stepframe._history.dataframe import build_frame

        stored = read_sessions(self._database)
        sessions = {
            name: (own_rows(rows, state), state) for name, (_, rows, state) in stored.items()
        }
        own: dict[Any, str] = {}
        for _, state in sessions.values():
            for column, dtype in state.get("columns", ()):
                own[column] = dtype if own.get(column, dtype) == dtype else "object"
        frame = build_frame([row for rows, _ in sessions.values() for row in rows], own)
        frame = frame.rename(columns={"session": "own_session"})
        names = [name for name, (rows, _) in sessions.items() for _ in rows]
        frame.insert(0, "session", pd.Series(names, dtype=object))
        return frame

    def delete(self, name: str) -> None:
        """Remove a session. One that does not exist, or is in a turn, is a `HistoryError`."""
        name = checked_name(name)

        def work(sql: Sql) -> None:
            free = "DELETE FROM stepframe_sessions WHERE name = ? AND held_until < {now}"
            if sql(free, name).rowcount:
                sql("DELETE FROM stepframe_rows WHERE session = ?", name)
                forget = "UPDATE stepframe_claims SET session = NULL, late_result = NULL"
                sql(f"{forget} WHERE session = ?", name)
            elif sql("SELECT 1 FROM stepframe_sessions WHERE name = ?", name).fetchall():
                raise busy(name, "delete it")
            else:
                raise HistoryError(
                    f"There is no session {name!r}. Call names() to list the sessions."
                )

        self._database.run(work)
        if not self._database.erase(wait=True):
            raise HistoryError(
                f"The session {name!r} is deleted, but its text is still in the database's files, "
                "because another program is in the middle of reading them. It goes with the next "
                "deletion, or when every connection has closed."
            )
