"""A recording's file. docs/experiments.md describes the format.

Lines are only ever appended, each in one write, so threads and processes can share the file and a
crash tears at most its own line. A request is written as its changes to an earlier one.
"""

from __future__ import annotations

import json
import os
import threading
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, dumps, encode

VERSION = 1
_START = b'{"recording":'
RECENT = 200  # besides those that share a part with it, a miss is compared with this many requests


class RecordingFile:
    """What the file holds, as of the last `refresh`. Hold `lock` to use it."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, threading.RLock()
        self._forget()

    def _forget(self) -> None:
        self.profiles: dict[str, Json] = {}  # by the model's name
        self.replies: dict[str, list[Json]] = defaultdict(list)  # by the request's fingerprint
        self._requests: dict[str, list[str]] = {}
        self._holders: dict[str, str] = {}  # the latest request that has each part
        self._offset, self._last_line, self._is_torn = 0, b"", False
        self._stamp = (0, 0, 0)

    def refresh(self) -> None:
        """Read what has been appended, or start again if the file has been replaced."""
        try:
            stat = self.path.stat()
        except FileNotFoundError:
            return self._forget()
        if (stamp := (stat.st_ino, stat.st_size, stat.st_mtime_ns)) == self._stamp:
            return None
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            has_grown = stat.st_size > self._stamp[1]
            if not (has_grown and file.read(len(self._last_line)) == self._last_line):
                self._forget()
                file.seek(0)
            for line in file:
                self._is_torn = not line.endswith(b"\n")
                if not self._read(line.strip()) and self._is_torn:
                    break  # another process may still be writing it
                self._offset, self._last_line = self._offset + len(line), line
        self._stamp = stamp
        return None

    def _read(self, line: bytes) -> bool:
        try:
            entry = json.loads(line)
            if entry["recording"] != VERSION:
                raise HistoryError(
                    f"{self.path} has the format version {entry['recording']}, and this release "
                    f"of Stepframe reads version {VERSION}."
                )
            if "profile" in entry:
                self.profiles[entry["profile"]["name"]] = entry["profile"]
            else:
                self._add(entry)
        except HistoryError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            if isinstance(error, ValueError) and _START.startswith(line[: len(_START)]):
                return False  # a crash tore it
            raise HistoryError(f"{self.path} has a line that is not a recording's.") from None
        return True

    def _add(self, entry: Json) -> None:
        key, base, parts = entry["key"], entry["base"], entry["request"]
        self.replies[key].append({k: entry[k] for k in ("seed", "row", "usd", "seconds", "reply")})
        if key not in self._requests and (base is None or base in self._requests):
            whole: list[str] = []
            for part in parts:
                whole += self._requests[base][slice(*part)] if type(part) is list else [dumps(part)]
            self._requests[key] = whole
            self._holders.update(dict.fromkeys(whole, str(key)))

    def near(self, parts: list[str]) -> list[list[str]]:
        keys = [*map(self._holders.get, parts), *islice(reversed(self._requests), RECENT)]
        return [self._requests[key] for key in dict.fromkeys(keys) if key]

    def check_writable(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.open("ab").close()

    def append(self, profile: Json, key: str, parts: list[str], reply: Json) -> None:
        self.refresh()
        shared = Counter(filter(None, map(self._holders.get, parts)))
        base = key if key in self._requests else max(shared, key=shared.__getitem__, default=None)
        changes = _changes(self._requests[base] if base else [], parts)
        entries: list[Json] = (
            [] if self.profiles.get(profile["name"]) == profile else [{"profile": profile}]
        )
        entries += [
            {"model": profile["name"], "key": key, "base": base, "request": changes, **reply}
        ]
        lines = b"".join(encode({"recording": VERSION, **entry}) + b"\n" for entry in entries)
        with self.path.open("ab") as file:
            file.write(b"\n" * self._is_torn + lines)


def _changes(base: list[str], parts: list[str]) -> list[Any]:
    """Each new part, and `[start, end]` for each run of parts that the base has."""
    places = {part: at for at, part in reversed(list(enumerate(base)))}
    changes: list[Any] = []
    for part in parts:
        run = changes[-1] if changes and type(changes[-1]) is list else None
        if run and base[run[1] : run[1] + 1] == [part]:
            run[1] += 1
        else:
            changes.append([places[part], places[part] + 1] if part in places else json.loads(part))
    return changes


@lru_cache(maxsize=16)
def file_at(path: Path) -> RecordingFile:
    """One for each path, so that the rows of a batch do not each read the whole file."""
    return RecordingFile(path)


if hasattr(os, "register_at_fork"):  # a lock may be held by a thread that the child lacks
    os.register_at_fork(after_in_child=file_at.cache_clear)
