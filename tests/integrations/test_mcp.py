import asyncio
import io
import os
import re
import socket
import subprocess
import sys
import threading

import pytest
from fake_provider import Call, Reply
from mcp_servers.helpers import (
    ANYTHING,
    AUTH,
    SERVERS,
    agent_for,
    bare,
    call,
    eventually,
    http_server,
    is_running,
    listed,
    names,
    results,
)
from PIL import Image
from support.agents import ROOT

from stepframe import Agent, CancelToolCall, SchemaError, ToolCall
from stepframe.mcp import MCPServer, MCPServerError
from stepframe.testing import ScriptedModel


@pytest.fixture(scope="module")
def url():
    with http_server() as address:
        yield address


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request):
    place = {"command": [sys.executable, SERVERS / "sdk.py"]}
    if request.param == "http":
        place = {"url": request.getfixturevalue("url"), "headers": AUTH}
    with MCPServer(**place, parallel=["meet"], timeout=20) as source:
        yield source


@pytest.fixture(scope="module")
def echo():
    with MCPServer(bare()) as source:
        yield source


# The official SDK's server, over both transports


def test_a_model_calls_a_tool_and_gets_structured_content_once(shop, server, make, via):
    server.script(Reply(calls=[Call("forecast", {"city": "Oslo"}), Call("cities", {})]), "Mild.")
    agent = make("direct", tools=[shop])
    assert via.run(agent, "Weather?").text == "Mild."
    assert results(agent) == [
        ("ok", {"city": "Oslo", "celsius": 18}),
        ("ok", {"result": ["Oslo", "Lima"]}),
    ]
    assert server.requests[0].body["tools"][0]["function"]["description"] == "Tomorrow's weather."
    assert server.requests[1].results[0][1] == '{"city":"Oslo","celsius":18}'


def test_the_error_flag_is_kept(shop, via):
    seen = []
    agent = agent_for(shop, ToolCall("fail"), after_call=lambda t, c, r: seen.append(r.exception))
    via.run(agent, "Go")
    [(status, text)] = results(agent)
    assert status == "error" and "out of stock" in text
    assert isinstance(seen[0], MCPServerError)


def test_an_image_reaches_the_model(shop, server, make, via):
    server.script(Reply(calls=[Call("photo", {"side": 8})]), "Noise.")
    agent = make("direct", tools=[shop])
    via.run(agent, "Look")
    [(_, [caption, image])] = results(agent)
    assert caption == "A photo."
    assert Image.open(io.BytesIO(server.requests[1].images[0])).tobytes() == image.tobytes()


def test_a_result_of_over_a_megabyte(shop):
    agent = agent_for(shop, ToolCall("photo", {"side": 700}))
    agent.run("Go")
    assert results(agent)[0][1][1].size == (700, 700)


def test_parallel_calls_run_together(shop, via):
    agent = agent_for(shop, ToolCall("meet"), ToolCall("meet"))
    via.run(agent, "Go")
    assert results(agent) == [("ok", {"result": "met"})] * 2


def test_a_tool_that_a_call_adds_is_in_the_very_next_request(shop, via):
    name = f"added_{via.name}"
    model = ScriptedModel(ToolCall("add_tool", {"name": name}), ToolCall(name), "Done.")
    agent = Agent(model=model, tools=[shop])
    via.run(agent, "Go")
    assert results(agent)[1] == ("ok", "new")


def test_a_change_that_another_client_made_is_followed(url):
    with MCPServer(url=url, headers=AUTH) as one, MCPServer(url=url, headers=AUTH) as other:
        for name in ("first", "second"):  # the first could be seen by the listing on subscribing
            agent_for(one, ToolCall("add_tool", {"name": name})).run("Go")
            eventually(lambda name=name: name in names(other))


def test_a_timeout_cancels_the_call_on_the_server(url, via):
    with MCPServer(url=url, headers=AUTH) as patient:
        before = call(via, patient, "cancellations")
        with MCPServer(url=url, headers=AUTH, timeout=0.5) as hasty:
            status, text = call(via, hasty, "hang")
            assert status == "interrupted" and "Timed out" in text
            eventually(lambda: call(via, patient, "cancellations") != before)


