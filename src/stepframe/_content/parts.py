"""The parts of a message or a result that are not text: images and tables.

Everything that differs between the kinds is in their class. The history holds the user's own
value, and `part_of` wraps it whenever it has to be copied, shown or sent.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepframe._content import images, tables

if TYPE_CHECKING:
    from stepframe._content.rendering import Rendered


@dataclass(eq=False)
class Part(ABC):
    value: Any

    @abstractmethod
    def snapshot(self) -> Any:
        """A copy of the value that later changes to it cannot reach."""

    @abstractmethod
    def render(self, into: Rendered) -> str:
        """Attach whatever goes beside the text, and return what stands for the part in it."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that differs whenever the content does."""

    def __str__(self) -> str:
        return str(self.value)


class ImagePart(Part):
    """A PIL image or a Matplotlib figure."""

    def snapshot(self) -> Any:
        if images.is_figure(self.value):
            return images.copy_figure(self.value)
        return images.upright(self.value)

    def render(self, into: Rendered) -> str:
        into.parts.append({"type": "image_url", "image_url": {"url": self.fingerprint()}})
        return f"[image {len(into.parts)}]"

    def fingerprint(self) -> str:
        return images.data_url(self.value)


class TablePart(Part):
    """A DataFrame, a Series, or an array that is too large to print."""

    def snapshot(self) -> Any:
        return self.value.copy()

    def render(self, into: Rendered) -> str:
        handle = into.keep("table", self.value)
        heading, rows, is_whole = tables.describe(self.value, handle, into.limit)
        into.has_preview |= not is_whole
        if rows:
            into.csv[heading + rows] = rows
        return heading + rows

    def fingerprint(self) -> str:
        return str(self.value.to_csv())


def part_of(value: Any) -> Part | None:
    if tables.is_table(value):
        return TablePart(value)
    return ImagePart(value) if images.is_image(value) or images.is_figure(value) else None
