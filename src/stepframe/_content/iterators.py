"""Reading the iterators in a tool's result, which would otherwise be lost."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import io
import operator
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any

from stepframe._content.frames import collected, is_lazy
from stepframe._content.images import is_instance
from stepframe._types.json import strict_json

MAX_ITEMS = 10_000
MAX_TOTAL_ITEMS = 1_000_000  # of all the iterators in one result, which may be nested without end
_SIMPLE = {str, int, float, bool, type(None)}


def capped(items: list[Any], limit: int = MAX_ITEMS) -> list[Any]:
    if len(items) <= limit:
        return items
    return [*items[:limit], f"[There are more items. Only the first {limit:,} were read.]"]


def first_items(items: Iterable[Any]) -> list[Any]:
    return capped(list(islice(items, MAX_ITEMS + 1)))


def drained(value: Any) -> Any:
    """The value with a list in place of each iterator, and each lazy frame collected.

    A container with neither is not copied.
    """
    is_json = type(value) in _SIMPLE or strict_json(value) is not None
    return value if is_json else _Reader().read(value)


class _Reader:
    def __init__(self) -> None:
        self._items_left = MAX_TOTAL_ITEMS
        self._within: set[int] = set()  # the ids of the containers around, since one may recur

    def read(self, value: Any) -> Any:
        if type(value) in _SIMPLE or id(value) in self._within:
            return value
        if is_lazy(value):
            return collected(value)
        if isinstance(value, Iterator):
            return self._items(value)
        self._within.add(id(value))
        changed = {key: new for key, old in _members(value) if (new := self.read(old)) is not old}
        self._within.remove(id(value))
        return _with_members(value, changed) if changed else value

    def _items(self, iterator: Any) -> Any:
        if isinstance(iterator, io.IOBase) and (iterator.closed or not iterator.readable()):
            return repr(iterator)  # a file that the tool wrote
        if isinstance(iterator, io.BytesIO | io.StringIO):
            return iterator.getvalue()
        if isinstance(iterator, io.BufferedIOBase | io.RawIOBase):
            return iterator.read()
        items: list[Any] = []
        while True:
            try:
                item = next(iterator)
            except StopIteration as end:
                return items if end.value is None else self.read(end.value)
            if len(items) == MAX_ITEMS or not self._items_left:
                return capped([*items, item], len(items))
            self._items_left -= 1
            items.append(self.read(item))  # at once, since `groupby` empties a group as it goes on


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return vars(value).items() if is_instance(value, "pydantic.main", "BaseModel") else ()


def _with_members(value: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(changed.get(at, v) for at, v in enumerate(value))
    put = operator.setitem if isinstance(value, dict | list | deque) else object.__setattr__
    value = copy.copy(value)
    for key, member in changed.items():
        put(value, key, member)
    return value


def reports_progress(value: Any) -> bool:
    """Whether this is a generator that the user wrote to yield progress, and not mere values."""
    if not inspect.isgenerator(value) or value.gi_frame is None:
        return False
    package = value.gi_frame.f_globals.get("__name__", "").partition(".")[0]
    return value.gi_code.co_name != "<genexpr>" and package not in sys.stdlib_module_names


def run_generator(generator: Generator[Any, None, Any], is_tool: bool) -> Generator[Any, None, Any]:
    """Pass on its yields, and return its return value or, if it has none, what it yielded.

    A tool that is a generator runs to its end. One that a tool returned may have no end.
    """
    items: list[Any] = []
    try:
        while is_tool or len(items) <= MAX_ITEMS:
            try:
                item = next(generator)
            except StopIteration as end:
                if end.value is not None or (is_tool and not items):
                    return end.value
                break
            if len(items) <= MAX_ITEMS:
                items.append(item)
            yield item
    finally:
        generator.close()
    return capped(items)
