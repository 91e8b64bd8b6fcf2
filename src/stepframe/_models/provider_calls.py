"""The calls that the provider makes and runs by itself while it writes one reply."""

from __future__ import annotations

import time
from base64 import b64decode
from collections.abc import Iterable
from typing import Any

from stepframe._content.files import File
from stepframe._content.image_files import pages_of
from stepframe._types.deltas import DeltaWithValue
from stepframe._types.json import Json, copied, copy_json, dumps


class ProviderCalls:
    """Each is `{"id", "name", "arguments", "response", "files"}`, as the history holds it.

    A call whose result opens the next reply is in both: here with no `response`, and there with no
    `arguments`. `waiting` holds such calls of the reply before.
    """

    def __init__(self, step: int, waiting: Iterable[Json] = ()) -> None:
        self._step, self._waiting = step, {call["id"]: call for call in waiting}
        self.calls: dict[str, Json] = {}
        self.times: dict[str, tuple[int, int]] = {}  # when each was first and last heard of, in ns

    def add(self, event: Json) -> list[Json]:
        """The deltas for what `chat.provider_call` made: one as it starts, one as it ends."""
        event, now = copied(event), time.time_ns()
        call_id, deltas = event["id"], []
        earlier = None if call_id in self.calls else self._waiting.get(call_id)
        is_new = call_id not in self.calls and not earlier
        empty = {"id": call_id, "name": (earlier or event)["name"], "arguments": None}
        call = self.calls.setdefault(call_id, empty | {"response": None, "files": []})
        self.times[call_id] = self.times.get(call_id, (now,))[0], now
        call["arguments"] = event.get("arguments", call["arguments"])
        if is_new:
            deltas.append(self._delta(call, call["arguments"]))
        if "response" in event:
            call["response"] = event["response"]
            call["files"] = [kept for file in event.get("files", ()) for kept in _opened(file)]
            deltas.append(self._delta(call, (earlier or call)["arguments"]))
        return deltas

    def cell(self) -> list[Json] | None:
        return list(self.calls.values()) or None

    def _delta(self, call: Json, arguments: Json | None) -> Json:
        return DeltaWithValue(
            copy_json(call["files"]),
            type="provider_tool",
            step=self._step,
            id=call["id"],
            name=call["name"],
            done=call["response"] is not None,
            arguments=dumps(arguments or {}),
            response=call["response"],
        )


def _opened(given: Json) -> list[Any]:
    """A PIL image where it is one, and else a `File`, or a note that says why there is none."""
    if "url" not in given:
        why = given.get("problem", "It was not asked for.")
        return [f"[The file {given['path']} stayed at the provider. {why}]"]
    head, _, data = given["url"].partition(",")
    try:
        if not head.startswith("data:"):  # OpenAI's code may give an image by its address
            return [File.url(given["url"], "image/png")]
        kind = head.removeprefix("data:").partition(";")[0]
        file = File(b64decode(data), media_type=kind or None, name=given.get("name"))
    except ValueError as error:  # the reply is paid for, and is whole without it
        return [f"[A file that cannot be read: {error}]"]
    try:
        return pages_of(file) if file.is_image else [file]
    except (ImportError, ValueError):
        return [file]
