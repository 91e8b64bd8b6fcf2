"""What `chat` yields. Each delta is a dict; check `delta["type"]` to narrow it."""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from stepframe._types.partial_json import PartialJson
from stepframe._types.results import Citation, Reason, Status
from stepframe._types.usage import Usage


class TextDelta(TypedDict):
    """A piece of a plan or an answer. `partial` is there in `json_mode` only."""

    type: Literal["text"]
    step: int
    delta: str
    content: str
    partial: NotRequired[Any]


class ReasoningDelta(TypedDict):
    """A piece of the model's reasoning."""

    type: Literal["reasoning"]
    step: int
    delta: str


class ToolCallDelta(TypedDict):
    """A call that runs when the next delta is asked for. `arguments` is a JSON string.

    `resumed` is true if the call was announced before, and the turn paused or stopped in between.
    """

    type: Literal["tool_call"]
    step: int
    id: str
    name: str
    arguments: str
    plan: str
    resumed: bool


class ToolProgressDelta(TypedDict):
    """What a generator tool yielded, or a sub-agent's delta."""

    type: Literal["tool_progress"]
    step: int
    id: str
    name: str
    progress: Any


class ToolResponseDelta(TypedDict):
    """A call's result, as the text that the model will see."""

    type: Literal["tool_response"]
    step: int
    id: str
    name: str
    arguments: str
    response: str
    status: Status


class ProviderToolDelta(TypedDict):
    """A call that the provider runs, such as a search: once as it starts, and once when `done`.

    `arguments` is a JSON string, which may be `"{}"` at the start. `response` is `None` until the
    end. The last delta's `value` is the list of the images and files that the call made.
    """

    type: Literal["provider_tool"]
    step: int
    id: str
    name: str
    done: bool
    arguments: str
    response: str | None


class RetryDelta(TypedDict):
    """This step's answer was refused and is void. The model is asked again."""

    type: Literal["retry"]
    step: int
    reason: str


class CitationDelta(Citation):
    """A span of the final answer and its sources."""

    type: Literal["citation"]
    step: int


class PendingCall(TypedDict):
    """A call that waits. `arguments` is a JSON string, and `why` is a hook's reason, if any."""

    id: str
    name: str
    arguments: str
    why: str | None


class DoneDelta(TypedDict):
    """The last delta of a turn. `pending` is empty unless the reason is `paused`."""

    type: Literal["done"]
    step: int
    reason: Reason
    text: str
    output: Any
    usage: Usage
    pending: list[PendingCall]


Delta = (
    TextDelta
    | ReasoningDelta
    | ToolCallDelta
    | ToolProgressDelta
    | ToolResponseDelta
    | ProviderToolDelta
    | RetryDelta
    | CitationDelta
    | DoneDelta
)


class DeltaWithValue(dict[str, Any]):
    """A delta with the Python value behind it: a tool's real output, or the turn's `Result`."""

    __slots__ = ("value",)

    def __init__(self, value: Any, /, **keys: Any) -> None:
        super().__init__(keys)
        self.value = value


class GrowingText:
    """One reply's text, shared by its deltas so that keeping them all costs linear memory."""

    def __init__(self, is_json: bool) -> None:
        self.lazy_keys = ("content", "partial") if is_json else ("content",)
        self.length = 0
        self._joined = ""
        self._pieces: list[str] = []
        self._parser, self._parsed = PartialJson(), 0

    def add(self, piece: str, step: int) -> "LazyTextDelta":
        self._pieces.append(piece)
        self.length += len(piece)
        delta = LazyTextDelta(type="text", step=step, delta=piece)
        delta.source, delta.end = self, self.length
        return delta

    def content(self, end: int | None = None) -> str:
        if count := len(self._pieces):
            self._joined += "".join(self._pieces[:count])
            del self._pieces[:count]
        return self._joined[:end]

    def partial(self, end: int) -> Any:
        if end < self._parsed:
            self._parser = PartialJson()
        self._parsed = end
        return self._parser.read(self.content(end))


class LazyTextDelta(dict[str, Any]):
    """A text delta that works out `content` and `partial` when they are read."""

    __slots__ = ("end", "source")
    source: GrowingText
    end: int

    def __missing__(self, key: str) -> Any:
        if key not in self.source.lazy_keys:
            raise KeyError(key)
        return getattr(self.source, key)(self.end)

    def __contains__(self, key: object) -> bool:
        return key in self.source.lazy_keys or super().__contains__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401
