"""The tables that `setup(tables=...)` names, and what the model is told of them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepframe._content import frames
from stepframe._content.tables import outline
from stepframe._types.json import fix_surrogates


class NamedTables:
    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping | None):
            raise TypeError('tables must be a dict, as in tables={"orders": orders}.')
        self.by_name: dict[str, Any] = {}
        self.text = ""  # for the system message
        for name, table in (given or {}).items():
            if not (isinstance(name, str) and name.isidentifier()):
                raise ValueError(f"Name the table {name!r} with letters, digits and underscores.")
            if re.fullmatch(r"table_[0-9a-f]{8}", name.lower()):
                raise ValueError(f"The name {name!r} could be taken for a handle. Choose another.")
            if name.lower() in map(str.lower, self.by_name):
                raise ValueError(f"Two tables are named {name!r}, since SQL ignores case.")
            self.by_name[name] = _checked(name, table)

    @property
    def is_unread(self) -> bool:
        return bool(self.by_name and not self.text)

    def read(self) -> None:
        """Once, so that every request begins alike and a provider can cache it."""
        outlines = (outline(table, name) for name, table in self.by_name.items())
        lead = "You have these tables. A table's name is also its handle."
        self.text = fix_surrogates("\n\n".join([lead, *outlines]))


def _checked(name: str, table: Any) -> Any:
    if frames.is_table(table):
        return frames.collected(table)
    if not isinstance(table, os.PathLike):
        raise TypeError(
            f"The table {name!r} must be a frame, or a pathlib.Path to a Parquet file; got "
            f"{type(table).__name__}."
        )
    path = Path(table).resolve()
    try:
        frames.length(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"The table {name!r} is not a Parquet file: {error}") from None
    return path
