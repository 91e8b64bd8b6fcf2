"""Images that come from files. Each is kept in the form that is sent, and is encoded only once.

A photograph as raw pixels is twenty times the size of its file, and its metadata holds a location.
"""

from __future__ import annotations

import base64
import io
import weakref
from typing import Any

from stepframe._content import images
from stepframe._content.files import File

MAX_PAGES = 100
_PHOTO_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF")

_encoded: set[int] = set()  # the id() of each image that `from_url` made


def pages_of(file: File) -> list[Any]:
    """An image file as PIL images: one, or one for each page of a TIFF."""
    from PIL import Image, ImageSequence, UnidentifiedImageError

    source = io.BytesIO(file.data or b"")
    try:
        if file.media_type in ("image/heic", "image/heif"):
            return [compact(_open_heif(source, file.name))]
        Image.init()
        formats = [name for name in Image.OPEN if name != "EPS"]  # that would run Ghostscript
        with Image.open(source, formats=formats) as image:
            if image.format != "TIFF":
                return [compact(image)]
            if (count := getattr(image, "n_frames", 1)) > MAX_PAGES:
                raise ValueError(f"it has {count:,} pages, and the limit is {MAX_PAGES}")
            return [compact(page) for page in ImageSequence.Iterator(image)]
    except ImportError as error:
        raise ValueError(str(error)) from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "its format is not recognised" if unknown else str(error).rstrip(".")
        raise ValueError(f"Cannot read {file.name} as an image: {cause}.") from None


def snapshot(image: Any) -> Any:
    """A photograph's copy is compact. Any other image keeps its exact pixels."""
    if url := unchanged_url(image):
        return from_url(url)
    return compact(image) if image.format in _PHOTO_FORMATS else images.upright(image)


def compact(image: Any) -> Any:
    return from_url(images.encode(images.upright(image)))


def from_url(url: str) -> Any:
    """An image that is sent and stored as this data URL. Its pixels are decoded on first use."""
    image = _open(url)
    images.remember_url(image, url)
    _encoded.add(id(image))
    weakref.finalize(image, _encoded.discard, id(image))
    return image


def unchanged_url(image: Any) -> str | None:
    """The URL that `from_url` made the image from, unless someone has drawn on it since."""
    if id(image) not in _encoded:
        return None
    url, is_decoded = images.data_url(image), not image.tile
    return None if is_decoded and image.tobytes() != _open(url).tobytes() else url


def _open(url: str) -> Any:
    from PIL import Image

    data = base64.b64decode(url.partition(",")[2], validate=True)
    return Image.open(io.BytesIO(data), formats=["PNG", "JPEG"])


def _open_heif(source: io.BytesIO, name: str) -> Any:
    try:
        import pillow_heif
    except ImportError:
        raise ImportError(
            f"{name} is a HEIC photo. To read it, run: pip install pillow-heif"
        ) from None
    return pillow_heif.open_heif(source).to_pillow()  # registering its opener would change Pillow