def test_an_http_server_that_dies_gives_error_results():
    with http_server() as address, MCPServer(url=address, headers=AUTH) as source:
        during, after = (agent_for(source, ToolCall(tool)) for tool in ("die", "cities"))
        during.run("Go")
        asyncio.run(after.arun("Go"))
        for [(status, text)] in map(results, (during, after)):
            assert status == "error" and "may have run" in text


def test_progress_arrives_before_the_result_and_never_holds_it(shop, via):
    def hide(tool, call, result):
        result.output = "hidden"

    deltas = via.chat(agent_for(shop, ToolCall("count", {"to": 2}), after_call=hide), "Go")
    told = [d.get("progress") or d["response"] for d in deltas[1:] if d["type"].startswith("tool")]
    assert told == [
        {"progress": 1, "total": 2, "message": "At 1"},
        {"progress": 2, "total": 2, "message": "At 2"},
        "hidden",
    ]


def test_a_consumer_that_leaves_during_progress_cancels_the_call(shop, via):
    before = call(via, shop, "cancellations")
    deltas = agent_for(shop, ToolCall("hang")).chat("Go")
    assert next(d for d in deltas if d["type"] == "tool_progress")["progress"]["total"] is None
    deltas.close()
    eventually(lambda: call(via, shop, "cancellations") != before)


def test_a_question_in_the_newest_protocol_is_answered(url, via):
    with MCPServer(url=url, headers=AUTH, on_elicit=lambda *_: {"city": "Lima"}) as source:
        assert call(via, source, "book") == ("ok", {"result": "Lima, 18"})


# Validation, hooks and approvals


def test_arguments_are_checked_by_the_schemas_own_draft(via):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"pair": {"items": [{"type": "integer"}]}, "self": {"type": "string"}},
    }
    with MCPServer(bare(listed(t=schema, empty={"type": "object"}))) as source:
        assert call(via, source, "t") == ("ok", {"name": "t", "arguments": {}})
        assert call(via, source, "t", pair=[1], self="x")[0] == "ok"
        assert call(via, source, "empty")[0] == "ok"
        assert "pair.0: 'x' is not of type 'integer'" in call(via, source, "t", pair=["x"])[1]
        assert "'other' was unexpected" in call(via, source, "t", other=1)[1]


def test_hooks_edit_and_cancel(echo, via):
    def check(tool, call):
        assert tool.implementation.definition.name == "echo"
        if call.arguments.get("die"):
            raise CancelToolCall("no")
        call.arguments["user"] = "ann"

    agent = agent_for(echo, ToolCall("echo", {"die": True}), ToolCall("echo"), before_call=check)
    via.run(agent, "Go")
    assert results(agent) == [
        ("cancelled", "Cancelled: no"),
        ("ok", {"name": "echo", "arguments": {"user": "ann"}}),
    ]


@pytest.mark.parametrize("choice", [["pay.out"], lambda name: "." in name])
def test_approval_goes_by_the_servers_names(choice, via):
    with MCPServer(bare(listed("look", "pay.out")), prefix="b_", needs_approval=choice) as source:
        agent = agent_for(source, ToolCall("b_look"), ToolCall("b_pay_out"))
        assert via.run(agent, "Go").reason == "paused"
        assert [status for status, _ in results(agent)] == ["ok", "needs_approval"]
        agent.approve(agent.pending[0])
        via.run(agent)
        assert results(agent)[1] == ("ok", {"name": "pay.out", "arguments": {}})


def test_an_approval_outlasts_reopening_the_server(via):
    source = MCPServer(bare(), needs_approval=True)
    with source:
        via.run(agent := agent_for(source, ToolCall("echo")), "Go")
    agent.approve(agent.pending[0])
    with source:
        via.run(agent)
    assert results(agent)[0][0] == "ok"


