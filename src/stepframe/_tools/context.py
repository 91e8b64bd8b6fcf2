"""What a tool can learn about the call that it is running for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from stepframe._history.history import History
from stepframe._tools.tables import tables_in
from stepframe._types.usage import Usage


class ToolContext:
    """Annotate a tool's parameter with this class to get one. The model never sees it.

    Attributes:
        call_id: The call's id, as in its deltas and its row.
        session: The name of the stored session, or `None` if there is no store.
        usage: What the turn had used when the call began.
    """

    def __init__(self, call_id: str, session: str | None, usage: Usage, history: History) -> None:
        self.call_id, self.session, self.usage = call_id, session, usage
        self._history = history

    @cached_property
    def tables(self) -> Mapping[str, Any]:
        """Every table of the conversation, by name or handle. Copy one before you change it."""
        return MappingProxyType(tables_in(self._history))
