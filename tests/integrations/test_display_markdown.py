"""`show` renders the model's Markdown, and nothing in it runs or loads."""

# ruff: noqa: F811
import json
import random
import re

import pytest
from support.screens import Notebook, Page, in_order, screen, terminal  # noqa: F401

from stepframe import Agent
from stepframe.display import _markdown, show
from stepframe.testing import ScriptedModel

BLOCKS = [
    "## A *small* heading",
    "The **south and its coast** lead, by `a * b` and [a link](https://example.com/a_b) [1].",
    "Costs are $5 or $6, 2 * 3 = 6, and snake_case stays.\nA second line, ~~not this~~ _that_.",
    "| Region | USD |\n|---|--:|\n| **south** | 196 |\n| north | 171 |",
    "9. Nine, which is long enough to wrap in a narrow window\n10. Ten\n    - inner **one two**",
    "- loose\n\n- list\n\n  ```\n  in a list\n  ```\n- last",
    "```python\nif a ** b:\n\n\tprint('<b>')  # | x\n```",
    "> A quote\n> on two lines\n>\n> - with a list",
    "* * *",
    "A lone ` tick, a lone *star and an [open bracket never close.",
    "你好 " + "世界" * 40,
]
HOSTILE = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "<!-- hidden -->",
    "[a](javascript:alert(1))",
    "[b](JaVa&#x53;cript:alert(1))",
    "[c](data:text/html,x)",
    "[d](/api/shutdown)",
    "<vbscript:x>",
    "![e](data:image/png;base64,AAAA)",
    "[f]: http://127.0.0.1:9/hidden",
]


def answer(*pieces, **options):
    agent = Agent(model=ScriptedModel(list(pieces)))
    show(agent.chat("Go", **options))
    return agent


def plain(printed):
    return re.sub(r"\x1b\[[\d;]*m", "", printed).rpartition("1 request")[0]


def test_a_terminal_gets_styles_lists_and_tables(terminal):
    answer("\n\n".join(BLOCKS))
    printed = terminal()
    in_order(printed, "\x1b[1msouth", "\x1b[32ma * b", "\x1b[9mnot", "\x1b[3mthat")
    in_order(
        plain(printed),
        "A small heading\n\nThe south and its coast lead, by a * b and a link ",
        "(https://example.com/a_b) [1].\n\nCosts are $5 or $6, 2 * 3 = 6, and snake_case stays.\n",
        "│ south  │ 196 │",
        "10. Ten\n    • inner one two\n\n• loose\n\n• list\n\n  in a list\n",
        "if a ** b:\n\n    print('<b>')  # | x\n\n│ A quote\n",
        BLOCKS[-2],
    )


def test_a_notebook_and_the_transcript_get_html(monkeypatch):
    notebook = Notebook(monkeypatch)
    agent = answer("\n\n".join(BLOCKS))
    for html in ("".join(notebook.outputs), agent._repr_html_()):
        in_order(
            html, "<em>small</em> heading</h2>", "<code>a * b</code>", ">196</td>", '<ol start="9"'
        )
        assert Page(html).links == ["https://example.com/a_b"]


