"""Images and Matplotlib figures as data URLs that every provider accepts."""

from __future__ import annotations

import base64
import copy
import io
import sys
import weakref
from contextlib import suppress
from typing import Any

MAX_SIDE = 2000  # Anthropic's limit once a request holds over 20 images; the strictest known
MAX_PNG_BYTES = 1_000_000

_urls: dict[int, str] = {}  # by id(), since images compare by value and do not hash


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: if the module is not loaded, nothing is of its types."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_image(value: Any) -> bool:
    return is_instance(value, "PIL.Image", "Image")


def is_figure(value: Any) -> bool:
    return is_instance(value, "matplotlib.figure", "Figure")


def figure_of(value: Any) -> Any:
    """The figure behind what plotting functions return: axes, a grid, lines or bars. Or `None`."""
    if "matplotlib.figure" not in sys.modules:
        return None
    if is_instance(value, "numpy", "ndarray"):
        value = list(value.flat) if value.dtype == object else []
    if isinstance(value, list | tuple):
        first = figure_of(value[0]) if value else None
        return first if first and all(figure_of(item) is first for item in value[1:]) else None
    if is_instance(value, "matplotlib.artist", "Artist"):
        return getattr(value.figure, "figure", None)  # past a subfigure
    if type(value).__module__.startswith("seaborn.") and is_figure(getattr(value, "figure", None)):
        return value.figure
    return None


def upright(image: Any) -> Any:
    """A loaded copy, turned as its EXIF says."""
    from PIL import ImageOps

    return ImageOps.exif_transpose(image)


def open_image(source: Any, formats: list[str] | None = None) -> Any:
    from PIL import Image

    with Image.open(source, formats=formats) as image:
        return upright(image)


def from_data_url(url: str) -> Any:
    return open_image(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def draw(figure: Any) -> Any:
    """A figure as a PIL image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 0})
    return open_image(buffer)


def data_url(picture: Any) -> str:
    """Encode an image or a figure, once for as long as it lives."""
    if id(picture) not in _urls:
        remember_url(picture, encode(draw(picture) if is_figure(picture) else upright(picture)))
    return _urls[id(picture)]


def remember_url(picture: Any, url: str) -> None:
    _urls[id(picture)] = url
    weakref.finalize(picture, _urls.pop, id(picture), None)


def encode(image: Any) -> str:
    if not image.width or not image.height:
        raise ValueError("The image has no pixels.")
    image = _as_rgb(image)
    if (scale := MAX_SIDE / max(image.size)) < 1:  # thumbnail() can round a thin side to nothing
        size = [max(round(side * scale), 1) for side in image.size]
        image = image.resize(size, reducing_gap=2)
    image.info.clear()  # metadata can hold a location, and a stale colour profile
    # Lossless for drawings and small images; photographs would be huge and slow as PNG.
    lossless = image.width * image.height * 3 < MAX_PNG_BYTES or image.getcolors(8192)
    kind, buffer = "png", io.BytesIO()
    if lossless:
        image.save(buffer, kind, compress_level=3)
    if not lossless or buffer.tell() > MAX_PNG_BYTES:
        kind, buffer = "jpeg", io.BytesIO()
        image.save(buffer, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _as_rgb(image: Any) -> Any:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        import numpy as np

        pixels = np.nan_to_num(np.asarray(image, dtype="float64"))
        peak = pixels.max()
        ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
        white = next((top for top in ranges if peak <= top), peak)
        image = Image.fromarray((pixels * 255 / white).clip(0, 255).round().astype("uint8"))
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # convert("CMYK") leaves an RGB profile behind
            image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def copy_figure(figure: Any) -> Any:
    # A figure that has a manager would open its copy in pyplot as well.
    manager, figure.canvas.manager = figure.canvas.manager, None
    try:
        return copy.deepcopy(figure)
    except Exception:
        return draw(figure)
    finally:
        figure.canvas.manager = manager
