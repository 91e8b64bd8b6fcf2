"""`Agent`: the public face of a conversation."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast, overload

from typing_extensions import Self, Unpack

from stepframe._history.history import ANY_SIZE, History
from stepframe._history.openai_messages import from_messages, to_messages
from stepframe._history.rows import Row, check_renderable
from stepframe._loop import pauses
from stepframe._loop.hooks import AfterCall, BeforeCall, Step
from stepframe._loop.state import State
from stepframe._loop.sub_agents import SubAgent, sub_agent_tool
from stepframe._models.messages import ValidMessages
from stepframe._models.model import Model, Profile
from stepframe._runtime.conversation import Conversation
from stepframe._runtime.drivers import AsyncDeltas, AsyncDriver, SyncDriver
from stepframe._settings import (
    SetupArguments,
    TurnArguments,
    checked_cap,
    checked_settings,
)
from stepframe._tools.tables import tables_in
from stepframe._tools.tool import ToolSpec
from stepframe._turns import (
    JsonMode,
    conversation_of,
    default_hook,
    hooks_of,
    start_by_hand,
    start_turn,
)
from stepframe._types.deltas import Delta
from stepframe._types.json import Json
from stepframe._types.results import Result, ToolCall, ToolResult
from stepframe._types.usage import Ledger, Usage

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Path = str | os.PathLike[str]


class _Tables:
    """`Agent.tables`. A property would stop a subclass from assigning `self.tables`."""

    def __get__(self, agent: Agent | None, owner: type) -> Any:
        if agent is None:
            return self
        if "_stepframe" not in vars(agent):  # as `hasattr` expects
            raise AttributeError(f"{owner.__name__} has no tables until setup() is called.")
        return MappingProxyType(tables_in(conversation_of(agent).history))


class Agent:
    """A model, its tools and one conversation. Subclass it and call `setup`, or use it directly.

    `Agent(...)` takes the arguments of `setup`.
    """

    tables = _Tables()
    """Every table of the conversation, by name or handle. Copy one before you change it."""

    def __init__(
        self,
        system_message: str | None = None,
        model: str | Model | None = None,
        **arguments: Unpack[SetupArguments],
    ) -> None:
        Agent.setup(self, system_message, model, **arguments)

    def setup(
        self,
        system_message: str | None = None,
        model: str | Model | None = None,
        **arguments: Unpack[SetupArguments],
    ) -> None:
        """Configure the agent and start its conversation, or resume `session` from `db`.

        Args:
            system_message: The model's standing instructions.
            model: A LiteLLM name or a `Model`. The default is `$STEPFRAME_MODEL`, else gpt-6-luna.

        Keyword Args:
            tools (list): Functions, methods and `Tool` instances.
            tables (dict): Tables by name, for `sql` and for tools that take tables. Each is a
                frame of any library, or the `Path` of a Parquet file.
            before_call (BeforeCall): A hook or a list of hooks. See the method of this name.
            after_call (AfterCall): A hook or a list of hooks. See the method of this name.
            before_step (StepHook): A hook or a list of hooks. See the method of this name.
            after_step (StepHook): A hook or a list of hooks. See the method of this name.
            parallel_tools (bool): Run all of a step's calls together. The default is False.
            max_steps (int | None): The most requests in one `chat` call. The default is 25.
            max_usd (float | None): A cap on the agent's whole cost, checked before each request.
            prices (dict): `{"input": ..., "output": ...}` in USD per million tokens.
            retries (int): Further tries of a failed request. The default is 2.
            repairs (int): How often an invalid answer is sent back. The default is 2.
            timeout (float | None): Seconds that a request may go without progress.
            fallback_models (list): Models to try in order once the retries are used up.
            citations (bool): Tie spans of the answer to tool results. The default is False.
            prompt_caching (bool): Place Anthropic's cache markers. The default is True.
            max_result_chars (int): How much of a result the model sees. The default is 50,000.
            db (str | Path): A SQLite path or a `postgresql://` URL that stores `session`.
            session (str): The name of the conversation in `db`.
            options (dict): LiteLLM's parameters, such as `api_key` or `temperature`. They can
                also be given directly as keywords.
        """
        if not isinstance(system_message, str | None):
            raise TypeError(f"system_message must be text, not {type(system_message).__name__}.")
        settings = checked_settings(type(self).__name__, model, arguments)
        rows = [Row("system", system_message, turn=0)] if system_message else []
        state = State(History(rows, settings.max_result_chars), Ledger(max_usd=settings.max_usd))
        state.history.named_tables = settings.tables.by_name
        conversation = Conversation(settings, state)
        if earlier := vars(self).get("_stepframe"):
            earlier.close()
        if settings.db is not None and settings.session is not None:
            from stepframe._storage.session import Session
            from stepframe._storage.store import Store

            conversation.keep_in(Session(Store(settings.db, settings.session), state))
        vars(self)["_stepframe"] = conversation

    def chat(
        self,
        user_message: Any = None,
        *,
        json_mode: JsonMode = False,
        **arguments: Unpack[TurnArguments],
    ) -> Generator[Delta, None, None]:
        """Run one turn and yield its deltas. With no message, carry on an unfinished turn.

        Args:
            user_message: Text, a `Path`, a `File`, a PIL image, a DataFrame, or a list of these.
            json_mode: A schema, any type that Pydantic validates, or True for the schema that
                `structured_outputs()` returns.

        Keyword Args:
            model (str | Model | dict): Another model for this turn, given as a fallback is.
            tools (list): Tools to offer in this turn, in place of those of `setup`.
            tool_choice (str): "auto", "none" or, for the first step, "required" or a tool's name.
            stop_words (list): Strings at which the model stops writing.
            before_call (BeforeCall): Hooks that run after the agent's own.
            after_call (AfterCall): Hooks that run after the agent's own.
            execute_tools (bool): False ends the turn `paused`, with the calls in `pending`.
            options (dict): LiteLLM's parameters for this turn.
        """
        return start_turn(self, SyncDriver, user_message, json_mode, arguments, live=True).deltas()

    def achat(
        self,
        user_message: Any = None,
        *,
        json_mode: JsonMode = False,
        **arguments: Unpack[TurnArguments],
    ) -> AsyncGenerator[Delta, None]:
        """`chat` for `async for`. Plain tools run in threads, so the event loop is not blocked."""
        return AsyncDeltas(
            start_turn(self, AsyncDriver, user_message, json_mode, arguments, live=True)
        )

    @overload
    def run(
        self, user_message: Any = None, *, json_mode: type[T], **arguments: Unpack[TurnArguments]
    ) -> Result[T]: ...
    @overload
    def run(
        self,
        user_message: Any = None,
        *,
        json_mode: JsonMode = False,
        **arguments: Unpack[TurnArguments],
    ) -> Result[Any]: ...
    def run(
        self,
        user_message: Any = None,
        *,
        json_mode: JsonMode = False,
        **arguments: Unpack[TurnArguments],
    ) -> Result[Any]:
        """Run one turn to its end, and return its `Result`. Takes the arguments of `chat`.

        Raises:
            OutputError: The answer was cut off, refused, or stayed invalid.
        """
        for delta in start_turn(self, SyncDriver, user_message, json_mode, arguments).deltas():
            last = delta
        return cast(Result[Any], last.value)

    @overload
    async def arun(
        self, user_message: Any = None, *, json_mode: type[T], **arguments: Unpack[TurnArguments]
    ) -> Result[T]: ...
    @overload
    async def arun(
        self,
        user_message: Any = None,
        *,
        json_mode: JsonMode = False,
        **arguments: Unpack[TurnArguments],
    ) -> Result[Any]: ...
    async def arun(
        self,
        user_message: Any = None,
        *,
        json_mode: JsonMode = False,
        **arguments: Unpack[TurnArguments],
    ) -> Result[Any]:
        """`run` for `await`."""
        async for delta in start_turn(
            self, AsyncDriver, user_message, json_mode, arguments
        ).deltas():
            last = delta
        return cast(Result[Any], last.value)

    @default_hook
    def before_call(self, tool: ToolSpec, call: ToolCall, /) -> Any:
        """Override to edit `call.arguments`, or to raise `CancelToolCall` or `PauseToolCall`."""

    @default_hook
    def after_call(self, tool: ToolSpec, call: ToolCall, result: ToolResult, /) -> Any:
        """Override to replace `result.output`, or to read `result.exception`."""

    @default_hook
    def before_step(self, step: Step, /) -> Any:
        """Override to edit one request through `step`, or to refuse it with `step.stop(text)`."""

    @default_hook
    def after_step(self, step: Step, /) -> Any:
        """Override to read or assign `step.text`, and to call `retry`, `again` or `stop` on it."""

    def structured_outputs(self) -> Any:
        """Override to give `json_mode=True` its schema, from `structured_outputs_gen`."""

    @property
    def messages(self) -> pd.DataFrame:
        """The history. Edit it in place, or assign a DataFrame or OpenAI-style messages."""
        from stepframe._history.dataframe import frame_of

        frame = frame_of(conversation_of(self).state.history)
        conversation_of(self).store_edits()
        return frame

    @messages.setter
    def messages(self, given: pd.DataFrame | Sequence[Any]) -> None:
        history = conversation_of(self).state.history
        rows, columns = _read_history(given, history)

        def assign() -> None:
            with history.lock:
                history.view, history.columns = None, columns
                history.adopt(rows)

        conversation_of(self).edit(assign, inside_turn=True)

    @property
    def usage(self) -> Usage:
        """Tokens and cost so far. Edits to the history do not change it."""
        return conversation_of(self).state.ledger.usage.copy()

    @property
    def max_usd(self) -> float | None:
        """The cap on this agent's cost. Raise it, and call `chat()`, to go on after the limit."""
        return conversation_of(self).state.ledger.max_usd

    @max_usd.setter
    def max_usd(self, usd: float | None) -> None:
        conversation_of(self).state.ledger.max_usd = checked_cap(usd)

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that have not run yet, those of sub-agents included."""
        return [call.tool_call() for call in pauses.open_calls(conversation_of(self).history)]

    def approve(self, call: ToolCall | str, arguments: Mapping[str, Any] | None = None) -> None:
        """Allow one of `pending`, or the call with that id. `chat()` then runs it.

        Args:
            call: One of `pending`, or its `tool_call_id`.
            arguments: All the arguments to run it with, in place of the model's. If they are
                invalid, that is a `ValueError` and the call still waits.
        """
        conversation = conversation_of(self)

        def decide() -> None:
            waiting = pauses.find_call(conversation.history, call)
            if arguments is None:
                return pauses.approve(waiting, call)
            spec = waiting.spec(conversation.settings.tools, conversation.state.turn_settings)
            pauses.approve_other(waiting, arguments, spec)

        conversation.edit(decide)

    def reject(self, call: ToolCall | str, why: str = "The user declined.") -> None:
        """Cancel one of `pending`, or the call with that id. `chat()` then tells the model why."""
        own = conversation_of(self)
        own.edit(lambda: pauses.reject(pauses.find_call(own.history, call), str(why)))

    def respond(self, call: ToolCall | str, result: Any) -> None:
        """Give one of `pending` its result without running it. `chat()` then carries on."""
        own = conversation_of(self)
        own.edit(lambda: pauses.respond(pauses.find_call(own.history, call), result))

    def execute_tool_calls(
        self,
        *,
        before_call: BeforeCall | Sequence[BeforeCall] | None = None,
        after_call: AfterCall | Sequence[AfterCall] | None = None,
    ) -> list[ToolResult]:
        """Run the `pending` calls, up to any that needs approval. `chat()` then carries on."""
        results: list[ToolResult] = []
        for _ in start_by_hand(self, SyncDriver, results, before_call, after_call).deltas():
            pass
        return results

    async def aexecute_tool_calls(
        self,
        *,
        before_call: BeforeCall | Sequence[BeforeCall] | None = None,
        after_call: AfterCall | Sequence[AfterCall] | None = None,
    ) -> list[ToolResult]:
        """`execute_tool_calls` for `await`."""
        results: list[ToolResult] = []
        async for _ in start_by_hand(self, AsyncDriver, results, before_call, after_call).deltas():
            pass
        return results

    def as_tool(self, name: str, description: str) -> ToolSpec:
        """This agent as a tool that takes one string. Each call starts a fresh conversation."""

        def current() -> SubAgent:
            conversation = conversation_of(self)
            if conversation.session:
                raise ValueError(
                    f"The sub-agent {name!r} cannot have a db of its own, because its conversation "
                    "is stored with its caller's. Give db and session to the top agent only."
                )
            state = conversation.state
            return SubAgent(conversation.settings, hooks_of(self), state.history, state.ledger)

        if "_stepframe" in vars(self):
            current()
        return sub_agent_tool(name, description, self, current)

    def to_openai(self) -> list[Json]:
        """The history as OpenAI-style messages, which can be assigned to `messages`."""
        history = conversation_of(self).history
        messages = ValidMessages(to_messages(history.rows, history.limit), Profile("")).messages
        return [{k: v for k, v in message.items() if k != "provider_data"} for message in messages]

    def save(self, path: Path) -> None:
        """Write the history, usage and open calls to a JSON Lines file, atomically."""
        from stepframe._storage.jsonl import write_file

        state = conversation_of(self).state
        state.history.checked(ANY_SIZE)
        write_file(path, *state.dump())

    def load(self, path: Path) -> None:
        """Take up a conversation that `save` wrote. A damaged file changes nothing."""
        from stepframe._storage.jsonl import read_file

        saved, conversation = read_file(path), conversation_of(self)
        conversation.close_turn()
        conversation.edit(lambda: conversation.state.restore(*saved))

    def close(self) -> None:
        """Close a turn that was left suspended, and store any edits. `with agent:` calls this.

        The agent can still be used afterwards.
        """
        conversation_of(self).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        Agent.close(self)  # a subclass's own `close` may be a tool

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(Agent.close, self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An agent cannot be copied or pickled. To copy its conversation, build another agent "
            "and assign other.messages = agent.messages, or use save(path) and load(path)."
        )

    def _repr_html_(self) -> str:
        from stepframe.display._transcript import transcript_html

        history = conversation_of(self).history
        return transcript_html(history.rows, self.usage, history.limit)


def _read_history(given: Any, history: History) -> tuple[list[Row], dict[Any, str]]:
    """Checked copies of the rows that a user assigns, and their own columns."""
    columns: dict[Any, str] = {}
    if isinstance(given, Sequence) and not isinstance(given, str):
        rows = from_messages(list(given))
    elif hasattr(given, "columns") and hasattr(given, "iloc"):
        from stepframe._history.dataframe import own_columns, read_frame

        columns = own_columns(given, history.columns)
        rows = read_frame(given, columns, copy=True)
    else:
        raise TypeError("messages must be a DataFrame, or a list of OpenAI-style messages.")
    check_renderable(rows, history.limit)
    return rows, columns
