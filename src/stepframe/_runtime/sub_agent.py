"""An agent as another agent's tool."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from itertools import takewhile
from typing import Any

from stepframe._content.rendering import user_content
from stepframe._history.history import History
from stepframe._loop.hooks import Hook
from stepframe._loop.loop import run_turn
from stepframe._loop.turn import TurnSettings
from stepframe._runtime.conversation import Conversation
from stepframe._runtime.drivers import AsyncDriver, SyncDriver
from stepframe._runtime.tool_runner import Returned
from stepframe._tools.handles import Scope
from stepframe._tools.tool import ToolSpec
from stepframe._types.errors import StepframeError
from stepframe._types.usage import Ledger
from stepframe.schema import Str, tool_def_gen


def sub_agent_tool(
    name: str,
    description: str,
    agent: object,
    original: Callable[[], Conversation],
    hooks: Callable[[], dict[str, list[Hook]]],
) -> ToolSpec:
    message = Str("message", "The whole task. The agent sees nothing else of this conversation.")
    schema = tool_def_gen(name, description, [message], ["message"])["function"]["parameters"]

    def start(driver: Any, scope: Scope, message: str) -> Any:
        source = original()
        source.history.read_back()
        system = list(takewhile(lambda row: row.role == "system", source.history.rows))
        history, ledger = History(system, source.history.limit), Ledger(source.ledger, scope.ledger)
        fresh = Conversation(source.settings, history, ledger)
        return fresh.start(
            driver, run_turn, lambda: (TurnSettings(), hooks()), user_content(message), live=False
        )

    def answer(done: Any) -> str:
        if done["reason"] == "paused":
            raise StepframeError(
                f"{name} needs an approval, which cannot be given inside a sub-agent."
            )
        return str(done["text"])

    def call(scope: Scope, message: str) -> Generator[Any, None, str]:
        for delta in start(SyncDriver, scope, message).deltas():
            yield delta
        return answer(delta)

    async def acall(scope: Scope, message: str) -> AsyncGenerator[Any, None]:
        deltas = start(AsyncDriver, scope, message).deltas()
        try:
            async for delta in deltas:
                yield delta
        finally:
            await deltas.aclose()
        raise Returned(answer(delta))

    return ToolSpec(
        name,
        description,
        schema,
        agent,
        call,
        async_function=acall,
        takes_scope=True,
        is_generator=True,
    )
