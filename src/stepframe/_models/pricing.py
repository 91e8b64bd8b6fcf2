"""The price of a request, from its counts and the model's row in LiteLLM's price table."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timezone
from math import prod

from stepframe._types.json import Json

RATE_OPTIONS = (
    *("input_cost_per_token", "output_cost_per_token"),
    *("cache_read_input_token_cost", "cache_creation_input_token_cost"),
)
SEARCH_FEE, CODE_FEE = "search_context_cost_per_query", "code_interpreter_cost_per_session"
_THRESHOLD = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


@dataclass
class Counts:
    """`prompt` includes the cache's reads and writes, and `completion` includes reasoning."""

    prompt: int = 0
    completion: int = 0
    cached: int = 0
    written: int = 0
    written_for_an_hour: int = 0  # part of `written`
    reasoning: int = 0
    tier: str | None = None  # the service tier, such as "flex"
    written_for_12_hours: int = 0  # part of `written`
    modes: tuple[str, ...] = ()  # such as "fast", for which the row may have a multiplier
    audio: int = 0  # part of `prompt`
    cached_audio: int = 0  # part of both `audio` and `cached`
    audio_made: int = 0  # part of `completion`
    images_made: int = 0  # part of `completion`


def is_priced(entry: Json) -> bool:
    return "tiered_pricing" in entry or entry.keys() >= {
        "input_cost_per_token",
        "output_cost_per_token",
    }


def with_own_rates(entry: Json, options: Json) -> Json:
    """The row with the rates that were given as options, such as `input_cost_per_token`."""
    own = {name: options[name] for name in RATE_OPTIONS if options.get(name) is not None}
    if not own:
        return entry
    # The table's other rates, as for a long prompt, would override these.
    starts = (*own, "tiered_pricing", "scheduled_pricing", "off_peak_pricing")
    starts += ("output_cost_per_",) * ("output_cost_per_token" in own)
    starts += ("input_cost_per_",) * ("input_cost_per_token" in own)
    return {key: value for key, value in entry.items() if not key.startswith(starts)} | own


def price(counts: Counts, entry: Json, now: datetime | None = None) -> float | None:
    if not is_priced(entry):
        return None
    entry = _in_force(entry, counts.prompt, now or datetime.now(timezone.utc))
    passed = [
        (int(match[2]), match[1])
        for key in entry
        if key.endswith("k_tokens") and (match := _THRESHOLD.fullmatch(key))
        # xAI alone charges the higher rate from the threshold itself.
        if counts.prompt + (entry.get("litellm_provider") == "xai") > int(match[2]) * 1000
    ]
    above, tier = max(passed)[1] if passed else "", f"_{counts.tier}"

    def rate(name: str, otherwise: float) -> float:
        keys = (name + above + tier, name + above, name + tier, name)
        return next((float(entry[key]) for key in keys if entry.get(key) is not None), otherwise)

    read, write = rate("input_cost_per_token", 0), rate("output_cost_per_token", 0)
    # The table has no cached rate for most of Fireworks' models, which all get half off.
    reuse = read / 2 if entry.get("litellm_provider") == "fireworks_ai" else read
    think = write
    if f"output_cost_per_token{tier}" not in entry:
        think = rate("output_cost_per_reasoning_token", write)
    store = rate("cache_creation_input_token_cost", read)
    brief = counts.written - counts.written_for_an_hour - counts.written_for_12_hours
    multipliers = entry.get("provider_specific_entry") or {}
    factor: float = prod(multipliers.get(mode, 1) for mode in counts.modes) * entry.get("uplift", 1)
    reuse = rate("cache_read_input_token_cost", reuse)
    fresh = max(counts.prompt - counts.cached - counts.written, 0)
    media = (  # each count, the name of its own rate, and the rate that it has as text
        (min(counts.audio - counts.cached_audio, fresh), "input_cost_per_audio_token", read),
        (counts.cached_audio, "cache_read_input_audio_token_cost", reuse),
        (counts.audio_made, "output_cost_per_audio_token", write),
        (counts.images_made, "output_cost_per_image_token", write),
    )
    return factor * (
        fresh * read
        + sum(count * (rate(name, usual) - usual) for count, name, usual in media if count > 0)
        + counts.cached * reuse
        + brief * store
        + counts.written_for_an_hour * rate("cache_creation_input_token_cost_above_1hr", store)
        + counts.written_for_12_hours * rate("cache_creation_input_token_cost_above_12hr", store)
        + max(counts.completion - counts.reasoning, 0) * write
        + min(counts.reasoning, counts.completion) * think
    )


def tool_fees(searches: int, containers: int, entry: Json) -> tuple[float, bool]:
    """What the provider's own tools cost, and whether the row has every fee that was needed."""
    search = entry.get(SEARCH_FEE)
    if isinstance(search, dict):
        search = search.get("search_context_size_medium")
    is_google = str(entry.get("litellm_provider")).startswith(("gemini", "vertex_ai-language"))
    if is_google and entry.get("web_search_billing_unit") != "per_query":
        searches = min(searches, 1)  # before Gemini 3, the fee is for the request
    used = [pair for pair in ((searches, search), (containers, entry.get(CODE_FEE))) if pair[0]]
    return sum(count * (fee or 0) for count, fee in used), all(fee is not None for _, fee in used)


def fees_in(entry: Json) -> Json:
    """All that `tool_fees` reads of a row, which still holds when its token rates are replaced."""
    keys = (SEARCH_FEE, CODE_FEE, "web_search_billing_unit", "litellm_provider")
    return {key: entry[key] for key in keys if key in entry}


def _in_force(entry: Json, prompt: int, now: datetime) -> Json:
    """The entry with the rates that hold for this size of prompt, on this date, at this hour."""
    for change in entry.get("scheduled_pricing", ()):
        if change["effective_at"] <= f"{now:%Y-%m-%dT%H:%M:%SZ}":
            entry = entry | change
    if tiers := entry.get("tiered_pricing"):
        entry = entry | next((tier for tier in tiers if prompt <= tier["range"][1]), tiers[-1])
    off_peak = entry.get("off_peak_pricing")
    if off_peak and any(_covers(window, now) for window in off_peak.get("windows", [off_peak])):
        entry = entry | off_peak
    return entry


def _covers(window: Json, now: datetime) -> bool:
    hours, clock = window["hours_utc"], f"{now:%H:%M}"
    spans = [span.split("-") for span in ([hours] if isinstance(hours, str) else hours)]
    return now.isoweekday() in window.get("weekdays", range(8)) and any(
        start <= clock < end if start < end else clock >= start or clock < end
        for start, end in spans
    )
