"""Watch a turn as it happens, in a terminal or a notebook."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable, Coroutine, Iterable
from typing import Any, overload

from stepframe._content.values import json_text
from stepframe._types.deltas import Delta
from stepframe._types.json import shorten
from stepframe._types.results import Result
from stepframe.display import _transcript as transcript
from stepframe.display._notebook import Notebook
from stepframe.display._terminal import Terminal
from stepframe.display._transcript import Block

__all__ = ["show"]

_ENDINGS = {
    "length": "The answer was cut off. Raise max_tokens to get all of it.",
    "refusal": "The model refused to answer.",
    "paused": "The turn is paused. These calls wait in agent.pending:",
    "stopped": "A hook stopped the turn.",
}


@overload
def show(deltas: Iterable[Delta]) -> Result: ...
@overload
def show(deltas: AsyncIterable[Delta]) -> Coroutine[Any, Any, Result]: ...
def show(deltas: Any) -> Any:
    """Render `agent.chat(...)` live and return its `Result`; or `await show(agent.achat(...))`.

    Shows the plan, calls, results, tables, plots, citations and cost. The model's Markdown is
    rendered. No HTML, remote image, script link or terminal escape takes effect. A terminal needs
    the `display` extra.
    """
    if isinstance(deltas, str | dict) or not isinstance(deltas, Iterable | AsyncIterable):
        raise TypeError(
            f"show takes what agent.chat(...) returns, but it was given a {type(deltas).__name__}."
        )
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    turn = _Turn(Notebook() if hasattr(shell, "kernel") else Terminal())
    return turn.awatch(deltas) if isinstance(deltas, AsyncIterable) else turn.watch(deltas)


class _Turn:
    """Deltas to blocks. A screen can `add` a whole block, or `write` pieces and `end` them."""

    def __init__(self, screen: Notebook | Terminal) -> None:
        self.screen, self.citations = screen, 0
        self.last: Any = None
        self.writing = ""  # the kind of block that is still growing
        self.called = ""  # the id of the call announced last
        self.said: list[str] = []  # the text of the latest step that had any
        self.step = None

    def watch(self, deltas: Any) -> Result:
        try:
            for delta in deltas:
                self.take(delta)
        finally:  # Ctrl-C can land in the rendering, where the turn would not notice it
            if hasattr(deltas, "close"):
                deltas.close()
            self.screen.end()
        return self.result()

    async def awatch(self, deltas: Any) -> Result:
        try:
            async for delta in deltas:
                self.take(delta)
        finally:
            if hasattr(deltas, "aclose"):
                await deltas.aclose()
            self.screen.end()
        return self.result()

    def result(self) -> Result:
        if not isinstance(result := getattr(self.last, "value", None), Result):
            raise ValueError(
                "The deltas ended without the turn's result, so they were already read or were "
                "changed. Pass a new chat(...) to show."
            )
        return result

    def take(self, delta: Any) -> None:
        self.last = delta
        match delta["type"]:
            case "text":
                if delta["step"] != self.step:
                    self.screen.end()
                    self.step, self.said = delta["step"], []
                self.said.append(delta["delta"])
                self.write("json" if "partial" in delta else "text", delta["delta"])
            case "reasoning":
                self.write("reasoning", delta["delta"])
            case "tool_call":
                self.called = delta["id"]
                call = transcript.call_block(delta["name"], delta["arguments"])
                self.add(Block("call", f"{call.text}, resumed") if delta["resumed"] else call)
            case "tool_progress":
                self.write("progress", _progress(delta))
            case "tool_response":
                if delta["id"] != self.called:  # it ran beside others, or someone answered it
                    call = transcript.call_block(delta["name"], delta["arguments"])
                    self.add(Block("progress", f"The result of {call.text}:"))
                self.called = ""
                value = getattr(delta, "value", delta["response"])
                self.add(*transcript.result_blocks(value, delta["status"]))
            case "provider_tool" if delta["done"]:
                files = getattr(delta, "value", ())
                self.add(*transcript.provider_blocks({**delta, "files": files}, delta["arguments"]))
            case "provider_tool":
                self.add(Block("progress", f"The provider runs {delta['name']}."))
            case "retry":
                self.add(Block("problem", f"That answer is invalid: {delta['reason']}"))
            case "citation":
                self.citations += 1
                self.add(transcript.citation_block(self.citations, delta))
            case "done":
                self.finish(delta)

    def finish(self, done: Any) -> None:
        text, said = done["text"].strip(), "".join(self.said).strip()
        if done["reason"] in ("stop", "stopped") and text and text != said:  # a hook wrote it
            if said:
                self.add(Block("note", "The final answer is:"))
            self.write(transcript.answer_kind(text), text)
        if ending := _ENDINGS.get(done["reason"]):
            self.add(Block("problem", ending))
        for call in done["pending"]:
            waiting = transcript.call_block(call["name"], call["arguments"]).text
            self.add(Block("problem", f"{waiting}: {call['why']}" if call["why"] else waiting))
        self.add(transcript.usage_block(done["usage"]))

    def write(self, kind: str, piece: str) -> None:
        if kind != self.writing and piece:
            self.screen.end()
            self.writing = kind
        if piece:
            self.screen.write(kind, piece)

    def add(self, *blocks: Block) -> None:
        self.screen.end()
        for block in blocks:
            self.screen.add(block)


def _progress(delta: Any) -> str:
    """One line. Of a sub-agent's deltas only the calls get one, since its answer is the result."""
    name, progress = delta["name"], delta["progress"]
    match progress:
        case {"type": "tool_progress", "step": _, "name": _, "progress": _}:
            return (line := _progress(progress)) and f"{name}: {line}"
        case {"type": "provider_tool", "step": _, "done": False}:
            return ""
        case {
            "type": "tool_call" | "provider_tool",
            "step": _,
            "name": called,
            "arguments": arguments,
        }:
            progress = transcript.call_block(called, arguments).text
        case {"progress": float(done), "total": float() | None as total, "message": message}:
            count = f"{done:,.10g}" + (f" of {total:,.10g}" if total else "")  # an MCP server's
            progress = f"{message} ({count})" if message else count
        case {"type": "text" | "reasoning" | "tool_response" | "retry" | "citation" | "done"}:
            if "step" in progress:
                return ""
    text = progress if isinstance(progress, str) else json_text(progress)
    return f"{name}: {shorten(text, transcript.FOLD_CHARS)}\n"