@pytest.mark.parametrize("seed", range(12))
def test_how_the_text_is_cut_up_changes_nothing_in_a_terminal(seed, terminal, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setenv("COLUMNS", str(chance.randint(30, 100)))
    text = "\n\n".join(chance.sample(BLOCKS, len(BLOCKS)))
    answer(text)
    whole = plain(terminal())
    answer(*re.findall(f"(?s).{{1,{seed % 4 * 3 + 1}}}", text))
    assert plain(terminal()) == whole
    assert "\x1b" not in whole  # styles only: the cursor never moves


def test_words_show_before_their_paragraph_ends(terminal):
    seen = []

    def noting(deltas):
        for delta in deltas:
            yield delta
            seen.append(re.sub(r"\x1b\[[\d;]*m", "", terminal()))

    show(noting(Agent(model=ScriptedModel(["One ", "**two ", "three** ", "four"])).chat("Go")))
    assert [piece for piece in seen if piece][:2] == ["One", " two three"]


def test_a_line_that_turns_out_to_head_a_table_is_not_lost(terminal):
    answer(*"Region name | USD\n--- | ---\nsouth | 196")
    in_order(plain(terminal()), "│ Region name │ USD │", "│ south")


def test_a_wide_table_loses_no_cell(terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    answer(*(f"|{'|'.join(row)}|\n" for row in ("abcdefghijkl", "-" * 12, "mnopqrstuvwx")))
    assert re.findall("[a-z]", plain(terminal())) == list("abcdefghijklmnopqrstuvwx")


def test_a_pipe_gets_the_text_as_written(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    answer(*(text := "\n\n".join(BLOCKS).expandtabs()))
    assert capsys.readouterr().out.startswith(text + "\n1 request")


def test_html_and_other_links_stay_text(screen):
    agent = answer(*"\n\n".join(HOSTILE))
    page = Page(agent._repr_html_())
    for text in (screen(), page.text):
        in_order(text, *(line.replace("&#x53;", "S") for line in HOSTILE))
    assert (page.links, page.images) == ([], [])


def test_an_image_is_named_and_no_entity_makes_an_escape(screen):
    agent = answer(
        '![a "b" <c>](http://127.0.0.1:9/a.png?q="x") &#27;[2J &#x9b; &#x202e; &#13;',
        '\n\n```" onclick="x\n\x1b[2J\n```\n\n|&#x202e;|\n|-|\n\n[\x1b](http://a/\x1b]8;;\x07)',
    )
    page = Page(agent._repr_html_())
    for text in (screen(), page.text):
        assert '[image: a "b" <c>]' in text and not set(text) & set("\x1b\x07\x9b\r\u202e")
    assert page.images == [] and page.links[0] == "http://127.0.0.1:9/a.png?q=%22x%22"


@pytest.mark.parametrize("mark", ["*", "> ", "- "])
def test_endless_nesting_loses_no_text(mark, screen):
    answer(mark * 1500 + "deep" + mark * 1500)
    assert "deep" in screen()


def test_json_is_not_read_as_markdown(screen):
    text = json.dumps({"name": "__init__", "path": "a\\*b*"})
    agent = answer(*text, json_mode=True)
    assert text in screen() and text in Page(agent._repr_html_()).text


LONG = {
    "code": lambda n: "```\n" + "# not a *heading*\n" * n + "```\n",
    "table": lambda n: "| a | b |\n|---|---|\n" + "| a row of | the table |\n" * n,
    "list": lambda n: "".join(f"{at + 1}. an item of the list\n" for at in range(n)),
    "paragraph": lambda n: "some words on a line " * n,
}


@pytest.mark.parametrize(
    ("kind", "mark"),
    [("code", "# not a *heading*\n"), ("table", "the table</td>"), ("list", "<li>")],
)
def test_a_long_block_keeps_its_form_across_a_notebooks_outputs(kind, mark, monkeypatch):
    notebook = Notebook(monkeypatch)
    answer(*re.findall("(?s).{1,50}", LONG[kind](1200) + "\n**End**"))
    html = "".join(notebook.outputs)
    assert len(notebook.outputs) > 3 and html.count(mark) == 1200
    assert html.count("<p ") == 1 and "<strong>End</strong>" in html


@pytest.mark.parametrize("kind", LONG)
def test_a_terminal_reads_a_long_block_in_linear_time(kind, terminal, monkeypatch):
    read, parse = [], _markdown._PARSER.parse
    monkeypatch.setattr(_markdown._PARSER, "parse", lambda text: read.append(text) or parse(text))
    text = LONG[kind](300)
    answer(*re.findall("(?s).{1,10}", text))
    assert len(text) < sum(map(len, read)) < 40 * len(text)
