"""A tool call, its result, and the result of a whole turn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from stepframe._types.usage import Usage

Status = Literal["ok", "error", "cancelled", "pending", "needs_approval", "interrupted", "partial"]
Reason = Literal["stop", "length", "refusal", "paused", "stopped"]
CitedBy = Literal["provider", "model", "match"]


@dataclass
class ToolCall:
    """A model's request to run a tool. `before_call` may edit `arguments`."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    tool_call_id: str | None = None


@dataclass
class ToolResult:
    """What came of a call. `after_call` may replace `output`; `exception` is the tool's own."""

    name: str
    output: Any
    tool_call_id: str | None = None
    status: Status = "ok"
    exception: BaseException | None = None


class Source(TypedDict):
    """A cited tool result: the call's `id`, the tool's `name`, and the text that the model saw."""

    id: str
    name: str
    response: str


class Citation(TypedDict):
    """A span of the answer, `answer[start:end] == text`, and the results that support it.

    `by` says who made it: the `"provider"`, the `"model"` with its markers, or a `"match"` of a
    value in the answer with one result.
    """

    start: int
    end: int
    text: str
    sources: list[Source]
    by: CitedBy


@dataclass
class Result:
    """How a turn ended: the final `text`, the parsed `output` in `json_mode`, and its `usage`."""

    text: str
    output: Any
    citations: list[Citation]
    usage: Usage
    reason: Reason
