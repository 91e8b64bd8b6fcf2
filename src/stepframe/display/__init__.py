"""Watch a turn as it happens, in a terminal or a notebook."""

from __future__ import annotations

import sys
import threading
from collections.abc import AsyncIterable, Coroutine, Iterable
from typing import Any, overload

from stepframe._content.images import from_data_url
from stepframe._content.values import json_text
from stepframe._types.deltas import Delta
from stepframe._types.json import shorten
from stepframe._types.results import Result
from stepframe.display import _transcript as transcript
from stepframe.display._transcript import Block, visible

__all__ = ["show"]

_ENDINGS = {
    "length": "The answer was cut off. Raise max_tokens.",
    "refusal": "The model refused.",
    "paused": "Paused: see agent.pending.",
    "stopped": "A hook stopped the turn.",
}


@overload
def show(deltas: Iterable[Delta]) -> Result: ...
@overload
def show(deltas: AsyncIterable[Delta]) -> Coroutine[Any, Any, Result]: ...
def show(deltas: Any) -> Any:
    """Render `agent.chat(...)` live and return its `Result`; or `await show(agent.achat(...))`.

    Shows the plan, calls, results, tables, plots, citations and cost. No HTML, Markdown, LaTeX
    or terminal escape in them takes effect. A terminal needs the `display` extra.
    """
    if isinstance(deltas, str | dict) or not isinstance(deltas, Iterable | AsyncIterable):
        raise TypeError(f"show takes agent.chat(...), not a {type(deltas).__name__}.")
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    turn = _Turn(_Notebook() if hasattr(shell, "kernel") else _Terminal())
    return turn.awatch(deltas) if isinstance(deltas, AsyncIterable) else turn.watch(deltas)


class _Turn:
    """Deltas to blocks. A screen can `add` a whole block, or `write` pieces and `end` them."""

    def __init__(self, screen: _Notebook | _Terminal) -> None:
        self.screen, self.citations = screen, 0
        self.last: Any = None
        self.writing = ""  # the kind of block that is still growing
        self.called = ""  # the id of the call announced last

    def watch(self, deltas: Any) -> Result:
        try:
            for delta in deltas:
                self.take(delta)
        finally:  # Ctrl-C can land in the rendering, where the turn would not notice it
            if hasattr(deltas, "close"):
                deltas.close()
            self.screen.end()
        return self.result()

    async def awatch(self, deltas: Any) -> Result:
        try:
            async for delta in deltas:
                self.take(delta)
        finally:
            if hasattr(deltas, "aclose"):
                await deltas.aclose()
            self.screen.end()
        return self.result()

    def result(self) -> Result:
        if not isinstance(result := getattr(self.last, "value", None), Result):
            raise ValueError("The deltas did not end with chat's own `done`. Pass a new chat(...).")
        return result

    def take(self, delta: Any) -> None:
        self.last = delta
        match delta["type"]:
            case "text" | "reasoning":
                self.write(delta["type"], delta["delta"])
            case "tool_call":
                self.called = delta["id"]
                self.add(transcript.call_block(delta["name"], delta["arguments"]))
            case "tool_progress":
                self.write("progress", _progress(delta))
            case "tool_response":
                if delta["id"] != self.called:  # parallel calls: say whose result this is
                    self.add(Block("progress", f"{delta['name']}({delta['arguments']}) gave:"))
                self.called = ""
                value = getattr(delta, "value", delta["response"])
                self.add(*transcript.result_blocks(value, delta["status"]))
            case "retry":
                self.add(Block("problem", f"That answer is invalid: {delta['reason']}"))
            case "citation":
                self.citations += 1
                self.add(transcript.citation_block(self.citations, delta))
            case "done":
                if ending := _ENDINGS.get(delta["reason"]):
                    self.add(Block("problem", ending))
                self.add(transcript.usage_block(delta["usage"]))

    def write(self, kind: str, piece: str) -> None:
        if kind != self.writing and piece:
            self.screen.end()
            self.writing = kind
        if piece:
            self.screen.write(kind, piece)

    def add(self, *blocks: Block) -> None:
        self.screen.end()
        for block in blocks:
            self.screen.add(block)


