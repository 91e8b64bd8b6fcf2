"""An Anthropic request as a chain of blocks, which caching and signatures both depend on."""

import json
from typing import NamedTuple

from .request import parts
from .signing import digest

IMAGE_TOKENS = 1600


class Link(NamedTuple):
    role: str
    block: dict
    before: str  # hash of all that precedes the block
    after: str
    tokens: int  # up to and including the block
    markers: list


def chain(body):
    """Tools, system, then messages. Markers and abbreviated content do not change the hashes."""
    blocks = [("tools", tool) for tool in body.get("tools") or ()]
    blocks += [("system", block) for block in parts(body.get("system"))]
    blocks += [(m["role"], block) for m in body["messages"] for block in parts(m["content"])]
    links, before, tokens = [], "", 0
    for role, block in blocks:
        after = digest(before, role, _bare(block))
        tokens += _tokens(block)
        markers = [b["cache_control"] for b in (block, *inner(block)) if b.get("cache_control")]
        links.append(Link(role, block, before, after, tokens, markers))
        before = after
    if body.get("cache_control"):  # a top-level marker stands for one on the last block
        links[-1].markers.append(body["cache_control"])
    return links


def inner(block):
    return parts(block.get("content")) if block.get("type") == "tool_result" else []


def turn_key(prefix, text, call_ids):
    """Names a reply by its place and by what it holds besides thinking."""
    return digest(prefix, text.strip(), call_ids)


def _bare(block):
    bare = {key: block[key] for key in sorted(block) if key != "cache_control"}
    return bare | {"content": [_bare(part) for part in inner(block)]} if inner(block) else bare


def _tokens(block):
    if block.get("type") == "image":
        return IMAGE_TOKENS
    if inner(block):
        return sum(map(_tokens, inner(block)))
    return len(block.get("text") or json.dumps(_bare(block))) // 4 + 1
