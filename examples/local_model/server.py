"""The child process: `server.py MODEL [TEMPLATE]` prints its address, serves until stdin closes."""

import os
import sys
from pathlib import Path

import xllamacpp

CONTEXT_TOKENS = 8192


def thread_count() -> int:
    """Half the CPUs: the threads spin-wait on each other, so one that shares a CPU stalls all."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, cpus // 2)


def main(model: str, template: str | None = None) -> None:
    params = xllamacpp.CommonParams()
    params.model.path = model
    params.model_alias = {Path(model).stem}  # Or every reply would carry the file's full path.
    params.hostnames = ["127.0.0.1"]
    params.port = 0  # The system picks a free one.
    params.offline = True
    params.ui = False
    params.cors_origins = "localhost"  # The default lets any web page use the server.
    params.n_ctx = CONTEXT_TOKENS
    params.n_parallel = 1  # One slot, so each request finds the conversation so far in its cache.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = thread_count()
    params.enable_reasoning = 0  # Thinking takes minutes a step on a CPU.
    # The weights are repacked on loading, so mapping the file as well would hold them twice.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    if template:
        params.chat_template = Path(template).read_text(encoding="utf-8")

    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # llama.cpp has logged the cause, which a traceback would bury.
    try:
        print(server.listening_address, flush=True)
        sys.stdin.read()
    finally:
        os._exit(0)  # An orderly shutdown would wait for a reply that nobody is left to read.


if __name__ == "__main__":
    main(*sys.argv[1:])
