"""A server's questions to the user, answered by `on_elicit`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from mcp import types

from stepframe._runtime.threads import run_in_thread
from stepframe._schemas.validation import check_schema, problems
from stepframe._types.json import Json, copy_json
from stepframe._types.logs import log

OnElicit = Callable[[str, Json], Json | None | Awaitable[Json | None]]
FORMS_ONLY = types.ElicitationCapability(form=types.FormElicitationCapability())


class Elicitation:
    """The SDK's callback. `callers` holds the event loop of each call that is running."""

    def __init__(self, on_elicit: OnElicit) -> None:
        self._on_elicit = on_elicit
        self.callers: list[asyncio.AbstractEventLoop] = []

    async def __call__(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        schema = params.requested_schema
        try:
            check_schema(schema, "The server's form")
            if (answer := await self._ask(params.message, copy_json(schema))) is None:
                return types.ElicitResult(action="decline")
            return types.ElicitResult(action="accept", content=_completed(answer, schema))
        except Exception:  # its text is ours to read, and not the server's
            log().exception("on_elicit could not answer an MCP server's question")
            message = "The client could not answer the question."
            return types.ErrorData(code=types.INTERNAL_ERROR, message=message)

    async def _ask(self, message: str, schema: Json) -> Any:
        """A plain function gets a thread, so that `input()` holds up no other call."""
        given: Future[Any] = Future()
        given.set_running_or_notify_cancel()

        def ask() -> None:
            try:
                given.set_result(self._on_elicit(message, schema))
            except Exception as error:
                given.set_exception(error)

        run_in_thread(ask)
        if not inspect.isawaitable(answer := await asyncio.wrap_future(given)):
            return answer

        async def wait() -> Any:
            return await answer

        # On the caller's loop, where the application's own queues and sockets belong.
        [loop] = self.callers[-1:] or [asyncio.get_running_loop()]
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(wait(), loop))


def _completed(answer: Any, schema: Json) -> Json:
    if not isinstance(answer, dict):
        raise TypeError(
            f"on_elicit must return a dict, or None to decline, not a {type(answer).__name__}."
        )
    fields = schema.get("properties", {})
    defaults = {name: field.get("default") for name, field in fields.items()}
    content = {name: value for name, value in (defaults | answer).items() if value is not None}
    if problem := problems(content, schema):
        raise ValueError(f"The answer of on_elicit does not fit the server's form: {problem}")
    return content
