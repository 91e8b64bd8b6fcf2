"""A real tool-calling model on this computer, with no API key.

    with serve() as api_base:
        agent = Agent(api_base=api_base, **SETTINGS)

Serving needs the `local` extra; importing this does not.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from .errors import LocalModelError
from .process import running_server

__all__ = ["SETTINGS", "LocalModelError", "serve"]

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


def _require(*modules: str) -> None:
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise LocalModelError(
            f"The local model needs {', '.join(missing)}. "
            'In the Stepframe checkout, run: pip install ".[local]"'
        )
