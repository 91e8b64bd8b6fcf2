"""A model's row in LiteLLM's price table, read without importing LiteLLM."""

from __future__ import annotations

import json
import mmap
import sys
from functools import lru_cache
from importlib.util import find_spec
from os.path import join

from stepframe._types.json import Json


def table_entry(*names: str) -> Json:
    """The row of the first name that has one. Names are exact: a guessed price is a wrong one."""
    loaded = getattr(sys.modules.get("litellm"), "model_cost", None)  # with `register_model`'s rows
    for name in names:
        entry = loaded.get(name) if loaded else _bundled(name)
        if entry and "alias_of" in entry:
            return table_entry(entry["alias_of"])
        if entry and "litellm_provider" in entry:
            return {**entry, "name": name}
    return {}


@lru_cache(maxsize=256)
def _bundled(name: str) -> Json | None:
    """Parsing all 5 MB would double the memory of a small program."""
    spec = find_spec("litellm")
    if spec is None or not spec.submodule_search_locations:
        return None
    path = join(spec.submodule_search_locations[0], "model_prices_and_context_window_backup.json")
    key = f"{json.dumps(name)}: {{".encode()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table:
        if (start := table.find(key)) < 0:
            return None
        text = table[start + len(key) - 1 : start + 65536].decode(errors="ignore")
    entry: Json = json.JSONDecoder().raw_decode(text)[0]
    return entry
