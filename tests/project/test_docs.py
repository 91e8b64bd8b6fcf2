"""Every Python block in the manual runs, against a model that uses each tool it is given."""

import json
import re
import sys
import types
from pathlib import Path

import pytest
from fake_provider import Call, Reply
from fake_provider.client_side import finish_program, start_program
from support.agents import HAS_ANALYSIS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "llms.txt", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.S | re.M)
RUNNABLE = [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]
ANALYSIS = {  # no schema says what makes a valid query
    "sql": {"query": "SELECT region, sum(usd) FROM orders GROUP BY region"},
    "chart": {"table": "orders", "kind": "bar", "x": "region"},
}


def example_of(schema, request):
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return example_of(schema["anyOf"][0], request)
    if schema.get("type") == "object":
        return {k: example_of(schema["properties"][k], request) for k in schema.get("required", ())}
    if schema.get("type") == "array":
        return [example_of(schema["items"], request)]
    if "handle of a table" in schema.get("description", ""):
        return re.findall(r"table_\w{8}", request.raw.decode())[-1]
    if schema.get("format") == "date":
        return "2027-05-01"
    return {"integer": 1, "number": 1.5, "boolean": True}.get(schema.get("type"), "text")


def obliging(request):
    body, called = request.body, {name for _, name, _ in request.calls}
    for tool in (tool.get("function", tool) for tool in body.get("tools", ())):
        if "parameters" in tool and tool["name"] not in called | {"read_result"}:
            arguments = ANALYSIS.get(tool["name"]) or example_of(tool["parameters"], request)
            return Reply("Let me see.", calls=[Call(tool["name"], arguments)])
    shape = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format")
    return json.dumps(example_of(shape["schema"], request)) if shape else "Here you are."


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_every_block_runs(page, server, monkeypatch, tmp_path):
    server.respond = obliging
    monkeypatch.setenv("OPENAI_BASE_URL", server.params("openai")["api_base"])
    monkeypatch.setenv("OPENAI_API_KEY", "sk-fake-docs")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if "stepframe.analysis" in block and not HAS_ANALYSIS:
            pytest.skip("stepframe.analysis needs Python 3.11")
        exec(compile(block, page.name, "exec"), vars(module))
    results = [text for request in server.requests for _, text in request.results]
    assert [text for text in results if text.startswith("Error")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tutorial_needs_no_key_and_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    expected = "".join(re.findall(r"^```text\n(.*?)^```", page, re.S | re.M))
    blocks = BLOCK.findall(page)
    for written in (blocks[:-1], blocks):  # a reader runs the file again as it grows
        printed = finish_program(start_program("".join(written), cwd=tmp_path))
    assert printed == expected
