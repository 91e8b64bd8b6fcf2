"""Reading the iterators in a tool's result, which would otherwise be lost."""

from __future__ import annotations

import inspect
import io
import sys
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any

MAX_ITEMS = 10_000
MORE_ITEMS = f"[There are more items. Only the first {MAX_ITEMS:,} were read.]"
_SIMPLE = {str, int, float, bool, type(None)}


def capped(items: list[Any]) -> list[Any]:
    return items if len(items) <= MAX_ITEMS else [*items[:MAX_ITEMS], MORE_ITEMS]


def first_items(items: Iterable[Any]) -> list[Any]:
    return capped(list(islice(items, MAX_ITEMS + 1)))


def drained(value: Any) -> Any:
    """The value with a list in place of each iterator. A container with none is not copied."""
    if type(value) is dict:
        items = list(value.values())
        return value if (read := drained(items)) is items else dict(zip(value, read, strict=True))
    if type(value) in (list, tuple):
        if _SIMPLE.issuperset(map(type, value)):
            return value
        read = [drained(item) for item in value]
        is_same = all(new is old for new, old in zip(read, value, strict=True))
        return value if is_same else type(value)(read)
    if type(value) in _SIMPLE or not isinstance(value, Iterator):
        return value
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()
    if isinstance(value, io.BufferedIOBase | io.RawIOBase):
        return value.read()
    return drained(first_items(value))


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
