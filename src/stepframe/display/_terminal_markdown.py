"""Markdown for a terminal, drawn as it streams and never redrawn.

The last block is rendered again as it grows, without the end that more text could still change.
Only what is new is printed, so the cursor never moves and anything else may print in between.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator

from markdown_it.tree import SyntaxTreeNode as Node
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stepframe.display._markdown import GrowingMarkdown, image_name, parse

_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_CODE = "green"
# A mark that later text could pair with, which would change all that follows it.
_OPENER = re.compile(r"`|(\*|~~|(?<!\w)_)(?!\s)|\[(?![^\[\]]*\](?!\())")


class MarkdownPrinter:
    def __init__(self, console: Console, style: str, safe: Callable[[str], str]) -> None:
        self._console, self._style, self._safe = console, style, safe
        self._source, self._renderer = GrowingMarkdown(), _Renderer(console, safe)
        self._shown = ""  # what has been printed of the text that `_source` still holds
        self._gap = ""  # goes before that text, once a block has been finished

    def write(self, piece: str) -> None:
        self._source.text += self._safe(piece)
        if self._source.has_grown(17 / 16):
            self._finish(self._source.take_finished())
            self._print(_settled(self._source.text, self._renderer.width), is_open=True)

    def end(self) -> None:
        self._finish(self._source.text)
        if self._gap:
            self._console.print()

    def _finish(self, source: str) -> None:
        if length := self._print(source, is_open=False):
            self._shown, self._gap = self._shown[length:], "\n\n"

    def _print(self, source: str, is_open: bool) -> int:
        """Print what is new of the rendered source, and give the length of all of it."""
        if not (source and (text := self._renderer.render(source, is_open))):
            return 0
        text = Text.assemble(self._gap, text)
        plain, start = text.plain, len(self._shown)
        if not self._shown.startswith(plain):
            if not plain.startswith(self._shown):  # a line turned out otherwise: give it again
                start = os.path.commonprefix([plain, self._shown]).rfind("\n") + 1
                self._console.print()
            self._console.print(text[start:], style=self._style, end="", soft_wrap=True)
            self._shown = plain
        return len(plain)


def _settled(source: str, width: int) -> str:
    """Without a word that is unfinished, or last lines whose kind of block is not yet known."""
    *lines, last = source.split("\n")
    start, _, word = last.rpartition(" ")
    last = last if len(word) > width else start
    if not any(map(str.isalpha, last)) or last.lstrip(" >").startswith("|"):
        last = ""
    while not last and lines and lines[-1].lstrip(" >").startswith("|"):
        lines.pop()
    return "\n".join([*lines, last])


class _Renderer:
    def __init__(self, console: Console, safe: Callable[[str], str]) -> None:
        self._console, self._safe, self.width = console, safe, console.width
        is_unicode = safe("•│─") == "•│─"
        self._bullet, self._bar, self._rule = "•│─" if is_unicode else "-|-"

    def render(self, source: str, is_open: bool) -> Text:
        self._lines = source.split("\n")
        self._open_from = len(self._lines) - 1 if is_open else len(self._lines) + 1
        return Text("\n").join(self._children(Node(parse(source)), self.width))

    def _children(self, parent: Node, width: int) -> Iterator[Text]:
        for at, node in enumerate(parent.children):
            start, end = node.map or (0, 0)
            is_open = end >= self._open_from
            if is_open and node.type == "table":  # the widths of its columns depend on every row
                return
            lines = list(self._block(node, max(width, 10), is_open))
            if at and lines and (parent.is_root or not self._lines[start - 1].strip(" >")):
                yield Text()
            for line in lines:
                line.rstrip()
                yield line

    def _block(self, node: Node, width: int, is_open: bool) -> Iterator[Text]:
        match node.type:
            case "paragraph" | "heading":
                text = self._inline(node.children[0], is_open)
                if node.type == "heading":
                    text.stylize("bold underline" if node.tag in ("h1", "h2") else "bold")
                text.expand_tabs(4)
                yield from text.wrap(self._console, width, overflow="fold") if text else ()
            case "fence" | "code_block":  # not wrapped, so that it can be copied
                for code in node.content.removesuffix("\n").split("\n") if node.content else ():
                    yield Text.styled(code.expandtabs(4), _CODE)
            case "list_item":
                mark = f"{node.info}{node.markup} " if node.info else f"{self._bullet} "
                lines = list(self._children(node, width - len(mark))) or [Text()]
                for at, line in enumerate(lines):
                    yield Text.assemble(" " * len(mark) if at else mark, line)
            case "blockquote":
                for line in self._children(node, width - 2):
                    yield Text.assemble((f"{self._bar} ", "dim"), line)
            case "hr":
                yield Text.styled(self._rule * width, "dim")
            case "table":
                yield from self._table(node, width)
            case _:
                yield from self._children(node, width)

    def _inline(self, parent: Node, is_open: bool = False) -> Text:
        text = Text()
        for node in parent.children:
            if node.type == "text":
                if is_open and (opener := _OPENER.search(node.content)):
                    text.append(self._safe(node.content[: opener.start()]))
                    return text[: max(text.plain.rfind(" "), text.plain.rfind("\n"), 0)]
                text.append(self._safe(node.content))  # again, since an entity can name anything
            elif node.type == "code_inline":
                text.append(node.content, _CODE)
            elif node.type == "image" and node.token:
                text.append(image_name(node.token))
            elif node.children or node.type == "link":
                start = len(text)
                text.append(self._inline(node)).stylize(_STYLES[node.type], start)
            else:
                text.append("\n")
            if (url := node.attrs.get("href") or node.attrs.get("src")) and node.info != "auto":
                text.append(f" ({url})", "dim")
        return text

    def _table(self, node: Node, width: int) -> Iterator[Text]:
        header, *rows = (row.children for part in node.children for row in part.children)
        table = Table(box=box.ROUNDED, border_style="dim")
        for cell in header:
            side = str(cell.attrs.get("style", "left")).removeprefix("text-align:")
            name = self._inline(cell.children[0])
            table.add_column(name, justify=side, overflow="fold")  # type: ignore[arg-type]
        for row in rows:
            table.add_row(*(self._inline(cell.children[0]) for cell in row))
        # Rich would leave out the text of columns that do not fit.
        options = self._console.options.update_width(max(width, 6 * len(header) + 1))
        for line in self._console.render_lines(table, options, pad=False):
            yield Text.assemble(*((piece.text, piece.style or "") for piece in line))
