"""Blocks as the lines of a terminal or a pipe."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepframe._content.images import from_data_url
from stepframe._types.json import shorten
from stepframe.display import _transcript as transcript
from stepframe.display._transcript import Block, visible

if TYPE_CHECKING:
    from stepframe.display._terminal_markdown import MarkdownPrinter


class Terminal:
    """Only ever appends, so that it suits a pipe too, and a tool can print or ask for input."""

    STYLES = {"text": "", "json": "", "call": "bold cyan", "result": "cyan", "problem": "yellow"}

    def __init__(self) -> None:
        try:
            from rich.console import Console
        except ImportError:
            raise ImportError(
                'show needs Rich in a terminal. In the checkout, run: pip install ".[display]"'
            ) from None
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.mid_line = False
        self.markdown: MarkdownPrinter | None = None

    def safe(self, text: str) -> str:
        encoding = self.console.encoding
        return visible(text).encode(encoding, "backslashreplace").decode(encoding)

    def write(self, kind: str, piece: str) -> None:
        style = self.STYLES.get(kind, "dim")
        if kind in transcript.MARKDOWN and self.console.color_system:  # a pipe gets it as written
            from stepframe.display._terminal_markdown import MarkdownPrinter

            self.markdown = self.markdown or MarkdownPrinter(self.console, style, self.safe)
            return self.markdown.write(piece)
        self.console.out(self.safe(piece), style=style, end="")
        self.mid_line = not piece.endswith("\n")

    def end(self) -> None:
        markdown, self.markdown = self.markdown, None
        if markdown:
            markdown.end()
        if self.mid_line:
            self.console.out()
            self.mid_line = False

    def add(self, block: Block) -> None:
        kind, text, media = transcript.still(block)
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
