"""Anthropic's prompt cache. Entries never expire."""

from .claude import Claude
from .prefix import chain

LOOK_BACK = 20


def use_cache(entries, request):
    """Read and write `entries`, a set, and return the prompt's fields of Usage."""
    links, model = chain(request.body), request.model
    minimum = Claude(model).min_cached
    marked = [i for i, link in enumerate(links) if link.markers and link.tokens >= minimum]
    in_reach = (link for i in marked for link in links[max(0, i + 1 - LOOK_BACK) : i + 1])
    read = max((link.tokens for link in in_reach if (model, link.after) in entries), default=0)
    written = for_an_hour = 0
    for link in (links[i] for i in marked):
        entries.add((model, link.after))
        written = max(0, link.tokens - read)
        if any(marker.get("ttl") == "1h" for marker in link.markers):
            for_an_hour = written
    return {
        "prompt": links[-1].tokens,
        "cached": read,
        "cache_write": written,
        "cache_write_1h": for_an_hour,
    }
