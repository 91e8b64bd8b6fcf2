"""Download the default model once and keep it, converted, in the user's cache directory."""

import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import snapshot_download

from .convert import convert
from .errors import LocalModelError

REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
FILES = [
    "config.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]
DOWNLOAD_GB = 6.2
MODEL_GB = 1.9


def cache_dir() -> Path:
    """Return Stepframe's folder in `$XDG_CACHE_HOME`, or else in the platform's usual place."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen, "stepframe")
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    return Path.home() / usual / "stepframe"


def default_model() -> Path:
    """Return the GGUF file of the default model, building it if it is not cached."""
    model = cache_dir() / "SmolLM3-3B-Q4_0.gguf"
    if model.exists():
        return model
    try:
        model.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(model.with_suffix(".lock"), timeout=0):
            if not model.exists():
                _build(model)
    except Timeout:
        raise LocalModelError(
            f"Another process is preparing {model}. Run this again when it has finished."
        ) from None
    except OSError as error:
        raise LocalModelError(
            f"Could not write {model}: {error}. Set XDG_CACHE_HOME to use another folder."
        ) from error
    return model


def _build(model: Path) -> None:
    # Not the hub's shared cache: these weights are ours to delete once they are converted.
    weights = model.with_suffix(".download")
    print(
        f"First use: downloading {REPOSITORY} (Apache-2.0), {DOWNLOAD_GB} GB.\n"
        f"It is converted to a {MODEL_GB} GB file in {model.parent}, then the download is deleted.",
        file=sys.stderr,
    )
    _check_space(weights)
    try:
        snapshot_download(REPOSITORY, allow_patterns=FILES, local_dir=weights)
        # With no connection, the hub client may return whatever an earlier attempt left behind.
        if missing := [name for name in FILES if not (weights / name).exists()]:
            raise FileNotFoundError(f"{', '.join(missing)} did not arrive")
    except Exception as error:  # The hub's network errors share no base class across versions.
        raise LocalModelError(
            f"Could not download {REPOSITORY}: {error}\n"
            "Run this again to carry on, or name a GGUF file of your own."
        ) from error
    convert(weights, model)
    shutil.rmtree(weights)


def _check_space(weights: Path) -> None:
    downloaded = sum(file.stat().st_size for file in weights.rglob("*"))
    needed_gb = DOWNLOAD_GB + MODEL_GB - downloaded / 1e9
    free_gb = shutil.disk_usage(weights.parent).free / 1e9
    if free_gb < needed_gb:
        raise LocalModelError(
            f"{weights.parent} has {free_gb:.1f} GB free and needs {needed_gb:.1f} GB. "
            "Free some space, or set XDG_CACHE_HOME to a folder on another disk."
        )
