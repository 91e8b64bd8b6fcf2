import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import stepframe

PACKAGE = Path(stepframe.__file__).parent
MODULES = ("schema", "testing", "context", "sessions", "mcp", "tracing", "display")
LAYERS = [
    {"_values", "schema"},
    {"_logic"},
    {"_loop"},
    {"_edges"},
    {"_agent", "_arguments", "_turns"},
]
IO = {"asyncio", "threading", "socket", "sqlite3", "litellm", "urllib3", "aiohttp"}
HEAVY = {
    "pandas",
    "numpy",
    "litellm",
    "PIL",
    "jsonschema",
    "pydantic",
    "asyncio",
    "aiohttp",
    "tqdm",
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield node.module


def layer_of(name):
    return next((at for at, names in enumerate(LAYERS) if name in names), len(LAYERS))


def public_names():
    for module in (stepframe, *(importlib.import_module(f"stepframe.{m}") for m in MODULES)):
        yield from ((name, getattr(module, name)) for name in module.__all__)


def test_imports_point_only_upward():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        layer = layer_of(parts[0])
        for name in imports(path):
            top, _, rest = name.partition(".")
            if top == "stepframe":
                assert layer_of(rest.partition(".")[0]) <= layer, f"{path} imports {name}"
            assert layer > 2 or top not in IO, f"{path} imports {name}"
            assert top != "litellm" or "via_litellm" in parts, f"{path} imports {name}"


def test_importing_loads_nothing_heavy():
    code = "import sys, stepframe, stepframe.schema, stepframe.testing; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "stepframe" in loaded.stdout.split()
    assert not HEAVY & set(loaded.stdout.split())


def members():
    for name, value in public_names():
        yield name, value
        if inspect.isclass(value) and name not in ("ToolSpec", "Num"):
            for member, inner in vars(value).items():
                if not member.startswith("_") and (callable(inner) or isinstance(inner, property)):
                    yield member, inner


def test_every_public_name_has_a_docstring():
    assert [name for name, value in members() if name != "Delta" and not value.__doc__] == []


@pytest.mark.parametrize("kind", ["names", "arguments"])
def test_the_manual_covers_the_public_api(kind):
    manual = (Path(__file__).parents[2] / "llms.txt").read_text(encoding="utf-8")
    words = set(re.findall(r"\w+", manual))
    names = [name for name, _ in public_names()] + list(vars(stepframe.Agent))
    if kind == "arguments":
        functions = (stepframe.Agent.setup, stepframe.Agent.chat, stepframe.run_batch)
        names = [name for function in functions for name in inspect.signature(function).parameters]
    assert [name for name in names if not name.startswith("_") and name not in words] == []
    assert len(manual.split()) <= 6000
