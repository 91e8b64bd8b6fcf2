"""Where the loop reports its spans. `stepframe.tracing` plugs OpenTelemetry in here."""

from __future__ import annotations

from typing import Any, Protocol


class Span(Protocol):
    def child(self, kind: str, **facts: Any) -> Span: ...
    def activate(self) -> None: ...
    def end(self, error: BaseException | None = None, **facts: Any) -> None: ...


root: Span | None = None  # the parent of every turn's span, while tracing is on
