"""The history as AG-UI's messages, and how a client's own copy of them is put right."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ag_ui import core
from ag_ui.core import BaseEvent

from stepframe._history.history import History
from stepframe._history.openai_messages import text_of
from stepframe._history.provider_calls import provider_calls
from stepframe._history.rows import OPEN, Row
from stepframe._loop.pauses import Waiting, open_calls
from stepframe._types.json import dumps, fix_surrogates, parse
from stepframe.ag_ui import _activities
from stepframe.ag_ui._input import message_ids

# These results quote exceptions, a sub-agent's provider's too, which are for the log.
_FIXED_RESULTS = {
    "error": "The call failed.",
    "interrupted": "The call was interrupted, and may have run.",
}
# Without this, a snapshot that has no activity would leave the client's stale ones in place.
_OURS = {"@ag-ui/client": {"authoritativeActivityTypes": _activities.KINDS}}


def reply_id(turn: int | None, step: int | None) -> str:
    return f"reply-{turn}-{step}"


def parent_id(call: Waiting) -> str:
    return f"reply-{call.id}" if call.caller else reply_id(call.row.turn, call.row.step)


def waiting_calls(history: History) -> list[Waiting]:
    return [call for call in open_calls(history) if call.call.status != "pending"]


def result_message(call_id: str, status: str, text: Any) -> core.ToolMessage:
    return core.ToolMessage(
        id=f"result-{call_id}",
        tool_call_id=call_id,
        content=_FIXED_RESULTS.get(status, text),
        metadata={"status": status},
    )


class ClientMessages:
    """What the client holds: the messages that it sent, and what it has been sent since."""

    def __init__(self, history: History, sent: list[Any], is_guarded: bool) -> None:
        self._history, self.is_guarded = history, is_guarded
        self._own = {message.id: message for message in sent if message.role == "user"}
        self._hold(sent)

    def _hold(self, messages: list[Any]) -> None:
        said = [message for message in messages if message.role in ("user", "assistant")]
        self.texts = {m.id: [m.content or ""] if m.role == "assistant" else [] for m in said}
        calls = (call for m in said if m.role == "assistant" for call in m.tool_calls or ())
        self.calls = {call.id: call.function.arguments for call in calls}
        self.results = {m.tool_call_id: m.content for m in messages if m.role == "tool"}

    def _contents(self) -> tuple[Any, ...]:
        texts = [(message_id, "".join(pieces)) for message_id, pieces in self.texts.items()]
        return texts, {k: _as_value(text) for k, text in self.calls.items()}, self.results

    def corrections(self, untaken: str = "") -> list[BaseEvent]:
        """Snapshots, if its messages differ from the history. `untaken` is the id of a new one."""
        is_taken = not untaken or untaken in message_ids(self._history).values()
        extra = [] if is_taken else [self._own[untaken]]
        held, order = self._contents(), list(self.texts)
        self._hold([*self._messages(with_activities=False), *extra])
        if self._contents() == held:
            return []
        messages = [*self._messages(with_activities=True), *extra]
        # A client keeps what it has in place and appends the rest, so take away what is misplaced.
        kept = [message_id for message_id in order if message_id in self.texts]
        misplaced = next(
            (new for old, new in zip(kept, self.texts, strict=False) if old != new), ""
        )
        ends = [at for at, message in enumerate(messages) if message.id == misplaced]
        return [
            core.MessagesSnapshotEvent(messages=messages[:end], metadata=_OURS)
            for end in (*ends, None)
        ]

    def _messages(self, with_activities: bool) -> list[Any]:
        """No system message, no void answer, and no message of a hook's."""
        history, user_ids = self._history, message_ids(self._history)
        messages: dict[str, Any] = {}

        def add_call(reply: str, call_id: str, name: str, arguments: str) -> None:
            message = messages.setdefault(reply, core.AssistantMessage(id=reply))
            function = core.FunctionCall(name=name, arguments=arguments)
            message.tool_calls = [
                *(message.tool_calls or ()),
                core.ToolCall(id=call_id, function=function),
            ]

        for row in self._shown_rows():
            reply, activities = reply_id(row.turn, row.step), []
            text = "" if row.role == "tool" else fix_surrogates(text_of(row.content))
            if row.role == "user":
                own_id = user_ids[row.turn]
                own = self._own.get(own_id) if isinstance(row.content, list) else None  # has files
                messages.setdefault(own_id, own or core.UserMessage(id=own_id, content=text))
            elif row.role == "assistant":
                metadata = None if row.status == "ok" else {"status": row.status}
                for ran in provider_calls(row) if with_activities else ():
                    shown = _activities.of_provider_call(reply, ran, self.is_guarded)
                    messages.update((activity.id, activity) for activity in shown)
                if text:
                    messages[reply] = core.AssistantMessage(
                        id=reply, content=text, metadata=metadata
                    )
                if row.citations and with_activities:
                    activities = [_activities.of_citations(reply, text, row.citations)]
            else:
                rendered = row.rendered(history.limit)
                add_call(reply, row.call_id, str(row.tool), rendered.arguments)
                closed = history.unreported.get(row.call_id)
                if closed and closed.needs_hooks:  # only the client that gave it may see it yet
                    if (given := self.results.get(row.call_id)) is not None:
                        result = result_message(row.call_id, "ok", given)
                        messages[result.id] = result
                elif row.status not in OPEN:
                    result = result_message(row.call_id, row.status, rendered.text)
                    messages[result.id] = result
                    if with_activities:
                        activities = _activities.of_result(row.call_id, row.response)
            messages.update((activity.id, activity) for activity in activities)
        for call in waiting_calls(history):
            if call.caller:
                add_call(parent_id(call), call.id, call.name, call.arguments)
        return list(messages.values())

    def _shown_rows(self) -> Iterator[Row]:
        history, rows = self._history, self._history.rows
        for row, following in zip(rows, [*rows[1:], None], strict=False):
            if row.role == "tool":
                call = history.open.get(row.call_id)
                is_queued = call and call.status == "pending" and not call.sub_agent
                if not is_queued or row.call_id in self.calls:
                    yield row
            elif row.status == "partial":  # no guard has seen it, and it may have been replaced
                if not (self.is_guarded or (following and following.turn == row.turn)):
                    yield row
            elif row.role != "system" and row.status in ("ok", "pending"):
                if row.role == "user" or row.content or provider_calls(row):
                    yield row


def _as_value(arguments: str) -> str:
    try:
        return dumps(parse(arguments))
    except ValueError:
        return arguments
