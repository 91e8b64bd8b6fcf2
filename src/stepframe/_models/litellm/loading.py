"""Importing LiteLLM out of the user's way, and keeping it quiet and offline while we call it."""

from __future__ import annotations

import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

# Without these, the import reads .env and fetches a price table.
_FOR_THE_IMPORT = {"LITELLM_MODE": "PRODUCTION", "LITELLM_OFFLINE_MODE": "true"}
_TOKENIZERS = "litellm.litellm_core_utils.default_encoding"
_SUPPRESSED = object()  # a true value that we can tell from one that the user has set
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


def is_loaded() -> bool:
    return _module is not None


def _import() -> Any:
    for name in ("LiteLLM", "LiteLLM Router"):
        logging.getLogger(name).addFilter(_is_wanted)
    ours, had_tokenizers = _OURS.set("litellm" not in sys.modules), _TOKENIZERS in sys.modules
    try:
        with _environment():
            import litellm as module
            from litellm.anthropic_beta_headers_manager import get_unsupported_headers

            # A first request would load these itself, by a download and by setting a variable.
            get_unsupported_headers("anthropic")
            _ = module.main.encoding
    finally:
        _OURS.reset(ours)
    if not had_tokenizers:  # so that it sets the variable again if the user counts tokens with it
        sys.modules.pop(_TOKENIZERS, None)
    return module


@cache
def load_tokenizers() -> None:
    """LiteLLM's stream wrapper counts tokens, and finds its tokenizers through a variable."""
    litellm()
    with _loading, _environment():
        importlib.import_module(_TOKENIZERS).tiktoken.get_encoding("o200k_base")


@contextmanager
def _environment() -> Iterator[None]:
    """Set LiteLLM's variables, unless the user has, and then undo that and what LiteLLM set."""
    before = {name: os.environ.get(name) for name in (*_FOR_THE_IMPORT, "TIKTOKEN_CACHE_DIR")}
    os.environ.update({k: value for k, value in _FOR_THE_IMPORT.items() if before[k] is None})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            elif os.environ.get(name) != value:
                os.environ[name] = value


def _is_wanted(record: logging.LogRecord) -> bool:
    return not _OURS.get() or "LITELLM_LOG" in os.environ


class _Quiet:
    """Stops LiteLLM's logs, downloads and printed banners while a call of ours is under way."""

    def __init__(self) -> None:
        self.lock, self.calls = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        module, ours = litellm(), _OURS.set(True)
        with self.lock:  # the banner has only a global switch
            self.calls += 1
            if module.suppress_debug_info is False:
                module.suppress_debug_info = _SUPPRESSED
        try:
            with module.utils.without_huggingface_tokenizer_downloads():
                yield
        finally:
            with self.lock:
                self.calls -= 1
                if not self.calls and module.suppress_debug_info is _SUPPRESSED:
                    module.suppress_debug_info = False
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
