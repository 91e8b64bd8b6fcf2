"""Turns and `show` in a real notebook kernel."""

import time

import pytest
from fake_provider import Call, Reply
from support.kernels import PATIENCE, SHOW, running_kernel  # noqa: F401


@pytest.fixture
def kernel(running_kernel, server):  # noqa: F811
    params = server.params("openai")
    model = f"OpenAICompatible('gpt-4o-mini', {params['api_base']!r}, {params['api_key']!r})"
    tools = "[plain, awaited, slow_plain, slow_awaited]"
    running_kernel.run(f"agent = Agent(model={model}, tools={tools})")
    return running_kernel


@pytest.mark.parametrize(
    "cell",
    [
        "[delta for delta in agent.chat('Go')][-1]['text']",
        "agent.run('Go').text",
        "[delta async for delta in agent.achat('Go')][-1]['text']",
        "(await agent.arun('Go')).text",
    ],
    ids=["chat", "run", "achat", "arun"],
)
def test_plain_and_async_tools_run_in_a_cell(kernel, server, cell):
    server.script(Reply(calls=[Call("plain", {}), Call("awaited", {})]), "All done.")
    assert kernel.value(cell) == "All done."
    (_, table), (_, text) = server.requests[1].results
    assert "Oslo" in table and "from a coroutine" in text


@pytest.mark.parametrize("way", SHOW)
def test_show_and_the_transcript(kernel, server, way):
    server.script(Reply("I will look.", [Call("plain", {})]), "It is <b>Oslo</b>.")
    live = kernel.run("result = " + SHOW[way].format("'Where?'"))
    assert kernel.value("result.text") == "It is <b>Oslo</b>."
    [transcript] = kernel.run("agent")
    for html in ("".join(output["text/html"] for output in live), transcript["text/html"]):
        parts = ["I will look.", "plain()", "<td>Oslo</td>", '<img src="data:image/png']
        parts += ["It is &lt;b&gt;Oslo&lt;/b&gt;.", "2 requests"]
        assert [html.count(part) for part in parts] == [1] * len(parts)
        assert sorted(parts, key=html.index) == parts
    assert "Where?" in transcript["text/html"]


@pytest.mark.parametrize("way", SHOW)
def test_an_interrupt_during_a_stream(kernel, server, way):
    server.script(Reply(chunks=["one", " two", " three"] + [" more"] * 5, stall_after=4), "Whole.")
    kernel.run(SHOW[way].format("'Go'"), interrupt_at="one two three")
    deadline = time.monotonic() + PATIENCE
    while server.open_streams:
        assert time.monotonic() < deadline, "the connection is still open"
        time.sleep(0.01)
    assert kernel.value("list(agent.messages.status)") == ["ok", "partial"]
    assert kernel.value(f"({SHOW[way].format('')}).text") == "Whole."


@pytest.mark.parametrize("way", SHOW)
@pytest.mark.parametrize("name", ["slow_plain", "slow_awaited"])
def test_an_interrupt_during_a_tool(kernel, server, way, name):
    server.script(Reply(calls=[Call(name, {})]), "Noted.")
    kernel.run(SHOW[way].format("'Go'"), interrupt_at="working")
    assert kernel.value("list(agent.messages.status)") == ["ok", "interrupted"]
    assert kernel.value(f"({SHOW[way].format('')}).text") == "Noted."
    [(_, told)] = server.requests[1].results
    assert "may have run" in told
