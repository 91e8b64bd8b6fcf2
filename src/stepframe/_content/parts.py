"""The parts of a message or a result that are not text: images, charts, files and tables.

Everything that differs between the kinds is in their class. The history holds the user's own
value, and `part_of` wraps it whenever it has to be copied, shown or sent.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepframe._content import charts, frames, image_files, images, tables
from stepframe._content.files import File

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
        return image_files.snapshot(self.value)

    def render(self, into: Rendered) -> str:
        into.parts.append({"type": "image_url", "image_url": {"url": self.fingerprint()}})
        return f"[image {len(into.parts)}]"

    def fingerprint(self) -> str:
        return images.data_url(self.value)


class ChartPart(Part):
    """A Plotly or Altair chart."""

    def snapshot(self) -> Any:
        return copy.deepcopy(self.value)

    def render(self, into: Rendered) -> str:
        export = charts.exported(self.value)
        return export if isinstance(export, str) else ImagePart(export).render(into)

    def fingerprint(self) -> str:
        return str(charts.saved_parts(self.value)[1])


class FilePart(Part):
    """A `File`. An image file becomes PIL images when it is copied into the history."""

    value: File

    def snapshot(self) -> Any:
        if not (self.value.is_image and self.value.data):
            return copy.copy(self.value)
        pages = image_files.pages_of(self.value)
        return pages[0] if len(pages) == 1 else pages

    def render(self, into: Rendered) -> str:
        file = self.value
        if file.text is not None:  # every model takes text
            return f"The file {file.name}:\n{file.text}"
        if file.is_image and file.data:
            return " ".join(ImagePart(page).render(into) for page in image_files.pages_of(file))
        if file.is_image:
            into.parts.append({"type": "image_url", "image_url": {"url": file.address}})
            return f"[image {len(into.parts)}]"
        source = {"file_id": file.address, "format": file.media_type}
        source = source if file.address else {"file_data": file.data_url}
        into.parts.append({"type": "file", "file": {"filename": file.name, **source}})
        return f"[file {file.name}]"

    def fingerprint(self) -> str:
        return f"{self.value.name}\n{self.value.data_url}"


class TablePart(Part):
    """A frame or a series of any library, or an array that is too large to print."""

    def snapshot(self) -> Any:
        return frames.copied(self.value)

    def render(self, into: Rendered) -> str:
        table = frames.collected(self.value)
        heading, rows, is_whole = tables.describe(table, into.keep(table), into.limit)
        into.has_preview |= not is_whole
        if rows:
            into.csv[heading + rows] = rows
        return heading + rows

    def fingerprint(self) -> str:
        is_pandas = frames.library_of(self.value) == "pandas"
        table = self.value if is_pandas else frames.as_frame(frames.collected(self.value))
        return str(table.to_csv())


def part_of(value: Any) -> Part | None:
    if isinstance(value, File):
        return FilePart(value)
    if frames.is_table(value):
        return TablePart(value)
    if charts.library_of(value):
        return ChartPart(value)
    return ImagePart(value) if images.is_image(value) or images.is_figure(value) else None