def _progress(delta: Any) -> str:
    """One line. Of a sub-agent's deltas only the calls get one, since its answer is the result."""
    name, progress = delta["name"], delta["progress"]
    match progress:
        case {"type": "tool_progress", "step": _, "name": _, "progress": _}:
            return (line := _progress(progress)) and f"{name}: {line}"
        case {"type": "tool_call", "step": _, "name": called, "arguments": arguments}:
            progress = transcript.call_block(called, arguments).text
        case {"type": "text" | "reasoning" | "tool_response" | "retry" | "citation" | "done"}:
            if "step" in progress:
                return ""
    text = progress if isinstance(progress, str) else json_text(progress)
    return f"{name}: {shorten(text, transcript.FOLD_CHARS)}\n"


class _Notebook:
    """An update resends a whole output. So updates are gathered, and long text takes several."""

    def __init__(self) -> None:
        self.display = sys.modules["IPython.display"].display
        self.lock = threading.Lock()
        self.timer: threading.Timer | None = None
        self.output: Any = None
        self.kind = self.text = ""

    def add(self, block: Block) -> None:
        self.display(self.bundle(block), raw=True)

    def write(self, kind: str, piece: str) -> None:
        if len(self.text) > (2_000 if "\n" in piece else 20_000):
            last, _, piece = piece.rpartition("\n")
            self.text += last
            self.end()
        with self.lock:
            self.kind, self.text = kind, self.text + piece
            if self.output is None:
                first = self.bundle(Block(kind, self.text))
                self.output = self.display(first, raw=True, display_id=True)
            elif self.timer is None:  # a timer, so that the last words show if the model stalls
                self.timer = threading.Timer(0.05, self.update)
                self.timer.start()

    def update(self) -> None:
        with self.lock:
            self.timer = None
            if self.output:
                self.output.update(self.bundle(Block(self.kind, self.text)), raw=True)

    def end(self) -> None:
        if timer := self.timer:
            timer.cancel()
        self.update()
        with self.lock:
            self.output, self.text = None, ""

    def bundle(self, block: Block) -> dict[str, str]:
        text = shorten(block.text, 50_000)
        return {"text/html": transcript.block_html(block), "text/plain": visible(text)}


class _Terminal:
    """Only ever appends, so that it suits a pipe too, and a tool can print or ask for input."""

    STYLES = {"text": "", "call": "bold cyan", "result": "cyan", "problem": "yellow"}

    def __init__(self) -> None:
        try:
            from rich.console import Console
        except ImportError:
            raise ImportError(
                'show needs Rich in a terminal. In the checkout, run: pip install ".[display]"'
            ) from None
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.mid_line = False

    def safe(self, text: str) -> str:
        encoding = self.console.encoding
        return visible(text).encode(encoding, "backslashreplace").decode(encoding)

    def write(self, kind: str, piece: str) -> None:
        self.console.out(self.safe(piece), style=self.STYLES.get(kind, "dim"), end="")
        self.mid_line = not piece.endswith("\n")

    def end(self) -> None:
        if self.mid_line:
            self.write("text", "\n")

    def add(self, block: Block) -> None:
        kind, text, media = block
        if kind == "table" and media[0]:
            self.table(media)
        if kind == "image" and self.console.color_system and self.safe("▀") == "▀":
            return self.picture(from_data_url(media))
        if kind in transcript.FOLDED:
            text = shorten(text, transcript.FOLD_CHARS).replace("\n", "\n  ")
            text = ("> " if kind == "call" else "  ") + text
        self.write(kind, text + "\n")

    def table(self, cells: list[list[str]]) -> None:
        from rich import box, table, text

        header, *rows = ([text.Text(self.safe(cell)) for cell in row] for row in cells)
        columns = (table.Column(name, justify="right", overflow="fold") for name in header)
        grid = table.Table(*columns, box=box.ROUNDED, border_style="dim")
        for row in rows:
            grid.add_row(*row)
        self.console.print(grid)

    def picture(self, image: Any) -> None:
        """Two pixels to a character: its upper half, and its background."""
        from rich.text import Text

        image.thumbnail((min(self.console.width, 80), 48))
        for top in range(0, image.height, 2):
            line = Text()
            for x in range(image.width):
                pair = (image.getpixel((x, min(y, image.height - 1))) for y in (top, top + 1))
                line.append("▀", "#{} on #{}".format(*(bytes(pixel).hex() for pixel in pair)))
            self.console.print(line)
