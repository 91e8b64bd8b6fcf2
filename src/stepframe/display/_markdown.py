"""A model's Markdown, read so that nothing in it can run, load or hide.

Raw HTML is text, an image is only named, and a link must lead to a web page or a mail address.
"""

from __future__ import annotations

import re
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(re.match(r"https?://|mailto:", url, re.IGNORECASE))


# With these two rules, a later line could change how an earlier one has already been drawn.
_PARSER = _Parser("js-default", {"html": False, "breaks": True}).disable(["lheading", "reference"])
_MAX_DEPTH = 40
_SHADE = "background:rgba(128,128,128,.12)"
_STYLES = {
    "p": "margin:.5em 0",
    "ul": "margin:.3em 0",
    "ol": "margin:.3em 0",
    "table": "margin:.5em 0",
    "blockquote": "margin:.5em 0;padding-left:10px;border-left:3px solid rgba(128,128,128,.5)",
    "h1": "font-size:1.4em;margin:.6em 0 .3em",
    "h2": "font-size:1.2em;margin:.6em 0 .3em",
    "h3": "font-size:1.05em;margin:.6em 0 .3em",
}


def parse(text: str) -> list[Token]:
    """Text that nests without end is shown as written, since the parser would drop some of it."""
    if _depth(tokens := _PARSER.parse(text)) <= _MAX_DEPTH:
        return tokens
    return [Token("code_block", "code", 0, map=[0, text.count("\n") + 1], content=text)]


def _depth(tokens: list[Token]) -> int:
    return max((token.level + 1 + _depth(token.children or []) for token in tokens), default=0)


def image_name(image: Token) -> str:
    return f"[image: {image.content}]" if image.content else "[image]"


def to_html(text: str) -> str:
    tokens = parse(text)
    for token in tokens:
        if token.nesting == 1 and token.tag in _STYLES:
            token.attrSet("style", _STYLES[token.tag])
        elif token.type in ("th_open", "td_open") and not token.attrs:
            token.attrSet("style", "text-align:left")
    return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _link(url: Any) -> str:
    """Its title shows where it leads, whatever its text claims."""
    return f'<a href="{escape(url)}" title="{escape(url)}" target="_blank" rel="noreferrer">'


def _link_html(renderer: Any, tokens: list[Token], at: int, *_: Any) -> str:
    return _link(tokens[at].attrs["href"])


def _image_html(renderer: Any, tokens: list[Token], at: int, *_: Any) -> str:
    return f"{_link(tokens[at].attrs['src'])}{escape(image_name(tokens[at]))}</a>"


def _code_html(renderer: Any, tokens: list[Token], at: int, *_: Any) -> str:
    style = f"margin:.5em 0;padding:6px 10px;white-space:pre-wrap;{_SHADE}"
    return f'<pre style="{style}">{escape(tokens[at].content)}</pre>'


_PARSER.add_render_rule("link_open", _link_html)
_PARSER.add_render_rule("image", _image_html)
_PARSER.add_render_rule("fence", _code_html)
_PARSER.add_render_rule("code_block", _code_html)


class GrowingMarkdown:
    """Text that arrives in pieces, from which the finished blocks can be taken."""

    def __init__(self) -> None:
        self.text, self._read = "", 0

    def has_grown(self, factor: float) -> bool:
        """Since this last said so. To parse only then keeps the cost linear, in any block."""
        if is_due := len(self.text) > self._read * factor:
            self._read = len(self.text)
        return is_due

    def take_finished(self, limit: int | None = None) -> str:
        """All but the last block. If that is over `limit` characters, its start is taken too."""
        whole_lines = self.text[: self.text.rfind("\n") + 1]
        tokens, lines = parse(whole_lines), self.text.split("\n")
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        reopening: list[str] = []
        if len(starts) > 1:
            cut = starts[-1]
        elif limit and len(self.text) > limit:
            if len(lines[-1]) > limit // 2:
                start, space, rest = lines[-1].rpartition(" ")
                lines[-1:] = [start, rest] if space and len(rest) < 100 else [lines[-1], ""]
            cut, reopening = _cut_within(tokens, lines)
            reopening = reopening if len("".join(reopening)) < limit // 4 else []
        else:
            return ""
        self.text = "\n".join([*reopening, *lines[cut:]])
        self._read = len(self.text)
        return "\n".join([*lines[:cut], ""])


def _cut_within(tokens: list[Token], lines: list[str]) -> tuple[int, list[str]]:
    """The line at which to cut one long block, and the lines that open its kind of block again."""
    items = [t.map[0] for t in tokens if t.type == "list_item_open" and t.level == 1 and t.map]
    cut = items[-1] if len(items) > 1 else len(lines) - 1
    match tokens[:1]:
        case [Token(type="fence", map=[start, end], content=code)]:
            if code.count("\n") == end - start - 1:  # it has no closing line yet
                return cut, lines[start : start + 1]
        case [Token(type="table_open", map=[start, end])] if end == cut:
            return cut, lines[start : start + 2]
    return cut, []
