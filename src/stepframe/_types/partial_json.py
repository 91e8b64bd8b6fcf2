"""The value of a JSON text that is still arriving."""

from __future__ import annotations

import re
from typing import Any

import jiter

from stepframe._types.json import MAX_DEPTH

# A bracket, a whole string, or a scalar that something follows.
_TOKEN = re.compile(r'[\s,:]*(?:([\[\]{}])|("[^"\\]*(?:\\.[^"\\]*)*"|[\w.+-]+(?=[\s,\]}])))', re.S)
_FENCE = re.compile(r"\s*```\w*\s")


class PartialJson:
    """Parses each finished value once, so that reading on every chunk is not quadratic.

    A snapshot copies only the containers that are still open, and shares the finished ones.
    """

    def __init__(self) -> None:
        self.position = 0
        self.stack: list[Any] = [[]]  # the bottom list receives the document
        self.keys: list[str | None] = [None]

    def read(self, text: str) -> Any:
        """The value so far. `text` starts with what earlier reads were given."""
        if not self.position and (fence := _FENCE.match(text)):
            self.position = fence.end()
        try:
            while not self.stack[0] and (token := _TOKEN.match(text, self.position)):
                self._take(*token.groups())
                self.position = token.end()
            tail = text[self.position :].lstrip(" \t\r\n,:")
            inner: list[Any] = []
            if tail.startswith('"') and not self.stack[0]:
                inner = [jiter.from_json(tail.encode(), partial_mode="trailing-strings")]
        except ValueError:
            return None
        for container, key in zip(reversed(self.stack), reversed(self.keys), strict=True):
            if type(container) is list:
                inner = [container + inner]
            else:
                inner = [
                    {**container, key: inner[0]} if inner and key is not None else {**container}
                ]
        return inner[0][0] if inner[0] else None

    def _take(self, bracket: str | None, scalar: str) -> None:
        if bracket in ("[", "{"):
            if len(self.stack) > MAX_DEPTH:
                raise ValueError("too deep")
            self.stack.append([] if bracket == "[" else {})
            self.keys.append(None)
        elif bracket is None:
            self._put(jiter.from_json(scalar.encode(), allow_inf_nan=False))
        elif len(self.stack) > 1:
            self.keys.pop()
            self._put(self.stack.pop())

    def _put(self, value: Any) -> None:
        container, key = self.stack[-1], self.keys[-1]
        if type(container) is list:
            container.append(value)
        elif key is None:
            self.keys[-1] = str(value)
        else:
            container[key], self.keys[-1] = value, None
