"""The reference servers and the conformance suite. `.ci/mcp` installs them and runs this file."""

import io
import os
import random
import re
import shlex
import subprocess
import sys
import wave
from pathlib import Path

import pytest
from fake_provider import Call, Reply
from mcp_servers.helpers import SERVERS, agent_for, call, names, results
from PIL import Image

from stepframe import File, ToolCall
from stepframe.mcp import MCPServer


def program(package):
    folder = Path(os.environ["MCP_PACKAGES"], "@modelcontextprotocol", package)
    return [os.environ["NODE"], folder / "dist" / "index.js"]


@pytest.fixture
def files(tmp_path):
    with MCPServer([*program("server-filesystem"), tmp_path]) as source:
        yield source


@pytest.fixture(scope="module")
def everything():
    options = {"instructions": True, "on_elicit": lambda message, schema: {"name": "Ann"}}
    # That tool fetches a URL.
    offered = {"only": lambda name: name != "gzip-file-as-resource"}
    with MCPServer([*program("server-everything"), "stdio"], **options, **offered) as source:
        yield source


@pytest.fixture
def sent(server, make):
    """The request that follows one call."""

    def run(source, name, **arguments):
        server.script(Reply(calls=[Call(name, arguments)]), "Done.")
        make("direct", tools=[source]).run("Go")
        return server.requests[-1]

    return run


def test_a_text_file_is_sent_once_and_whole(files, sent, tmp_path):
    text = "".join(f'Line {n} says "hello".\n' for n in range(1400))
    (path := tmp_path / "notes.txt").write_text(text)
    assert len(text) > 30_000
    assert sent(files, "read_text_file", path=str(path)).results[0][1] == text


def test_an_image_is_sent_once_and_never_as_text(files, sent, tmp_path):
    image = Image.frombytes("RGB", (200, 200), random.Random(0).randbytes(120_000))
    image.save(path := tmp_path / "noise.png")
    request = sent(files, "read_media_file", path=str(path))
    [received] = request.images
    assert Image.open(io.BytesIO(received)).tobytes() == image.tobytes()
    assert len(request.results[0][1]) < 200


def test_audio_and_a_pdf_are_files(files, tmp_path, via):
    Image.new("RGB", (9, 9)).save(tmp_path / "page.pdf")
    with wave.open(str(tmp_path / "quiet.wav"), "wb") as clip:
        clip.setparams((1, 2, 8000, 0, "NONE", ""))
        clip.writeframes(bytes(8000))
    for name, media_type in [("page.pdf", "application/pdf"), ("quiet.wav", "audio/wav")]:
        _, file = call(via, files, "read_media_file", path=str(tmp_path / name))
        assert isinstance(file, File)
        assert (file.data, file.media_type) == ((tmp_path / name).read_bytes(), media_type)


def test_writing_listing_and_a_failure(files, tmp_path, via):
    assert files.skipped == {}
    assert call(via, files, "write_file", path=str(tmp_path / "a.txt"), content="Hi")[0] == "ok"
    assert call(via, files, "list_directory", path=str(tmp_path)) == ("ok", "[FILE] a.txt")
    assert call(via, files, "read_text_file", path=str(tmp_path / "absent"))[0] == "error"


def test_each_memory_is_sent_once(sent, tmp_path):
    ann = {"name": "Ann", "entityType": "person", "observations": ["likes tea"]}
    env = {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    with MCPServer(program("server-memory"), env=env) as memory:
        assert memory.skipped == {}
        for name, arguments in [("create_entities", {"entities": [ann]}), ("read_graph", {})]:
            assert sent(memory, name, **arguments).results[0][1].count("likes tea") == 1
        deleted = sent(memory, "delete_entities", entityNames=["Ann"])
        assert deleted.results[0][1].count("deleted successfully") == 1


def test_instructions_and_a_tool_that_needs_tasks(everything, sent):
    request = sent(everything, "get-tiny-image")
    assert "Everything Server" in request.body["messages"][0]["content"]
    assert len(request.images) == 1
    assert list(everything.skipped) == ["simulate-research-query"]
    assert "trigger-sampling-request" not in names(everything)


def test_progress(everything, via):
    slow = ToolCall("trigger-long-running-operation", {"duration": 0.3, "steps": 3})
    deltas = via.chat(agent := agent_for(everything, slow), "Go")
    assert [d["progress"]["progress"] for d in deltas if d["type"] == "tool_progress"] == [1, 2, 3]
    assert results(agent)[0][0] == "ok"


def test_a_question_is_answered(everything, via):
    status, said = call(via, everything, "trigger-elicitation-request")
    assert status == "ok" and "Name: Ann" in said


def test_resources_and_structured_content(everything, via):
    _, weather = call(via, everything, "get-structured-content", location="Chicago")
    assert weather.keys() == {"temperature", "conditions", "humidity"}
    _, parts = call(via, everything, "get-resource-reference", resourceType="Blob")
    assert "This is a base64 blob" in parts[1]["text"]
    _, parts = call(via, everything, "get-resource-links", count=2)
    assert [part["type"] for part in parts[1:]] == ["resource_link"] * 2


def test_we_pass_every_scenario_that_the_sdks_client_passes(tmp_path, capsys):
    def suite(*arguments):
        command = [*program("conformance"), *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    def run(client, scenario):
        command = shlex.join([sys.executable, str(SERVERS / "conformance_client.py"), client])
        return suite("client", "--command", command, "--scenario", scenario)

    scenarios = re.findall(r"^  - (\S+)", suite("list", "--client").stdout, re.MULTILINE)
    runs = {who: {name: run(who, name) for name in scenarios} for who in ("stepframe", "sdk")}
    failed = {who: [name for name in scenarios if runs[who][name].returncode] for who in runs}
    with capsys.disabled():
        for who, missed in failed.items():
            print(f"\n{who} passes {len(scenarios) - len(missed)} of {len(scenarios)}.", end=" ")
            print(f"It fails: {', '.join(missed) or 'none'}.")
    assert len(failed["sdk"]) < len(scenarios) / 2, "The suite itself is not working."
    only_ours = {name: runs["stepframe"][name].stderr for name in failed["stepframe"]}
    assert {name: why for name, why in only_ours.items() if name not in failed["sdk"]} == {}
