"""A terminal and a notebook for `show` to draw on."""

import re
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

OUR_TAGS = {"div", "table", "tr", "th", "td", "small", "details", "summary", "img"}
OUR_TAGS |= {"p", "br", "hr", "ul", "ol", "li", "pre", "code", "blockquote", "thead", "tbody"}
OUR_TAGS |= {"a", "em", "strong", "s", "h1", "h2", "h3", "h4", "h5", "h6"}
OUR_ATTRIBUTES = {"class", "style", "src", "alt", "href", "title", "target", "rel", "start"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.images, self.links, self.tags = "", [], [], set()
        self.guards = []  # for each open div, whether MathJax skips it
        self.feed(html)
        assert self.tags <= OUR_TAGS

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert dict(attributes).keys() <= OUR_ATTRIBUTES
        if tag == "a":
            self.links.append(dict(attributes)["href"])
        if tag == "img":
            self.images.append(dict(attributes)["src"])
        if tag == "div":
            self.guards.append(dict(attributes).get("class") == "tex2jax_ignore mathjax_ignore")

    def handle_endtag(self, tag):
        if tag in ("td", "th", "table", "summary"):
            self.text += " "
        if tag == "div" and not self.text.endswith("\n"):
            self.text += "\n"
        if tag == "div":
            self.guards.pop()

    def handle_data(self, data):
        assert any(self.guards)
        self.text += data


class Notebook:
    """What a front end would hold. test_jupyter.py has the real kernel."""

    def __init__(self, monkeypatch):
        self.outputs, self.sent = [], 0
        shell = SimpleNamespace(kernel=None)
        monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
        monkeypatch.setitem(sys.modules, "IPython.display", self)
        monkeypatch.setitem(sys.modules, "rich.console", None)

    def display(self, bundle, raw, display_id=False):
        at = len(self.outputs)

        def update(bundle, raw):
            self.outputs[at : at + 1] = [bundle["text/html"]]
            self.sent = max(self.sent, len(bundle["text/html"]))

        update(bundle, raw)
        return SimpleNamespace(update=update)

    def __call__(self):
        return Page("".join(self.outputs)).text


@pytest.fixture
def terminal(monkeypatch, capsys):
    for name in ("NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TERM", "xterm")
    return lambda: capsys.readouterr().out


@pytest.fixture(params=["terminal", "notebook"])
def screen(request, terminal, monkeypatch):
    """Call it for the text that a person sees."""
    if request.param == "notebook":
        return Notebook(monkeypatch)
    return lambda: re.sub(r"\x1b\[[\d;]*m", "", terminal())


def in_order(text, *parts):
    assert re.search(".*".join(map(re.escape, parts)), text, re.DOTALL), text
