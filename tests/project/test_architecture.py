import ast
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from support.agents import HAS_ANALYSIS, ROOT

import stepframe
from stepframe._settings import ModelParameters, SetupArguments, TurnArguments

PACKAGE = Path(stepframe.__file__).parent
MODULES = (
    "ag_ui",
    "schema",
    "testing",
    "context",
    "sessions",
    "mcp",
    "tracing",
    "display",
    "experiments",
    *["analysis"] * HAS_ANALYSIS,
    "provider_tools",
)
LOGIC = {"_types", "schema", "_schemas", "_content", "_citations", "_history", "_tools", "_loop"}
TRANSPORT = ("litellm", "http", "openai_compatible")  # the parts of _models that do I/O
IO = {"asyncio", "socket", "sqlite3", "psycopg", "litellm", "urllib3", "aiohttp", "subprocess"}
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
    "narwhals",
    "duckdb",
    "pyarrow",
}


def imports(path):
    """All that the file imports when it runs, inside functions too."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not (node.level and PACKAGE in path.parents), f"{path} has a relative import"
            named = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in SOURCES else node.module or name for name in named)


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def is_logic(module):
    _, folder, inner, *_ = [*module.split("."), "", ""]
    return folder in LOGIC or (folder == "_models" and inner not in TRANSPORT)


SOURCES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def public_names():
    for module in (stepframe, *(importlib.import_module(f"stepframe.{m}") for m in MODULES)):
        yield from ((name, getattr(module, name)) for name in module.__all__)


def test_the_loop_and_its_logic_do_no_io():
    for module in filter(is_logic, SOURCES):
        for name in imports(SOURCES[module]):
            assert name.partition(".")[0] not in IO, f"{module} imports {name}"
            assert name not in SOURCES or is_logic(name), f"{module} imports {name}"


def test_only_one_package_knows_litellm():
    users = {
        m for m, path in SOURCES.items() for name in imports(path) if name.startswith("litellm")
    }
    assert users and all(module.startswith("stepframe._models.litellm.") for module in users)


def test_no_modules_import_each_other():
    graph = {module: set(imports(path)) & SOURCES.keys() for module, path in SOURCES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_test_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        names = [name.rpartition(".")[2] for name in imports(path)]
        assert not [name for name in names if name.startswith(("test_", "conftest"))], path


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


def is_defined(value):
    return typing.get_origin(value) is None  # an alias of a type has no docstring of its own


def test_every_public_name_has_a_docstring():
    assert [name for name, value in members() if is_defined(value) and not value.__doc__] == []


@pytest.mark.parametrize("kind", ["names", "arguments"])
def test_the_manual_covers_the_public_api(kind):
    manual = (Path(__file__).parents[2] / "llms.txt").read_text(encoding="utf-8")
    words = set(re.findall(r"\w+", manual))
    names = [name for name, _ in public_names()] + list(vars(stepframe.Agent))
    if kind == "arguments":
        functions = (stepframe.Agent.setup, stepframe.Agent.chat, stepframe.run_batch)
        names = [name for function in functions for name in inspect.signature(function).parameters]
        names += SetupArguments.__annotations__.keys() - ModelParameters.__annotations__.keys()
        names += TurnArguments.__annotations__
    assert [name for name in names if not name.startswith("_") and name not in words] == []
    assert len(manual.split()) <= 6000
