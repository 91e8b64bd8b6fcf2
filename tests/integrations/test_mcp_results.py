"""What the model and the history get of an MCP tool's result."""

import base64
import io
import json
import random
import sys

import pytest
from fake_provider import Call, Reply
from mcp_servers.helpers import bare, call, listed
from PIL import Image

from stepframe import File
from stepframe.mcp import MCPServer


@pytest.fixture(scope="module")
def echo():
    with MCPServer(bare()) as source:
        yield source


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


PDF = resource(
    uri="file:///my%20report.pdf", blob="JVBERi0xLjc=", mimeType="application/octet-stream"
)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": []}, ""),
        ({"content": [text("a"), text("b")]}, "a\n\nb"),
        ({"content": [text("Stale!")], "structuredContent": {"n": 1}}, [{"n": 1}, "Stale!"]),
        (
            {"content": [{"type": "resource", "resource": {"uri": "file:///a", "text": "hi"}}]},
            {"uri": "file:///a", "text": "hi"},
        ),
        (
            {"content": [{"type": "resource_link", "uri": "file:///a", "name": "a"}]},
            {"type": "resource_link", "uri": "file:///a", "name": "a"},
        ),
        ({"content": [text("a\nb")], "structuredContent": {"content": "a\nb"}}, "a\nb"),
        ({"content": [text("a")], "structuredContent": {"content": [text("a")]}}, "a"),
        ({"content": [text("[1]")], "structuredContent": {"ids": [1]}}, {"ids": [1]}),
        ({"content": [text("Gone")], "structuredContent": {"a": ["Gone"]}}, {"a": ["Gone"]}),
        ({"content": [text("1")], "structuredContent": {"ok": True}}, [{"ok": True}, "1"]),
        (
            {"content": [resource(text="hi")], "structuredContent": {"body": "hi"}},
            [{"body": "hi"}, {"uri": "file:///a"}],
        ),
        ({"content": [resource(blob="aGk=")]}, {"uri": "file:///a", "text": "hi"}),
        (
            {"content": [resource(blob="a")]},
            {"uri": "file:///a", "note": "This content cannot be shown."},
        ),
        (
            {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]},
            {"type": "image", "mimeType": "image/png", "note": "This content cannot be shown."},
        ),
        (
            {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]},
            File(bytes(3), media_type="audio/wav"),
        ),
        ({"content": [resource(blob="JVBERi0xLjc=")]}, File(b"%PDF-1.7", name="file.pdf")),
        (
            {"content": [PDF], "structuredContent": {"content": [PDF]}},
            File(b"%PDF-1.7", name="my report.pdf"),
        ),
    ],
)
def test_content_blocks(result, expected, echo, via):
    assert call(via, echo, "echo", result=result) == ("ok", expected)


def test_an_embedded_image_is_an_image(echo, via):
    Image.new("RGB", (3, 2)).save(buffer := io.BytesIO(), "jpeg")
    resource = {"uri": "file:///a.jpg", "blob": base64.b64encode(buffer.getvalue()).decode()}
    result = {"content": [{"type": "resource", "resource": resource}]}
    assert call(via, echo, "echo", result=result)[1].size == (3, 2)


def test_failures_become_error_results(echo, via):
    result = {"content": [text("No.\nTry 2.")], "structuredContent": {"code": 7}, "isError": True}
    status, said = call(via, echo, "echo", result=result)
    assert status == "error" and '{"code":7}' in said and "Try 2." in said
    assert call(via, echo, "echo", refuse="No.\nTry 2") == (
        "error",
        "Error: MCPServerError: No.\nTry 2",
    )
    assert call(via, echo, "echo", result={"content": 7})[0] == "error"


@pytest.mark.parametrize(
    "shape",
    [
        lambda block: {"content": [block], "structuredContent": {"content": [block]}},
        lambda block: {"content": [block], "structuredContent": {"page": 1, "shot": block}},
        lambda block: {"content": [block], "structuredContent": {"bytes": block["data"]}},
        lambda block: {"content": [], "structuredContent": {"shots": [{**block, "page": 1}]}},
        lambda block: {"content": [text(json.dumps([block]))], "structuredContent": {"a": [block]}},
    ],
)
def test_an_image_is_sent_once_and_never_as_text(shape, echo, server, make):
    Image.frombytes("RGB", (9, 9), random.Random(0).randbytes(243)).save(gif := io.BytesIO(), "gif")
    data = base64.b64encode(gif.getvalue()).decode()
    result = shape({"type": "image", "data": data, "mimeType": "image/gif"})
    server.script(Reply(calls=[Call("echo", {"result": result})]), "Seen.")
    make("direct", tools=[echo]).run("Look")
    [(_, said)] = server.requests[1].results
    assert len(server.requests[1].images) == 1 and data[:20] not in said


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs version 2.4 of the SDK")
def test_a_result_that_breaks_its_schema_is_not_reported_as_unrun(via):
    [tool] = listed("echo")
    with MCPServer(
        bare([{**tool, "outputSchema": {"type": "object", "required": ["n"]}}])
    ) as source:
        status, said = call(via, source, "echo")
    assert status == "error" and "The tool ran" in said and "'n' is a required" in said


def test_a_png_with_damaged_metadata_is_still_an_image(echo, via):
    Image.new("RGB", (3, 2), "red").save(png := io.BytesIO(), "png", dpi=(72, 72))
    damaged = png.getvalue().replace(b"pHYs\0", b"pHYs\1")
    with pytest.raises(OSError):
        Image.open(io.BytesIO(damaged))
    result = {"content": [resource(blob=base64.b64encode(damaged).decode())]}
    assert call(via, echo, "echo", result=result)[1].getpixel((2, 1)) == (255, 0, 0)