def test_a_misspelt_approval_is_an_error(tmp_path):
    with pytest.raises(ValueError, match=r"needs_approval names \['ecko'\].*\['echo'\]"):
        MCPServer(bare(pid_file=tmp_path / "pid"), needs_approval=["ecko"]).open()
    assert not is_running(tmp_path / "pid")


def test_only_hides_the_other_tools(via):
    with MCPServer(bare(listed("read", "write")), only=["read"]) as source:
        assert names(source) == ["read"]
        assert call(via, source, "write")[0] == "error"


# Lists, names and schemas


@pytest.mark.parametrize("route", ["direct", "gemini"])
def test_every_page_is_read_and_every_name_is_accepted(route, server, make, via):
    theirs = ["a.b", "a_b", "a/b", "3d", "-x", "météo", "x" * 100, "x" * 101, "files.read"]
    with MCPServer(bare(listed(*theirs))) as source:
        ours = names(source)
        assert (ours[1], ours[-1]) == ("a_b", "files_read")
        server.script(Reply(calls=[Call(name, {}) for name in ours]), "Done.")
        via.run(agent := make(route, tools=[source]), "Go")
    assert [response["name"] for _, response in results(agent)] == theirs


def test_a_prefix_settles_a_clash(echo, via):
    with MCPServer(bare()) as twin, MCPServer(bare(), prefix="two_") as other:
        with pytest.raises(SchemaError, match="Two tools are named 'echo'"):
            via.run(Agent(model=ScriptedModel("Hi"), tools=[echo, twin]), "Go")
        agent = Agent(model=ScriptedModel(ToolCall("two_echo"), "Hi"), tools=[echo, other])
        via.run(agent, "Go")
        assert results(agent)[0][0] == "ok"


def test_a_faulty_schema_costs_only_its_own_tool(via, caplog):
    fields = {
        "typo": {"type": "strng"},
        "remote": {"$ref": "http://127.0.0.1:1/schema"},
        "dangling": {"$ref": "#/$defs/gone"},
        "pattern": {"pattern": "("},
    }
    faulty = {name: {"type": "object", "properties": {"x": x}} for name, x in fields.items()}
    faulty |= {"array": {"type": "array"}, "none": None, "flag": {**ANYTHING, "required": True}}
    with MCPServer(bare(listed("echo", **faulty))) as source:
        assert names(source) == ["echo"]
        assert source.skipped.keys() == faulty.keys()
        assert call(via, source, "echo")[0] == "ok"
    assert "'typo' is left out" in caplog.text


def test_a_tool_that_runs_only_as_a_task_is_skipped():
    tools = listed("required", "optional")
    tools = [{**item, "execution": {"taskSupport": item["name"]}} for item in tools]
    with MCPServer(bare(tools)) as source:
        assert names(source) == ["optional"]
        assert "does not support tasks" in source.skipped["required"]


def test_a_server_with_no_tools_opens():
    with MCPServer(bare(toolless=True)) as source:
        assert names(source) == []


@pytest.mark.parametrize("wanted", [True, False])
def test_instructions_are_given_only_on_request(wanted, server, make, via):
    server.script("Hello.")
    with MCPServer(bare(instructions="Echo twice."), instructions=wanted, prefix="b_") as source:
        via.run(make("direct", system_message="Be brief.", tools=[source]), "Go")
    system = server.requests[0].body["messages"][0]["content"]
    assert system.startswith("Be brief.")
    assert system.endswith("b_ before their names.\n\nEcho twice.") == wanted


