"""`Agent`: the public face of a conversation. The machinery is imported when one is built."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from stepframe._loop.hooks import HOOKS, Hooks, Step, checked_hooks
from stepframe._models.model import Model, Profile
from stepframe._models.options import checked_options
from stepframe._tools.tool import AnyTool, ToolSpec, checked_tools
from stepframe._types.deltas import Delta
from stepframe._types.json import Json
from stepframe._types.results import Result, ToolCall, ToolResult
from stepframe._types.usage import Ledger, Usage

if TYPE_CHECKING:
    import pandas as pd

    from stepframe._runtime.conversation import Conversation

Tools = Iterable[AnyTool] | None
JsonMode = bool | Json | type[Any] | None
Path = str | os.PathLike[str]


class Agent:
    """A model, its tools and one conversation. Subclass it and call `setup`, or use it directly.

    `Agent(...)` takes the arguments of `setup`.
    """

    def __init__(
        self, system_message: str | None = None, model: str | Model | None = None, **settings: Any
    ) -> None:
        Agent.setup(self, system_message, model, **settings)

    def setup(
        self,
        system_message: str | None = None,
        model: str | Model | None = None,
        *,
        tools: Tools = None,
        before_call: Hooks = None,
        after_call: Hooks = None,
        before_step: Hooks = None,
        after_step: Hooks = None,
        parallel_tools: bool = False,
        max_steps: int | None = 25,
        max_usd: float | None = None,
        prices: Mapping[str, float] | None = None,
        retries: int = 2,
        repairs: int = 2,
        timeout: float | None = 120,
        fallback_models: Sequence[str | Model | Json] | None = None,
        citations: bool = False,
        prompt_caching: bool = True,
        max_result_chars: int = 50_000,
        db: Path | None = None,
        session: str | None = None,
        options: Json | None = None,
        **params: Any,
    ) -> None:
        """Configure the agent and start its conversation, or resume `session` from `db`.

        Args:
            model: A LiteLLM name or a `Model`. The default is `$STEPFRAME_MODEL`, else gpt-6-luna.
            tools: Functions, methods and `Tool` instances.
            before_call: A hook or a list of them, as are the next three. See the methods.
            parallel_tools: Run all of a step's calls together.
            max_steps: Requests in one `chat` call; `None` lifts the limit.
            max_usd: A cap on the cost of the agent's whole life, checked before each request.
            prices: `{"input": ..., "output": ...}` in USD per million tokens.
            retries: Further tries of a failed request, before `fallback_models`.
            repairs: How often an invalid structured answer is sent back.
            timeout: Seconds that a request may go without progress.
            citations: Tie spans of the answer to the tool results that support them.
            prompt_caching: Place Anthropic's cache markers.
            max_result_chars: How much of one result the model sees at once.
            db: A SQLite path or a `postgresql://` URL that stores `session` as it goes.
            options: LiteLLM parameters such as `api_key` or `temperature`, as are `params`.
        """
        from stepframe._history.history import History
        from stepframe._history.rows import Row
        from stepframe._loop.turn import Settings
        from stepframe._runtime.conversation import Conversation
        from stepframe._settings import checked_number, checked_routes

        if not isinstance(system_message, str | None):
            raise TypeError(f"system_message must be text, not {type(system_message).__name__}.")
        if (db is None) != (session is None):
            raise ValueError('db and session go together: setup(db="chats.db", session="name").')
        chains = zip(HOOKS, (before_call, after_call, before_step, after_step), strict=True)
        timeout = checked_number("timeout", timeout, 0.001, whole=False, none=True)
        settings = Settings(
            name=type(self).__name__,
            options=checked_options({"timeout": timeout}, options, params),
            tools=checked_tools(() if tools is None else tools),
            hooks={kind: checked_hooks(kind, given) for kind, given in chains},
            parallel_tools=parallel_tools,
            max_steps=checked_number("max_steps", max_steps, 1, none=True),
            retries=checked_number("retries", retries, 0),
            repairs=checked_number("repairs", repairs, 0),
            citations=citations,
            prompt_caching=prompt_caching,
            routes=checked_routes(model, prices, fallback_models),
        )
        rows = [Row("system", system_message)] if system_message else []
        history = History(rows, checked_number("max_result_chars", max_result_chars, 1))
        ledger = Ledger(max_usd=checked_number("max_usd", max_usd, 0, whole=False, none=True))
        conversation = Conversation(settings, history, ledger)
        if earlier := vars(self).get("_stepframe"):
            earlier.close()
        if db is not None and session is not None:
            from stepframe._storage.store import Store

            conversation.resume(Store(db, session))
        vars(self)["_stepframe"] = conversation

    def chat(
        self,
        user_message: Any = None,
        *,
        tools: Tools = None,
        json_mode: JsonMode = False,
        tool_choice: str | Json = "auto",
        stop_words: Sequence[str] | None = None,
        before_call: Hooks = None,
        after_call: Hooks = None,
        execute_tools: bool = True,
        options: Json | None = None,
    ) -> Generator[Delta, None, None]:
        """Run one turn and yield its deltas. With no message, carry on an unfinished turn.

        Args:
            user_message: Text, a PIL image, a `Path` to an image, a DataFrame, or a list of these.
            tools: Replace those of `setup` for this turn.
            json_mode: A schema, a Pydantic class, or True for `structured_outputs()`.
            tool_choice: "auto", "none", or "required" or a tool's name for the first step.
            before_call: Hooks that run after the agent's own, as does `after_call`.
            execute_tools: False ends the turn `paused`, with the calls in `pending`.
            options: LiteLLM parameters for this turn.
        """
        from stepframe._runtime.start import start

        given = (tools, json_mode, tool_choice, stop_words, before_call, after_call)
        run = start(self, "sync", True, user_message, *given, execute_tools, options)
        return cast(Generator[Delta, None, None], run.deltas())

    def achat(
        self,
        user_message: Any = None,
        *,
        tools: Tools = None,
        json_mode: JsonMode = False,
        tool_choice: str | Json = "auto",
        stop_words: Sequence[str] | None = None,
        before_call: Hooks = None,
        after_call: Hooks = None,
        execute_tools: bool = True,
        options: Json | None = None,
    ) -> AsyncGenerator[Delta, None]:
        """`chat` for `async for`. Plain tools run in threads, so the event loop is not blocked."""
        from stepframe._runtime.drivers import AsyncDeltas
        from stepframe._runtime.start import start

        given = (tools, json_mode, tool_choice, stop_words, before_call, after_call)
        run = start(self, "async", True, user_message, *given, execute_tools, options)
        return cast(AsyncGenerator[Delta, None], AsyncDeltas(run))

    def run(self, user_message: Any = None, **arguments: Any) -> Result:
        """Run one turn to its end. Takes the arguments of `chat`.

        An answer that was cut off or refused is an `OutputError`.
        """
        from stepframe._runtime.start import start

        for delta in start(self, "sync", False, user_message, **arguments).deltas():
            last = delta
        return cast(Result, last.value)

    async def arun(self, user_message: Any = None, **arguments: Any) -> Result:
        """`run` for `await`."""
        from stepframe._runtime.start import start

        async for delta in start(self, "async", False, user_message, **arguments).deltas():
            last = delta
        return cast(Result, last.value)

    def before_call(self, tool: ToolSpec, call: ToolCall) -> Any:
        """Override to edit `call.arguments`, or to raise `CancelToolCall` or `PauseToolCall`."""

    def after_call(self, tool: ToolSpec, call: ToolCall, result: ToolResult) -> Any:
        """Override to replace `result.output`, or to read `result.exception`."""

    def before_step(self, step: Step) -> Any:
        """Override to edit `step.messages`, `step.tools` or `step.options` for one request."""

    def after_step(self, step: Step) -> Any:
        """Override to read `step.text`, and to call `step.again()` or `step.stop()`."""

    def structured_outputs(self) -> Any:
        """Override to give `json_mode=True` its schema, from `structured_outputs_gen`."""

    @property
    def messages(self) -> pd.DataFrame:
        """The history. Edit it in place, or assign a DataFrame or OpenAI-style messages."""
        return cast("pd.DataFrame", _of(self).frame())

    @messages.setter
    def messages(self, history: pd.DataFrame | Sequence[Any]) -> None:
        _of(self).assign(history)

    @property
    def usage(self) -> Usage:
        """Tokens and cost so far. Edits to the history do not change it."""
        return _of(self).ledger.usage.copy()

    @property
    def max_usd(self) -> float | None:
        """The cap on this agent's cost. Raise it, and call `chat()`, to go on after the limit."""
        return _of(self).ledger.max_usd

    @max_usd.setter
    def max_usd(self, usd: float | None) -> None:
        from stepframe._settings import checked_number

        _of(self).ledger.max_usd = checked_number("max_usd", usd, 0, whole=False, none=True)

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that have not run yet, with the arguments that an approval would cover."""
        return _of(self).pending()

    def approve(self, call: ToolCall | str) -> None:
        """Allow one of `pending`, or the call with that id. `chat()` then runs it."""
        _of(self).decide(call, None)

    def reject(self, call: ToolCall | str, why: str = "The user declined.") -> None:
        """Cancel one of `pending`, or the call with that id. `chat()` then tells the model why."""
        _of(self).decide(call, str(why))

    def execute_tool_calls(
        self, *, before_call: Hooks = None, after_call: Hooks = None
    ) -> list[ToolResult]:
        """Run the `pending` calls, up to any that needs approval. `chat()` then carries on."""
        from stepframe._runtime.start import start_by_hand

        results: list[ToolResult] = []
        for _ in start_by_hand(self, "sync", results, before_call, after_call).deltas():
            pass
        return results

    async def aexecute_tool_calls(
        self, *, before_call: Hooks = None, after_call: Hooks = None
    ) -> list[ToolResult]:
        """`execute_tool_calls` for `await`."""
        from stepframe._runtime.start import start_by_hand

        results: list[ToolResult] = []
        async for _ in start_by_hand(self, "async", results, before_call, after_call).deltas():
            pass
        return results

    def as_tool(self, name: str, description: str) -> ToolSpec:
        """This agent as a tool that takes one string. Each call starts a fresh conversation."""
        from stepframe._runtime.start import hooks_of
        from stepframe._runtime.sub_agent import sub_agent_tool

        return sub_agent_tool(name, description, self, partial(_of, self), partial(hooks_of, self))

    def to_openai(self) -> list[Json]:
        """The history as OpenAI-style messages, which can be assigned to `messages`."""
        from stepframe._history.openai_messages import to_messages
        from stepframe._models.messages import ValidMessages

        history = _of(self).history
        history.read_back()
        messages = ValidMessages(to_messages(history.rows, history.limit), Profile("")).messages
        return [{k: v for k, v in message.items() if k != "provider_data"} for message in messages]

    def save(self, path: Path) -> None:
        """Write the history, usage and open calls to a JSON Lines file, atomically."""
        from stepframe._storage.jsonl import write_file

        conversation = _of(self)
        conversation.history.read_back()
        write_file(path, conversation.history.rows, conversation.state())

    def load(self, path: Path) -> None:
        """Take up a conversation that `save` wrote. A damaged file changes nothing."""
        from stepframe._storage.jsonl import read_file

        _of(self).load(*read_file(path))

    def _repr_html_(self) -> str:
        from stepframe.display._transcript import transcript_html

        history = _of(self).history
        history.read_back()
        return transcript_html(history.rows, self.usage, history.limit)


def _of(agent: Agent) -> Conversation:
    """The state has one attribute of its own, so that a subclass is free to use any other."""
    try:
        return cast("Conversation", vars(agent)["_stepframe"])
    except KeyError:
        raise TypeError(f"Call self.setup(...) in {type(agent).__name__}.__init__ first.") from None
