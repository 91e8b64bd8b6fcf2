"""A model's row in LiteLLM's price table, read without importing LiteLLM."""

from __future__ import annotations

import json
import mmap
import os
import re
import sys
from functools import lru_cache
from importlib.util import find_spec
from os.path import join

from stepframe._models.pricing import CODE_FEE, is_priced
from stepframe._types.json import Json


def table_entry(*names: str) -> Json:
    """The row of the first name that has one. Names are exact: a guessed price is a wrong one."""
    loaded = getattr(sys.modules.get("litellm"), "model_cost", None)  # with `register_model`'s rows
    for name in names:
        entry = loaded.get(name) if loaded else _bundled(name)
        if entry and "alias_of" in entry:
            return table_entry(entry["alias_of"])
        if entry and ("litellm_provider" in entry or is_priced(entry)):
            return {**entry, "name": name}
    return {}


def with_container_fee(entry: Json, provider: str) -> Json:
    """The fee for running code is in a row of its own, where there is one."""
    row = table_entry(f"{provider}/container") if entry and provider in ("openai", "azure") else {}
    return {CODE_FEE: row[CODE_FEE]} | entry if CODE_FEE in row else entry


def regional_uplift(entry: Json, options: Json) -> Json:
    """The row with its `uplift`, where the request is pinned to a region that costs more."""
    factor = None
    if "regional_endpoint_uplift_multiplier" in entry:  # Vertex AI
        location = options.get("vertex_location") or os.environ.get("VERTEXAI_LOCATION", "global")
        factor = location != "global" and entry["regional_endpoint_uplift_multiplier"]
    elif base := options.get("api_base") or os.environ.get("OPENAI_BASE_URL"):
        region = re.match(r"https://(\w+)\.api\.openai\.com", base)
        factor = region and entry.get(f"regional_processing_uplift_multiplier_{region[1]}")
    return entry | {"uplift": factor} if factor else entry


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
