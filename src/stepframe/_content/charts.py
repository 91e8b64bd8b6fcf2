"""Plotly and Altair charts, which only their own exporters can make into an image."""

from __future__ import annotations

import io
import json
import threading
import weakref
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from stepframe._content.images import is_instance, open_image
from stepframe._types.json import shorten

_EXPORTERS = {"Plotly": ("kaleido", "kaleido"), "Altair": ("vl_convert", "vl-convert-python")}
_exports: dict[int, Any] = {}  # by id(), as in `images`
_altair_lock = threading.Lock()  # its limit on rows is one setting for the whole process


@dataclass(eq=False)
class SavedChart:
    """A chart as a file keeps it. A notebook shows it, and it needs neither library."""

    library: str
    spec: str = field(repr=False)  # JSON
    export: Any = field(repr=False)  # an image, or the note that the model got in its place

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if not isinstance(self.export, str):
            return {"image/png": self.export._repr_png_()}
        kind = "plotly.v1" if self.library == "Plotly" else "vegalite.v5"
        return {f"application/vnd.{kind}+json": json.loads(self.spec)}


def library_of(value: Any) -> str | None:
    if isinstance(value, SavedChart):
        return value.library
    if is_instance(value, "plotly.basedatatypes", "BaseFigure"):
        return "Plotly"
    return "Altair" if is_instance(value, "altair", "TopLevelMixin") else None


def exported(chart: Any) -> Any:
    """An image, or a note of why there is none. It is made once for as long as the chart lives."""
    if isinstance(chart, SavedChart):
        return chart.export
    if (key := id(chart)) not in _exports:
        _exports[key] = _export(chart, str(library_of(chart)))
        weakref.finalize(chart, _exports.pop, key, None)
    return _exports[key]


def _export(chart: Any, library: str) -> Any:
    module, package = _EXPORTERS[library]
    why = f"{package} is not installed"
    if find_spec(module):
        try:
            if library == "Plotly":
                return open_image(io.BytesIO(chart.to_image("png")))
            with _altair_lock:
                chart.save(buffer := io.BytesIO(), format="png", scale_factor=1.5)
            return open_image(buffer)
        except Exception as error:  # Kaleido needs Chrome, say
            why = f"{package} failed: {shorten(' '.join(str(error).split()), 200)}"
    return f"[A chart made with {library}, which cannot be shown as an image: {why}.]"


def saved_parts(chart: Any) -> list[Any]:
    if isinstance(chart, SavedChart):
        spec = chart.spec
    elif library_of(chart) == "Plotly":
        spec = chart.to_json()
    else:
        import altair

        with _altair_lock, altair.data_transformers.enable("default", max_rows=None):
            spec = chart.to_json(indent=None, validate=False)
    return [library_of(chart), spec, exported(chart)]
