"""A tool call, its result, and the result of a whole turn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal

# Before 3.12, Pydantic takes no other TypedDict.
from typing_extensions import NotRequired, TypedDict, TypeVar

from stepframe._types.usage import Usage

OutputT = TypeVar("OutputT", default=Any, covariant=True)
Status = Literal[
    "ok",
    "error",
    "cancelled",
    "pending",
    "needs_approval",
    "needs_response",
    "interrupted",
    "partial",
]
Reason = Literal["stop", "length", "refusal", "paused", "stopped"]
CitedBy = Literal["provider", "model", "match"]


@dataclass
class ToolCall:
    """A model's request to run a tool. `before_call` may edit `arguments`.

    In `agent.pending`, `agent` is the path to the sub-agent that made the call, such as
    `"billing/clerk"`, or `None` for a call of the agent's own.
    """

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    tool_call_id: str | None = None
    agent: str | None = None


@dataclass
class ToolResult:
    """What came of a call. `after_call` may replace `output`; `exception` is the tool's own."""

    name: str
    output: Any
    tool_call_id: str | None = None
    status: Status = "ok"
    exception: BaseException | None = None


class Source(TypedDict):
    """A cited tool result: the call's `id`, the tool's `name`, and the text that the model saw.

    `arguments` are the call's, as a JSON string. For `sql` they hold the query behind a figure.

    A provider may also cite a web page, whose `name` is `"web"` and which has `url` and `title`, or
    a `"document"`, which may have `title` and `pages` (the first and the last). Their `response`
    is the cited passage, and is empty if the provider gave none.
    """

    id: str
    name: str
    arguments: NotRequired[str]
    response: str
    url: NotRequired[str]
    title: NotRequired[str]
    pages: NotRequired[list[int]]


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
class Result(Generic[OutputT]):
    """How a turn ended.

    Attributes:
        text: The final answer, without the plans that came before it.
        output: The parsed answer in `json_mode`. It is `None` unless `reason` is `"stop"`.
        citations: The answer's citations.
        usage: What this turn has used, over any pauses.
        reason: `"stop"`, `"length"`, `"refusal"`, `"paused"` or `"stopped"`.
    """

    text: str
    output: OutputT
    citations: list[Citation]
    usage: Usage
    reason: Reason
