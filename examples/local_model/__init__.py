"""A real tool-calling model on this computer, with no API key.

    with serve() as api_base:
        agent = Agent(api_base=api_base, **SETTINGS)

Serving needs the `local` extra; importing this does not.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stepframe.experiments import Recording

from .errors import LocalModelError
from .process import running_server

__all__ = ["SETTINGS", "LocalModelError", "recorded", "serve"]

SETTINGS = {
    "model": "openai/local",
    "api_key": "unused",
    "temperature": 0,
    "max_tokens": 250,
    "timeout": 600,  # A CPU can take minutes over a prompt before the first token comes.
    "prices": {"input": 0, "output": 0},
}


@contextmanager
def serve(gguf: str | os.PathLike[str] | None = None) -> Iterator[str]:
    """Serve a model on a free loopback port and yield its OpenAI-style `/v1` base URL.

    `gguf` names your own model file. Without it the model is SmolLM3-3B, which the first use
    downloads and converts. Progress goes to stderr, and a failure is a `LocalModelError`.
    """
    if gguf is None:
        # Before the download, so that nobody waits for gigabytes and only then learns of these.
        _require("xllamacpp", "huggingface_hub", "filelock", "gguf", "numpy", "tqdm")
        from .cache import default_model

        model = default_model()
    else:
        _require("xllamacpp")
        model = Path(gguf).expanduser()
    with running_server(model) as address:
        yield f"{address}/v1"


@contextmanager
def recorded(path: Path, renew: bool, api_base: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield an agent's settings, which replay `path` or, with `renew`, record it afresh.

    `api_base` is a server that is already running. Only a block that succeeds replaces the file.
    """
    if not renew:
        yield SETTINGS | {"model": Recording(path)}
        return
    path.parent.mkdir(exist_ok=True)
    server = nullcontext(api_base) if api_base else serve()
    with server as url, TemporaryDirectory(dir=path.parent) as folder:
        fresh = Path(folder, path.name)
        yield SETTINGS | {"model": Recording(fresh, SETTINGS["model"]), "api_base": url}
        fresh.replace(path)


def _require(*modules: str) -> None:
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise LocalModelError(
            f"The local model needs {', '.join(missing)}. "
            'In the Stepframe checkout, run: pip install ".[local]"'
        )
