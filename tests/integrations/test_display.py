# ruff: noqa: F811
import re
import sys
import time

import pandas as pd
import pytest
from fake_provider import Reply
from matplotlib.figure import Figure
from PIL import Image
from support.screens import Notebook, Page, in_order, screen, terminal  # noqa: F401

from stepframe import Agent, ModelError, ToolCall, tool
from stepframe.display import show
from stepframe.testing import ScriptedModel

MARKUP = "<b>x</b> [red]y[/red] :smile: $z$ **w**"
ESCAPES = "\x1b]0;t\x07\x1b[2J\x9b\b\u202e"
ESCAPES_SHOWN = r"\x1b]0;t\x07\x1b[2J\x9b\x08\u202e"


@pytest.fixture
def watch(via):
    def run(agent, *args, **kwargs):
        if via.name == "sync":
            return show(agent.chat(*args, **kwargs))
        return via.loop.run_until_complete(show(agent.achat(*args, **kwargs)))

    return run


def returning(value, *replies, **setup):
    def fetch():
        return value

    model = ScriptedModel(["The plan.", ToolCall("fetch")], *replies or ["Done."])
    return Agent(model=model, tools=[fetch], **setup)


def test_a_turn_is_shown_in_order_and_its_result_returned(watch, screen):
    table = pd.DataFrame({"city": ["Oslo"], "share": [0.1 + 0.2]})
    answer, prices = 'It is <src id="1">Oslo</src>.', {"input": 100, "output": 100}
    agent = returning(table, answer, citations=True, prices=prices)
    result = watch(agent, "Where?")
    assert (result.text, result.usage) == ("It is Oslo.", agent.usage)
    shown = ("The plan.\n", "fetch()", "city", "Oslo", "0.3 ", "It is Oslo.\n")
    ending = ('[1] "Oslo" from fetch', "2 requests", f"${result.usage['usd']:.4f}")
    in_order(screen(), *shown, *ending)
    in_order(Page(agent._repr_html_()).text, "Where?", *shown, *ending)


def test_text_stays_text_wherever_it_comes_from(watch, screen):
    def echo(text):
        yield MARKUP + ESCAPES
        return [MARKUP, pd.DataFrame({MARKUP: [ESCAPES]}, index=[MARKUP])]

    def fail():
        raise ValueError(MARKUP + ESCAPES)

    calls = [ToolCall("echo", {"text": MARKUP}), ToolCall("fail"), ToolCall(MARKUP)]
    model = ScriptedModel([*ESCAPES, *calls], f'<src id="1">{MARKUP}</src>')
    agent = Agent(MARKUP, model, tools=[echo, fail], citations=True)
    assert watch(agent, ESCAPES).text == MARKUP
    for text in (screen(), Page(agent._repr_html_()).text):
        assert (text.count(MARKUP), text.count(ESCAPES_SHOWN)) == (9, 4)
        assert text.count(MARKUP.replace("**w**", "w\n")) == 1  # the answer, which is Markdown
        assert not set(text) & set("\x1b\x07\x9b\b\u202e")


def test_nested_plots_and_images_are_drawn(watch, terminal):
    figure = Figure(figsize=(1, 1), facecolor="#0000ff")
    agent = returning({"plots": [figure, {"photo": Image.new("RGB", (3, 3), "#ff0000")}]})
    watch(agent, "Draw")
    in_order(terminal(), "[image below]", "48;2;0;0;255m▀", "48;2;255;0;0m▀", "Done.")
    images = Page(agent._repr_html_()).images
    assert [url[:22] for url in images] == ["data:image/png;base64,"] * 2


def test_a_pipe_that_takes_only_ascii_gets_plain_text(watch, monkeypatch, tmp_path):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    value = [pd.Series(["é"]), Image.new("RGB", (2, 2))]
    with open(tmp_path / "out", "w", encoding="ascii") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        watch(returning(value, "Olé"), "Go")
    text = (tmp_path / "out").read_text()
    in_order(text, r"\xe9", "[image]", r"Ol\xe9", "cost unknown")
    assert "\x1b" not in text


@pytest.mark.parametrize(
    "table, expected",
    [
        (pd.DataFrame(0, range(5000), range(40)), "5,000 rows x 40 columns, of which 10 x 10"),
        (pd.DataFrame(), "0 rows x 0 columns"),
        (pd.DataFrame([[1, None]], columns=["twin", "twin"]), "None"),
        (pd.DataFrame({"a": ["x"], "b": ["y"], "n": [1]}).groupby(["a", "b"]).n.sum(), "x / y"),
        ("line\n" * 5000, " ... "),
    ],
    ids=["large", "empty", "twin columns", "grouped", "long text"],
)
def test_awkward_results(screen, table, expected):
    show(returning(table).chat("Go"))
    assert expected in screen()


def test_progress_sub_agents_and_parallel_results_are_named(watch, screen):
    def count(up_to: int):
        yield {"at": 1}
        return f"counted {up_to}"

    helper = returning("inner result", "The inner answer.").as_tool("helper", "Helps.")
    calls = [ToolCall("count", {"up_to": 2}), ToolCall("helper", {"message": "Go"})]
    model = ScriptedModel(calls, "Done.")
    watch(Agent(model=model, tools=[count, helper], parallel_tools=True), "Go")
    text = screen()
    assert 'count: {"at":1}\n' in text and text.count("helper: ") == 1
    in_order(
        text,
        "helper: fetch()",
        'result of count({"up_to":2})',
        "counted 2",
        "result of helper",
        "inner answer",
    )


