"""One row of the history, and the checks on rows that come from outside."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any, get_args

from stepframe._content.parts import part_of
from stepframe._content.rendering import Rendered, render_message, render_result
from stepframe._content.values import SCALARS, json_text
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, encode, parse
from stepframe._types.results import Citation, Status

ROLES = ("system", "user", "assistant", "tool")
OPEN = ("pending", "needs_approval", "needs_response")
MAY_HAVE_RUN = (
    "This call was interrupted and may have run. Check its effect before you call it again."
)
_CITATION_KEYS = {"start", "end", "text", "sources"}
COLUMNS = (
    *("role", "content", "arguments", "response", "tool", "turn", "step", "status", "model"),
    *("prompt_tokens", "completion_tokens", "usd", "seconds", "citations", "provider_data"),
    "tool_usd",
)


@dataclass(slots=True, eq=False)
class Row:
    """A row is replaced, never changed, so identity tells the frame and the store what is new."""

    role: str
    content: Any
    arguments: Any = None
    response: Any = None
    turn: int | None = None
    step: int | None = None
    status: Status = "ok"
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    citations: list[Citation] | None = None
    provider_data: Json | None = None
    tool_usd: float | None = None  # the part of `usd` that a sub-agent spent
    extra: dict[Any, Any] | None = None  # the user's own columns
    twin: int = 0  # how many earlier rows would have the same handles; worked out, never saved
    cache: Rendered | None = field(default=None, init=False, repr=False)

    @property
    def tool(self) -> str | None:
        return self.content["name"] if self.role == "tool" else None

    @property
    def call_id(self) -> str:
        return self.content["id"] if self.role == "tool" else ""

    @property
    def is_mutable(self) -> bool:
        """Whether a cell can be edited without being assigned."""
        return self.role == "tool" or type(self.content) not in SCALARS

    def delta(self, kind: str, **keys: Any) -> Json:
        """A delta about this row's call."""
        return {"type": kind, "step": self.step or 0, "id": self.call_id, "name": self.tool, **keys}

    def rendered(self, limit: int) -> Rendered:
        if self.cache is None:
            suffix = f"#{self.twin}" if self.twin else ""
            if self.role == "tool":
                rendered = render_result(self.response, self.call_id + suffix, limit)
                rendered.arguments = json_text(self.arguments)
            else:
                rendered = render_message(self.content, f"{self.turn}{suffix}", limit)
            self.cache = rendered
        return self.cache


def keep_handles_apart(rows: list[Row], limit: int) -> None:
    """Joined histories may repeat a call's id or a turn's number, from which handles are made."""
    alike: dict[object, list[Row]] = {}
    for row in rows:
        if row.is_mutable:
            alike.setdefault(row.call_id or row.turn, []).append(row)
    for group in alike.values():
        taken: set[str] = set()
        for row in group if len(group) > 1 else ():
            while not taken.isdisjoint(row.rendered(limit).kept):
                row.twin, row.cache = row.twin + 1, None
            taken.update(row.rendered(limit).kept)


def new_call_id(seed: str = "") -> str:
    """A random id or, given a seed, one that comes out the same in a replay."""
    import hashlib

    made = hashlib.sha256(encode(seed)).digest() if seed else os.urandom(5)
    return made.hex()[:9]  # nine letters and digits suit every provider


def checked_row(cells: Json, where: str) -> Row:
    """A row from cells that a user supplied, in which a missing value is `None`."""
    cells = {name: cell for name, cell in cells.items() if name != "tool"}
    role, content = cells["role"], cells.get("content")
    if not isinstance(role, str) or role not in ROLES:
        raise HistoryError(f"{where} has the role {role!r}. Use one of: {', '.join(ROLES)}.")
    cells["status"] = status = cells.get("status") or "ok"
    if status not in get_args(Status):
        known = ", ".join(get_args(Status))
        raise HistoryError(f"{where} has the status {status!r}. Use one of: {known}.")
    if not isinstance(cells.get("provider_data"), dict | None):
        raise HistoryError(f"{where} has provider_data that is not a dict. Set it to None.")
    citations = cells.get("citations")
    if citations is not None and not (
        isinstance(citations, list)
        and all(isinstance(c, dict) and c.keys() >= _CITATION_KEYS for c in citations)
    ):
        raise HistoryError(f"{where} has citations in an unknown form. Set them to None.")
    if citations and isinstance(
        content, str
    ):  # a citation would keep the words that an edit removed
        cells["citations"] = citations = [c for c in citations if str(c["text"]) in content] or None
    if citations and not all("by" in citation for citation in citations):
        # Where format version 1 leaves it out, only Cohere's citations were a provider's own.
        by = "provider" if re.match("cohere|command", str(cells.get("model"))) else "model"
        cells["citations"] = [{"by": by, **citation} for citation in citations]
    if role == "tool":
        if not isinstance(content, dict) or not isinstance(content.get("name"), str):
            raise HistoryError(
                f'{where} is a tool row: its content must be {{"name": ..., "id": ...}}.'
            )
        if not content.get("id") or not isinstance(content["id"], str):
            seed = f"{where}/{content['name']}/{cells.get('arguments')}"
            cells["content"] = {**content, "id": str(content.get("id") or new_call_id(seed))}
        cells["arguments"] = _checked_arguments(cells.get("arguments"), where)
    elif content is None:
        cells["content"] = ""
    elif not isinstance(content, str):
        cells["content"] = parts = content if isinstance(content, list) else [content]
        for part in parts:
            if not (_is_text(part) or (role == "user" and (part_of(part) or _is_part(part)))):
                allowed = "text, images, tables or a list of these" if role == "user" else "text"
                raise HistoryError(f"{where} has the content {part!r:.80}. Use {allowed}.")
    return Row(**cells)


def check_renderable(rows: list[Row], limit: int) -> None:
    for row in rows:
        if row.cache is None and row.is_mutable:
            try:
                row.rendered(limit)
            except Exception as error:
                raise HistoryError(
                    f"A {row.role} row cannot be shown to a model: {error!r}"
                ) from None


def _checked_arguments(arguments: Any, where: str) -> Json:
    try:
        value = parse(arguments or "null") if isinstance(arguments, str) else arguments
    except ValueError:
        value = arguments
    if not isinstance(value, dict | None):
        raise HistoryError(f"{where} has arguments that are not a dict: {arguments!r:.80}.")
    return {} if value is None else value


def _is_part(part: Any) -> bool:
    kind = part.get("type") if isinstance(part, dict) else None
    return isinstance(kind, str) and kind != "text" and kind in part


def _is_text(part: Any) -> bool:
    if isinstance(part, dict):
        return part.get("type") == "text" and isinstance(part.get("text"), str)
    return isinstance(part, str)
