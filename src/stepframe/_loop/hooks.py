"""Running a hook, and the `Step` that the step hooks receive."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stepframe._content.rendering import user_content
from stepframe._loop import effects
from stepframe._loop.effects import Steps
from stepframe._tools.tool import ToolSpec
from stepframe._types.json import Json
from stepframe._types.results import ToolCall
from stepframe._types.usage import Usage, no_usage

Hook = Callable[..., Any]
Hooks = Hook | Sequence[Hook] | None
HOOKS = ("before_call", "after_call", "before_step", "after_step")
_IGNORED = {  # what a hook might return in the belief that it has an effect
    "before_call": ((dict, str), "Edit call.arguments, or raise CancelToolCall(why)"),
    "after_call": ((str, dict, list), "Assign it to result.output"),
    "before_step": ((dict, list), "Assign to step.messages, step.tools or step.options"),
    "after_step": ((), ""),
}
_ARGUMENTS = {"before_call": ["tool", "call"], "after_call": ["tool", "call", "result"]}


@dataclass
class Step:
    """One model request and its reply.

    `before_step` may edit `messages`, `tools` and `options`, for this request only; `question`
    is the message that began the turn. `after_step` may read `text`, `tool_calls` and `usage`,
    and call `again` or `stop`. `notes` is a dict of JSON values, saved with the conversation.
    """

    number: int
    messages: list[Json]
    tools: list[ToolSpec]
    options: Json = field(repr=False)
    notes: Json
    _ask: Callable[[list[Json]], Steps[str]] = field(repr=False)
    question: Json | None = None
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = field(default_factory=no_usage)
    _answered: bool = field(default=False, repr=False)
    _verdict: str | None = field(default=None, repr=False)
    _message: Any = field(default=None, repr=False)

    def again(self, message: Any = None) -> None:
        """Ask the model once more, after `message` if one is given. `max_steps` starts afresh."""
        self._decide("again")
        self._message = None if message is None else user_content(message)

    def stop(self) -> None:
        """Cancel this step's calls and end the turn with the reason `stopped`."""
        self._decide("stop")

    def ask(self, messages: list[Json]) -> Steps[str]:
        """A side request whose cost is counted: `text = yield from step.ask([...])` in a hook."""
        return self._ask(messages)

    def _decide(self, verdict: str) -> None:
        if not self._answered:
            raise TypeError(f"step.{verdict}() works in after_step, not in before_step.")
        self._verdict = "stop" if self._verdict == "stop" else verdict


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