def test_a_pause_and_a_repair_are_explained(watch, screen):
    @tool(needs_approval=True)
    def pay():
        return "paid"

    agent = Agent(model=ScriptedModel(ToolCall("pay"), "nope", '{"a": 1}'), tools=[pay])
    assert watch(agent, "Pay", json_mode=True).reason == "paused"
    assert "waits for approval" in Page(agent._repr_html_()).text
    agent.approve(agent.pending[0])
    assert watch(agent).output == {"a": 1}
    in_order(
        screen(), "pay()", "paused", "pay(), resumed", "paid", "nope\n", "is invalid", '{"a": 1}'
    )


def test_calls_that_people_settle_are_explained(watch, screen):
    @tool(needs_approval=True)
    def pay():
        raise AssertionError

    @tool(external=True)
    def ask():
        """Ask a person."""

    agent = Agent(
        model=ScriptedModel([ToolCall("pay"), ToolCall("ask")], "Done."), tools=[pay, ask]
    )
    watch(agent, "Go")
    in_order(Page(agent._repr_html_()).text, "waits for approval", "ask()", "has not run yet")
    agent.reject(agent.pending[0], "too much")
    watch(agent)
    in_order(Page(agent._repr_html_()).text, "pay()\nRejected: too much", "give its result")
    agent.respond(agent.pending[0], "South")
    watch(agent)
    rejected, answered = ["result of pay():", "Rejected: too much"], ["result of ask():", "South"]
    in_order(screen(), "agent.pending:", "ask()", *rejected, "paused", *answered, "Done.")


def test_what_a_guard_says_or_refuses_is_shown(watch, screen):
    def before(step):
        if step.question["content"] == "Rude":
            step.stop("I cannot help with **that**.")

    def after(step):
        step.text = step.text.replace("1234", "[hidden]")

    agent = Agent(model=ScriptedModel("PIN 1234"), before_step=before, after_step=after)
    watch(agent, "Rude")
    watch(agent, "Polite")
    in_order(screen(), "help with that.", "hook stopped", "final answer is:", "PIN [hidden]")
    in_order(Page(agent._repr_html_()).text, "Rude\nThis message was refused", "PIN [hidden]")


def test_an_mcp_servers_progress_reads_as_a_count(screen):
    def copy():
        yield {"progress": 2.0, "total": 1500.0, "message": "Copying"}
        yield {"progress": 3.0, "total": None, "message": None}

    show(Agent(model=ScriptedModel(ToolCall("copy"), "Done."), tools=[copy]).chat("Go"))
    assert "copy: Copying (2 of 1,500)\ncopy: 3\n" in screen()


def test_reasoning_and_a_cut_answer(watch, screen, server, make):
    server.script(Reply("Half an", reasoning="Let me think", finish="length"))
    assert watch(make("direct"), "Go").reason == "length"
    in_order(screen(), "Let me think\n", "Half an\n", "cut off")


def test_an_error_propagates_after_the_text_so_far(watch, screen):
    with pytest.raises(ModelError, match="down"):
        watch(Agent(model=ScriptedModel(["So far so", ModelError("down")])), "Go")
    assert screen() == "So far so\n"


def test_an_interrupt_while_rendering_closes_the_stream(via, server, make, monkeypatch):
    class Interrupt(BaseException):
        pass

    def interrupt(*args):
        raise Interrupt

    monkeypatch.setattr("stepframe.display._terminal.Terminal.write", interrupt)
    server.script(Reply("one two three", stall_after=3))
    agent = make("direct")
    deltas = agent.chat("Go") if via.name == "sync" else agent.achat("Go")
    with pytest.raises(Interrupt):
        watching = show(deltas)
        via.loop.run_until_complete(watching)
    deadline = time.monotonic() + 10
    while server.open_streams:
        assert time.monotonic() < deadline
        via.idle()


@pytest.mark.parametrize("word", ["word ", "line\n"])
def test_no_update_grows_with_the_answer(monkeypatch, word):
    notebook, answer = Notebook(monkeypatch), word * 30_000
    show(Agent(model=ScriptedModel(answer)).chat("Go"))
    assert notebook.sent < 21_000 and len(notebook.outputs) < 100
    assert notebook().partition("1 request")[0].split() == answer.split()


def test_misuse_names_the_fix(monkeypatch):
    agent = Agent(model=ScriptedModel("One.", "Two.", "Three."))
    with pytest.raises(TypeError, match=r"agent\.chat.*Result"):
        show(agent.run("Go"))
    show(deltas := agent.chat("Go"))
    with pytest.raises(ValueError, match="new chat"):
        show(deltas)
    monkeypatch.setitem(sys.modules, "rich.console", None)
    with pytest.raises(ImportError, match=re.escape('pip install ".[display]"')):
        show(agent.chat("Go"))
    assert len(agent.messages) == 4 and "Two." in agent._repr_html_()


def test_the_transcript_follows_edits_and_loads_no_url():
    agent = Agent(model=ScriptedModel())
    remote = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}
    last = {"role": "user", "content": [{"type": "text", "text": "Look"}, remote]}
    agent.messages = [{"role": "user", "content": f"<{n}>"} for n in range(204)] + [last]
    agent.messages.loc[203, "content"] = "Edited"
    page = Page(agent._repr_html_())
    in_order(page.text, "5 earlier rows", "<5>", "Edited", "Look", "[image_url]")
    assert not page.images and "<4>" not in page.text
