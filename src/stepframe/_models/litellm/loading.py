"""Importing LiteLLM out of the user's way, and keeping it quiet and offline while we call it."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_OURS = ContextVar("stepframe_inside_litellm", default=False)
_loading = threading.RLock()
_module: Any = None


def litellm() -> Any:
    global _module
    if _module is None:
        with _loading:
            if _module is None:
                _module = _import()
    return _module


def _import() -> Any:
    for name in ("LiteLLM", "LiteLLM Router"):
        logging.getLogger(name).addFilter(_is_wanted)
    # Left alone, the import reads .env and fetches a price table.
    with _environment("LITELLM_MODE", "PRODUCTION"), _environment("LITELLM_OFFLINE_MODE", "true"):
        ours = _OURS.set("litellm" not in sys.modules)
        try:
            import litellm as module
            import litellm.main
        finally:
            _OURS.reset(ours)
    return module


def _is_wanted(record: logging.LogRecord) -> bool:
    return not _OURS.get() or "LITELLM_LOG" in os.environ


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    """Set a variable for a while, unless the user has."""
    ours = name not in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if ours:
            os.environ.pop(name, None)


class _Quiet:
    """LiteLLM's switches are global, so they are ours only while a call of ours is under way."""

    def __init__(self) -> None:
        self.lock, self.calls = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        module, ours = litellm(), _OURS.set(True)
        with self.lock:
            if not self.calls:
                self.offline = _environment("LITELLM_OFFLINE_MODE", "true")
                self.offline.__enter__()
                self.banner, module.suppress_debug_info = module.suppress_debug_info, True
            self.calls += 1
        try:
            yield
        finally:
            with self.lock:
                self.calls -= 1
                if not self.calls:
                    module.suppress_debug_info = self.banner
                    self.offline.__exit__(None, None, None)
            _OURS.reset(ours)


quiet = _Quiet()

if hasattr(os, "register_at_fork"):  # a child would inherit half an import, and its locks
    os.register_at_fork(
        before=_loading.acquire,
        after_in_parent=_loading.release,
        after_in_child=_loading._at_fork_reinit,  # type: ignore[attr-defined]
    )
    os.register_at_fork(
        before=quiet.lock.acquire,
        after_in_parent=quiet.lock.release,
        after_in_child=quiet.lock.release,
    )