def test_a_union_at_the_root_is_not_sent_but_still_holds(server, make, via):
    by_id = {"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["id"]}
    by_all = {"properties": {"by": {"const": "all"}}, "required": ["by"]}
    schema = {"type": "object", "oneOf": [{"$ref": "#/$defs/id"}, by_all], "$defs": {"id": by_id}}
    given = [{"by": "id", "id": 1}, {"by": "all"}, {"by": "id"}]
    server.script(Reply(calls=[Call("find", arguments) for arguments in given]), "Done.")
    with MCPServer(bare(listed(find=schema))) as source:
        via.run(agent := make("direct", tools=[source]), "Go")
    assert [status for status, _ in results(agent)] == ["ok", "ok", "error"]


def test_an_older_servers_notice_of_a_change_is_followed(via):
    with MCPServer(bare(fixed=True)) as source:
        call(via, source, "echo", tools=listed("a", "b", "c"), notify=True)
        eventually(lambda: names(source) == ["a", "b", "c"])


def test_a_result_survives_a_list_that_breaks(via):
    with MCPServer(bare()) as source:
        assert call(via, source, "echo", tools=[7])[0] == "ok"
        assert names(source) == ["echo"]


# Starting and ending


def test_a_server_gets_only_the_variables_that_it_is_given(monkeypatch, tmp_path, via):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    with MCPServer(bare(), env={"SHOP_KEY": "key-0123456789"}, cwd=tmp_path) as source:
        assert call(via, source, "echo", variable="OPENAI_API_KEY")[1]["value"] is None
        expected = {"value": "key-0123456789", "cwd": str(tmp_path.resolve())}
        assert call(via, source, "echo", variable="SHOP_KEY")[1] == expected
        assert call(via, source, "echo", refuse="Bad key-0123456789")[1].endswith("Bad [hidden]")


def test_a_stdio_server_that_dies_gives_error_results(via):
    with MCPServer(bare()) as source:
        for arguments in ({"die": True}, {}):
            status, said = call(via, source, "echo", **arguments)
            assert status == "error" and "may have run" in said


def test_closing_in_any_order_from_any_thread_leaves_no_process(tmp_path, via):
    files = [tmp_path / name for name in "abc"]
    first, second, third = (MCPServer(bare(pid_file=file)).open() for file in files)
    first.close()
    assert [is_running(file) for file in files] == [False, True, True]
    asyncio.run(third.__aexit__())
    assert call(via, second, "echo")[0] == "ok"
    (closer := threading.Thread(target=second.close)).start()
    closer.join()
    second.close()
    assert not any(map(is_running, files))


def test_closing_ends_a_server_that_a_launcher_started(tmp_path):
    launcher = ["sh", "-c", 'trap : TERM; "$@"; exit', "sh"]  # it waits, as `npx` and `uvx` do
    with MCPServer([*launcher, *bare(pid_file=tmp_path / "pid", stubborn=True)]) as source:
        assert names(source) == ["echo"]
    assert not is_running(tmp_path / "pid")


def test_a_banner_on_stdout_does_no_harm(via):
    with MCPServer(bare(banner="Starting up...")) as source:
        assert call(via, source, "echo")[0] == "ok"


def test_closing_during_a_call_gives_an_error_result(via):
    with MCPServer(bare()) as source:
        agent = agent_for(source, ToolCall("echo", {"hang": True}))
        closer = threading.Timer(0.2, source.close)
        for delta in via.iterate(agent, "Go"):
            if delta["type"] == "tool_call":
                closer.start()
            elif delta["type"] == "tool_response":
                break
        closer.join()
    assert delta["status"] == "error"


def test_async_with_and_opening_again(tmp_path):
    source = MCPServer(bare(pid_file=tmp_path / "pid"))

    async def main():
        async with source:
            agents = [agent_for(source, ToolCall("echo", {"n": n})) for n in range(5)]
            await asyncio.gather(*(agent.arun("Go") for agent in agents))
            with pytest.raises(ValueError, match="already open"):
                source.open()
        return [results(agent)[0][1]["arguments"]["n"] for agent in agents]

    for _ in range(2):
        assert asyncio.run(main()) == [0, 1, 2, 3, 4]
        assert not is_running(tmp_path / "pid")


def test_a_cancelled_start_leaves_no_process(tmp_path):
    file = tmp_path / "pid"

    async def main():
        task = asyncio.create_task(MCPServer(bare(pid_file=file, mute=True)).__aenter__())
        await asyncio.to_thread(eventually, lambda: file.exists() and file.read_text())
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and not is_running(file)

    asyncio.run(main())


def test_a_stubborn_server_ends_with_a_program_that_never_closed_it(tmp_path):
    command = list(map(str, bare(pid_file=tmp_path / "pid", stubborn=True)))
    program = f"from stepframe.mcp import MCPServer; MCPServer({command!r}).open()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, b"")
    assert not is_running(tmp_path / "pid")


def test_a_server_that_is_not_open_is_an_error(via):
    with pytest.raises(ValueError, match="not open"):
        via.run(agent_for(MCPServer(bare())), "Go")


@pytest.mark.parametrize(
    ("command", "seconds", "problem"),
    [
        (
            ["no-such-program", "--key=hunter2"],
            20,
            "no-such-program could not be opened: .*No such file",
        ),
        ([sys.executable, "-c", "pass"], 20, "Connection closed.*stderr"),
        (bare(mute=True), 0.2, "raise connect_timeout"),
        (bare(circular=True), 20, "circle"),
    ],
)
def test_a_failed_start_names_the_cause(command, seconds, problem):
    with pytest.raises(MCPServerError, match=problem) as caught:
        MCPServer(command, connect_timeout=seconds).open()
    assert "hunter2" not in str(caught.value)


def test_a_failed_connection_shows_no_secret(url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"http://ann:hunter2-pass@127.0.0.1:{deaf.getsockname()[1]}/?key=hunter2-key"
        for address, token, problem in [
            (nowhere, "hunter2-token", "connection attempts failed"),
            (url, "hunter2-token", "401"),
            (url, "hunter2-token\n", "header"),
        ]:
            with pytest.raises(MCPServerError, match=problem) as caught:
                MCPServer(url=address, headers={"Authorization": f"Bearer {token}"}).open()
            assert "hunter2" not in str(caught.value)
            assert caught.value.__cause__ is caught.value.__context__ is None


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "either command"),
        ({"command": "python server.py"}, "either command"),
        ({"command": ["x"], "url": "http://127.0.0.1"}, "either command"),
        ({"command": ["x"], "headers": AUTH}, "headers and auth only with url"),
        ({"command": ["x"], "auth": ("ann", "secret")}, "auth only with url"),
        ({"url": "http://127.0.0.1", "auth": "a-token"}, "BearerAuth"),
        ({"command": ["x"], "on_elicit": {}}, "must be a function"),
        ({"command": ["x"], "instructions": "Be brief."}, "system_message"),
        ({"url": "127.0.0.1/mcp"}, "http://"),
        ({"command": ["x"], "env": {"KEY": None}}, "must be text"),
        ({"command": ["x"], "needs_approval": "pay"}, "list of tool names"),
        ({"command": ["x"], "timeout": 0}, "above 0"),
    ],
)
def test_bad_arguments(arguments, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        MCPServer(**arguments)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    for name in [name for name in sys.modules if name.startswith("stepframe.mcp")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r'pip install "\.\[mcp\]"'):
        import stepframe.mcp  # noqa: F401


def test_the_manuals_agent_is_served_as_a_tool(server):
    manual = (ROOT / "docs" / "mcp.md").read_text(encoding="utf-8")
    program = re.search(r"## Serving an agent.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    env = {"OPENAI_BASE_URL": server.params("openai")["api_base"], "OPENAI_API_KEY": "sk-fake"}
    server.script(Reply(calls=[Call("order_status", {"order": 7})]), "It has shipped.", "Hello.")
    with MCPServer([sys.executable, "-c", program], env={**os.environ, **env}) as support:
        agent = agent_for(
            support, *(ToolCall("ask_support", {"question": q}) for q in ("7?", "Hi"))
        )
        agent.run("Go")
    assert results(agent) == [("ok", {"result": "It has shipped."}), ("ok", {"result": "Hello."})]
    assert server.requests[1].results[0][1] == "shipped"
    assert server.requests[2].results == []  # a new conversation
