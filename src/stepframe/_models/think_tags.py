"""A reply's leading `<think>` block, which a server with no reasoning parser leaves in the text."""

from __future__ import annotations

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags:
    """Splits streamed text into reasoning and answer, holding back only what could be a tag."""

    def __init__(self) -> None:
        self.is_over = False  # all further text is the answer
        self.around: list[str] = []  # the text before the reasoning, then the text after it
        self._held = ""

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer text that this piece completes."""
        text, self._held, thought = self._held + piece, "", ""
        if not self.around:
            start = text.lstrip()
            if not start.startswith(OPEN):
                self.is_over = not OPEN.startswith(start) or len(text) > 100
                self._held = "" if self.is_over else text
                return "", text if self.is_over else ""
            self.around.append(text[: len(text) - len(start) + len(OPEN)])
            text = start[len(OPEN) :]
        if len(self.around) == 1:
            thought, closed, text = text.partition(CLOSE)
            if not closed:
                cut = thought.rfind("<")
                if cut >= 0 and CLOSE.startswith(thought[cut:]):
                    thought, self._held = thought[:cut], thought[cut:]
                return thought, ""
            self.around.append(CLOSE)
        answer = text.lstrip()
        self.around[1] += text[: len(text) - len(answer)]
        self.is_over = bool(answer)
        return thought, answer

    def flush(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self.around else ("", held)
