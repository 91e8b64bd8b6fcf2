"""Start `server.py` as a child process, wait until it answers, and stop it."""

import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import LocalModelError

SERVER = Path(__file__).with_name("server.py")
SMOLLM3_TEMPLATE = Path(__file__).with_name("chat_template.jinja")
# The architecture entry as GGUF stores it: key, type (8 is a string), length, value.
SMOLLM3_ENTRY = b"general.architecture" + struct.pack("<IQ", 8, 7) + b"smollm3"


@contextmanager
def running_server(model: Path) -> Iterator[str]:
    """Serve the GGUF file `model`, and yield the server's address once it is loaded."""
    command = [sys.executable, str(SERVER), str(model)]
    if SMOLLM3_ENTRY in _read_header(model):  # Any other model keeps the template that it carries.
        command.append(str(SMOLLM3_TEMPLATE))
    print(f"Loading {model.name} ...", file=sys.stderr)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,  # The child exits when this closes, even if we are killed.
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,  # A Ctrl-C that the parent survives must not end the server.
        ) as child,
    ):
        try:
            address = next((line for line in child.stdout or () if line.startswith("http://")), "")
            if not address:
                status = child.wait()
                log.seek(0)
                last_lines = log.read().decode(errors="replace").splitlines()[-10:]
                raise LocalModelError(
                    f"The server could not load {model} (exit status {status}). Check that the "
                    "file is whole and fits in memory. Its log ends:\n" + "\n".join(last_lines)
                )
            yield address.strip()
        finally:
            child.kill()  # It has nothing to save, and may be deep in a long reply.


def _read_header(model: Path) -> bytes:
    try:
        with model.open("rb") as file:
            header = file.read(4096)
    except OSError as error:
        raise LocalModelError(f"Could not read the model {model}: {error.strerror}.") from error
    if not header.startswith(b"GGUF"):
        raise LocalModelError(f"{model} is not a GGUF file. Name a model in llama.cpp's format.")
    return header
