"""Blocks as the outputs of a notebook's cell."""

from __future__ import annotations

import sys
import threading
from typing import Any

from stepframe._types.json import shorten
from stepframe.display._markdown import GrowingMarkdown
from stepframe.display._transcript import MARKDOWN, Block, block_html, visible

_USUAL_CHARS, _MOST_CHARS = 2_000, 8_000  # of one output that is still growing


class Notebook:
    """An update resends a whole output. So updates are gathered, and long text takes several."""

    def __init__(self) -> None:
        self.display = sys.modules["IPython.display"].display
        self.lock = threading.Lock()
        self.timer: threading.Timer | None = None
        self.output: Any = None
        self.kind, self.source = "", GrowingMarkdown()

    def add(self, block: Block) -> None:
        if block.kind == "chart":  # its own library makes it interactive
            self.display(block.media)
        else:
            self.display(_bundle(block), raw=True)

    def write(self, kind: str, piece: str) -> None:
        with self.lock:
            self.kind = kind
            self.source.text += visible(piece)
            if finished := self.take_finished():
                self.draw(finished)
                self.output = None
            if self.output is None:
                self.draw(self.source.text)
            elif self.timer is None:  # a timer, so that the last words show if the model stalls
                self.timer = threading.Timer(0.05, self.update)
                self.timer.start()

    def take_finished(self) -> str:
        text = self.source.text
        if len(text) <= _USUAL_CHARS:
            return ""
        if self.kind in MARKDOWN:
            return self.source.take_finished(_MOST_CHARS) if self.source.has_grown(1.3) else ""
        finished, _, rest = text.rpartition("\n")
        if not finished and len(text) <= _MOST_CHARS:
            return ""
        self.source.text = rest if finished else ""
        return finished or text

    def draw(self, text: str) -> None:
        if self.output:
            self.output.update(_bundle(Block(self.kind, text)), raw=True)
        elif text:
            self.output = self.display(_bundle(Block(self.kind, text)), raw=True, display_id=True)

    def update(self) -> None:
        with self.lock:
            self.timer = None
            if self.output:
                self.draw(self.source.text)

    def end(self) -> None:
        if timer := self.timer:
            timer.cancel()
        self.update()
        with self.lock:
            self.output, self.source = None, GrowingMarkdown()


def _bundle(block: Block) -> dict[str, str]:
    return {"text/html": block_html(block), "text/plain": visible(shorten(block.text, 50_000))}
