"""One virtual environment for each set of packages, so that no peer slows another's import."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from catalog import CHECKOUT, EDITABLE

ROOT = Path(os.environ.get("BENCH_VENVS") or Path(tempfile.gettempdir(), "stepframe-bench"))
PYTHON = "3.11"


def interpreter(packages: tuple[str, ...]) -> Path:
    """Create the venv if it is missing or out of date, and return its Python."""
    venv = ROOT.resolve() / hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    python, stamp = venv / "bin" / "python", venv / ".installed"
    wanted = PYTHON
    if packages == EDITABLE:  # an editable install follows the code, but not its dependencies
        wanted += (CHECKOUT / "pyproject.toml").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print("installing", *packages, file=sys.stderr)
        create = ["uv", "venv", "-q", "--no-project", "--clear", "--python", PYTHON, venv]
        subprocess.run(create, check=True)
        install = ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", python]
        subprocess.run([*install, *packages], check=True)
        stamp.write_text(wanted)
    return python


def versions(packages: tuple[str, ...]) -> list[str]:
    """The installed version of each named package."""
    names = ("stepframe", "litellm") if packages == EDITABLE else packages
    names = {name.split("[")[0].split(">")[0].split("=")[0] for name in names}
    command = ["uv", "pip", "list", "-q", "--format", "freeze", "--python", interpreter(packages)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    return [line.replace("==", " ") for line in lines if line.split("==")[0] in names]
