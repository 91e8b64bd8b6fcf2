"""Running a hook, and the `Step` that the step hooks receive."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stepframe._content.rendering import user_content
from stepframe._loop import effects
from stepframe._loop.effects import Steps
from stepframe._tools.tool import ToolSpec
from stepframe._types.json import Json
from stepframe._types.results import ToolCall, ToolResult
from stepframe._types.usage import Usage, no_usage

Hook = Callable[..., Any]
HOOKS = ("before_call", "after_call", "before_step", "after_step")
_IGNORED = {  # what a hook might return in the belief that it has an effect
    "before_call": ((dict, str), "Edit call.arguments, or raise CancelToolCall(why)"),
    "after_call": ((str, dict, list), "Assign it to result.output"),
    "before_step": ((dict, list), "Assign to step.messages, step.tools or step.options"),
    "after_step": ((), ""),
}
_VERDICTS = (None, "again", "retry", "stop")  # among several hooks, the last of these wins
_ARGUMENTS = {"before_call": ["tool", "call"], "after_call": ["tool", "call", "result"]}


class SideRequest:
    """What `step.ask` returns. Use `await` on it, or `yield from`."""

    def __init__(self, steps: Steps[str], perform: Callable[[Steps[Any]], Awaitable[Any]]) -> None:
        self._steps, self._perform = steps, perform

    def __iter__(self) -> Generator[Any, Any, str]:
        return self._steps

    def __await__(self) -> Generator[Any, Any, str]:
        return self._perform(self._steps).__await__()


@dataclass
class Step:
    """One model request and its reply, as `before_step` and `after_step` see them.

    Attributes:
        number: The step's number in the turn, from 1.
        messages: OpenAI-style messages. `before_step` may edit them, for this request only.
        tools: The tools on offer, which `before_step` may edit in the same way.
        options: LiteLLM's parameters, which `before_step` may edit in the same way.
        notes: A dict of JSON values that is saved with the conversation.
        question: The one of `messages` that began the turn.
        text: The reply's text. If `after_step` assigns it, that becomes the row and the result.
        tool_calls: The calls that the reply makes.
        usage: What the request used.
    """

    number: int
    messages: list[Json]
    tools: list[ToolSpec]
    options: Json = field(repr=False)
    notes: Json
    _ask: Callable[[list[Json]], SideRequest] = field(repr=False)
    question: Json | None = None
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = field(default_factory=no_usage)
    _answered: bool = field(default=False, repr=False)
    _verdict: str | None = field(default=None, repr=False)
    _message: Any = field(default=None, repr=False)
    _refused: str | None = field(default=None, repr=False)  # the text on which `retry` was called

    def again(self, message: Any = None) -> None:
        """Ask the model once more, after `message` if one is given. `max_steps` starts afresh."""
        self._decide("again", None if message is None else user_content(message))

    def retry(self, why: str) -> None:
        """Void this answer, tell the model why, and ask again. This counts towards `repairs`."""
        self._decide("retry", str(why))
        self._refused = self.text

    def stop(self, text: str | None = None) -> None:
        """End the turn with the reason `stopped`, and with `text` as its answer if that is given.

        In `before_step` no request is sent. In `after_step` the step's calls are cancelled.
        """
        self._verdict = "stop"
        self.text = self.text if text is None else text

    def ask(self, messages: list[Json]) -> SideRequest:
        """Ask the agent's model on the side, and get its text. The cost is counted.

        Write `await step.ask(...)` in an async hook, or `yield from step.ask(...)` in a plain one.
        """
        return self._ask(messages)

    def _decide(self, verdict: str, message: Any) -> None:
        if not self._answered:
            raise TypeError(f"step.{verdict}() works in after_step, not in before_step.")
        if _VERDICTS.index(verdict) >= _VERDICTS.index(self._verdict):
            self._verdict, self._message = verdict, message


_Nothing = Awaitable[None] | Generator[Any, Any, None] | None  # a hook acts by editing or raising
BeforeCall = Callable[[ToolSpec, ToolCall], _Nothing]
"""A `before_call` hook. It may be async."""
AfterCall = Callable[[ToolSpec, ToolCall, ToolResult], _Nothing]
"""An `after_call` hook. It may be async."""
StepHook = Callable[[Step], _Nothing]
"""A `before_step` or `after_step` hook. It may be async."""


def run_hook(kind: str, hook: Hook, *arguments: Any) -> Steps[None]:
    returned = hook(*arguments)
    if inspect.isgenerator(returned):
        returned = yield from returned
    elif inspect.isawaitable(returned):
        returned = yield effects.Await(returned)
    elif inspect.isasyncgen(returned):
        raise TypeError(f"{kind} cannot be an async generator.")
    types, fix = _IGNORED[kind]
    if isinstance(returned, types) or (kind == "before_call" and returned is False):
        what = "False" if returned is False else f"a {type(returned).__name__}"
        raise TypeError(f"{kind} returned {what}, which has no effect. {fix}.")


def checked_hooks(kind: str, given: Any) -> list[Hook]:
    hooks = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(map(callable, hooks)):
        raise TypeError(f"{kind} must be a function, or a list of functions.")
    takes = _ARGUMENTS.get(kind, ["step"])
    for hook in filter(inspect.isroutine, hooks):
        try:
            with suppress(ValueError):  # a built-in with no signature
                inspect.signature(hook, follow_wrapped=False).bind(*takes)
        except TypeError:
            name = hook.__name__
            raise TypeError(
                f"{kind} is called with ({', '.join(takes)}), which {name} does not take. If it "
                f"makes a hook, pass {name}(...)."
            ) from None
    return hooks
