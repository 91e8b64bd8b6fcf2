"""A model that answers from a file, and adds to the file what it has to ask.

Equal requests each get a reply of their own. Outside a batch, a `Recording` hands out a request's
replies in the order in which they were recorded. In a batch that order depends on timing and on
the worker, so a reply belongs to the row that asked for it. A row with no replies of its own takes
those of an earlier batch's row, which is how `evaluate` reuses what `run_batch` recorded.
"""

from __future__ import annotations

import dataclasses
import json
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from stepframe._content.values import json_text, to_jsonable
from stepframe._models.model import Model, Profile
from stepframe._models.prepare import estimate_tokens, finish_reasons
from stepframe._models.reply import Reply
from stepframe._models.secrets import HIDDEN
from stepframe._runtime.streams import async_stream, blocking_stream
from stepframe._settings import checked_model
from stepframe._types.errors import ModelError
from stepframe._types.json import Json, copy_json
from stepframe.batch._row import RUNNING
from stepframe.experiments._chunks import joined, split, trimmed
from stepframe.experiments._file import RecordingFile, file_at
from stepframe.experiments._request import (
    as_stored,
    difference,
    fingerprint,
    parts_of,
    secrets_of,
)

NO_REPLY = "has no reply to this request."  # how `evaluate` knows a miss by a row's error


class Recording:
    """A model that replays the replies in a JSON Lines file, at no cost.

    A request is known by its model, messages, tools, schema and options, but by no key or address.
    A reply that failed or was cut off is not kept.

    Args:
        path: The file, which agents, threads and processes may share.
        model: A LiteLLM name or a `Model`, which answers any request that is not in the file.
            Without it, such a request is a `ModelError` that shows what has changed.
    """

    def __init__(self, path: str | os.PathLike[str], model: str | Model | None = None) -> None:
        self._path = Path(path).expanduser().absolute()
        self._model: Model | None = None if model is None else checked_model(model)
        self._used: set[str] = set()  # the seeds of the replies that it has given, outside a batch
        with self._file() as file:
            names = [self._model.name] if self._model else list(file.profiles)
            if not names:
                raise ModelError(f"Nothing is recorded in {path}. To record, give a model too.")
            if len(names) > 1:
                raise ValueError(f"{path} holds the replies of {names}. Give one as model.")
            self.name: str = names[0]
            self._stored = file.profiles.get(self.name, {})

    def __repr__(self) -> str:
        return f"Recording({self._path.name!r}, {self._model!r})"

    def profile(self, options: Json) -> Profile:
        """The model's own profile or, with no model, the one that was recorded."""
        if self._model:
            return Profile.of(self._model, options)
        # The file may come from a release whose profile has other fields.
        fields = self._stored.keys() & {field.name for field in dataclasses.fields(Profile)}
        stored = Profile(**{name: self._stored[name] for name in fields})
        return dataclasses.replace(stored, is_free=True)

    def stream(self, request: Json) -> Iterator[Json]:
        """Yield the chunks of one reply."""
        with self._exchange(request) as (chunks, taken):
            yield from chunks
            if taken is not None and self._model:
                live = blocking_stream(self._model, request)
                try:
                    for chunk in live:
                        taken.append(copy_json(chunk))
                        yield chunk
                finally:
                    if hasattr(live, "close"):
                        live.close()

    async def astream(self, request: Json) -> AsyncIterator[Json]:
        """Yield the chunks of one reply, without blocking on the model."""
        with self._exchange(request) as (chunks, taken):
            for chunk in chunks:
                yield chunk
            if taken is not None and self._model:
                live = async_stream(self._model, request)
                try:
                    async for chunk in live:
                        taken.append(copy_json(chunk))
                        yield chunk
                finally:
                    if hasattr(live, "aclose"):
                        await live.aclose()

    @contextmanager
    def _file(self) -> Iterator[RecordingFile]:
        file = file_at(self._path)
        with file.lock:
            file.refresh()
            yield file

    @contextmanager
    def _exchange(self, request: Json) -> Iterator[tuple[Iterator[Json], list[Json] | None]]:
        """Gives the chunks to yield first and, if the model must be asked, a list for its own."""
        parts, secrets = parts_of(request), secrets_of(request)
        key = fingerprint("\n".join([self.name, *parts]))
        row, used = _running_row() or (None, self._used)
        with self._file() as file:
            replies = _for_row(file.replies.get(key, []), row)
            found = next((reply for reply in replies if reply["seed"] not in used), None)
            if not (found or self._model):
                raise _miss(file, key, as_stored(parts, secrets))
            if not found:
                file.check_writable()  # before anything is paid for
            used.add(seed := found["seed"] if found else os.urandom(6).hex())
        try:
            if found:
                yield _replayed(found), None
                return
            began, chunks = time.perf_counter(), list[Json]()
            yield iter([{"recorded": {"seed": seed}}]), chunks
            seconds, profile = round(time.perf_counter() - began, 3), self.profile(request)
            if cost := _cost_if_whole(chunks, request, profile):
                kept = _hidden(joined([trimmed(chunk) for chunk in chunks]), secrets)
                reply = {"reply": kept, **cost, "seconds": seconds, "seed": seed, "row": row}
                with self._file() as file:
                    file.append(to_jsonable(profile), key, as_stored(parts, secrets), reply)
        except BaseException:
            used.discard(seed)  # a reply that was not read to its end is given again
            raise


def _running_row() -> tuple[Json, set[str]] | None:
    """How the file names the running row of a batch, and the replies that the row has had."""
    if not (running := RUNNING.get()):
        return None
    batch, row, used = running
    name = fingerprint(row.plan.salt + row.digest)[:8]
    return {"batch": batch.hex(), "name": name, "draw": [row.plan.repeat, row.twin]}, used


def _for_row(replies: list[Json], row: Json | None) -> list[Json]:
    if row is None:
        return replies
    outside = {"batch": None, "name": None, "draw": [0, 0]}
    owners = [(reply["row"] or outside, reply) for reply in replies]
    owners = [(owner, reply) for owner, reply in owners if owner["draw"] == row["draw"]]
    own = [reply for owner, reply in owners if owner["name"] == row["name"]]
    return own or [reply for owner, reply in owners if owner["batch"] != row["batch"]]


def _replayed(found: Json) -> Iterator[Json]:
    replayed = {"usd": found["usd"], "seconds": found["seconds"]}
    yield {"recorded": {"seed": found["seed"], "replayed": replayed}}
    yield from split(found["reply"])


def _cost_if_whole(chunks: list[Json], request: Json, profile: Profile) -> Json | None:
    reply = Reply(0, finish_reasons(request, profile), is_json=False, markers=False)
    try:
        for chunk in chunks:
            reply.add(copy_json(chunk))
        reply.end(may_be_empty=request["messages"][-1]["role"] != "user")
    except ModelError:
        return None
    estimate = partial(estimate_tokens, request["messages"], request.get("tools"))
    usd = reply.usage(estimate, profile.entry, True, request, profile.entry)["usd"]
    return None if reply.finish == "length" else {"usd": usd}


def _hidden(chunks: list[Json], secrets: list[str]) -> Any:
    """Only the request's own keys are taken out, since the next request repeats this reply."""
    text = json_text(chunks)
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return json.loads(text)


def _miss(file: RecordingFile, key: str, parts: list[str]) -> ModelError:
    if key in file.replies:
        problem = "It has been made more often than when it was recorded."
    else:
        problem = difference(parts, file.near(parts))
    return ModelError(
        f"{file.path.name} {NO_REPLY} To record one, give the Recording a model. {problem}"
    )
