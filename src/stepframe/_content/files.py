"""`File`: a document, a recording or an image, for a message or a tool's result."""

from __future__ import annotations

import base64
import mimetypes
import os
import re
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

MAX_FILE_BYTES = 100_000_000
PDF = "application/pdf"
_TEXT = re.compile(r"text/.*|.*[/+](json|xml|yaml|x-yaml|toml|sql|javascript|x-sh|x-ndjson)")


class File:
    """A PDF, audio, text or image file. Put it in a message, or return it from a tool.

    Args:
        source: A `Path`, which is read at once, or the file's bytes.
        media_type: Such as `"application/pdf"`. By default the content and the name tell it.
        name: What the model calls it. The default is the path's last part.

    Attributes:
        data: The bytes, or `None` for a file that is given by its URL.
        media_type: The file's type.
        name: The file's name.
    """

    def __init__(
        self,
        source: os.PathLike[str] | bytes,
        *,
        media_type: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(source, os.PathLike):
            data, name = _read(Path(source).expanduser()), name or Path(source).name
        elif isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
        else:
            raise TypeError(
                f"A File is made from a pathlib.Path or bytes, not a {type(source).__name__}. "
                "For an address, use File.url(...)."
            )
        _check_size(len(data), name or "The file")
        self.data: bytes | None = data
        self.address: str | None = None
        self.media_type = _checked_type(media_type) if media_type else _type_of(data, name or "")
        self.name = name or f"file{mimetypes.guess_extension(self.media_type) or ''}"
        if self.media_type == PDF and b"%PDF-" not in data[:1024]:
            raise ValueError(f"{self.name} is not a PDF: it does not begin with %PDF-.")

    @classmethod
    def url(cls, url: str, media_type: str | None = None) -> File:
        """A file that the provider fetches by itself. Neither Stepframe nor LiteLLM fetches it."""
        parts = urlsplit(url) if isinstance(url, str) else None
        if parts is None or parts.scheme not in ("https", "http", "gs", "s3") or not parts.netloc:
            raise ValueError("File.url takes an address that starts with https://, gs:// or s3://.")
        file = cls.__new__(cls)
        file.data, file.address = None, url
        file.name = unquote(PurePosixPath(parts.path).name) or "file"
        if not (media_type := media_type or mimetypes.guess_type(file.name)[0]):
            raise ValueError(
                f"The address does not tell what kind of file {file.name} is. Say so, as in "
                'File.url(address, "application/pdf").'
            )
        file.media_type = _checked_type(media_type)
        return file

    @property
    def is_image(self) -> bool:
        """Whether it is a picture. An image format that is text, such as SVG, does not count."""
        return self.media_type.startswith("image/") and not _TEXT.fullmatch(self.media_type)

    @cached_property
    def text(self) -> str | None:
        """What a text file says, however it was saved. `None` for any other file."""
        if self.data is None or not _TEXT.fullmatch(self.media_type):
            return None
        if (text := _decode(self.data)) is None:
            raise ValueError(f"{self.name} cannot be read as text. Save it as UTF-8.")
        return text

    @cached_property
    def data_url(self) -> str:
        """The bytes as a `data:` URL, or else the file's address."""
        encoded = base64.b64encode(self.data or b"").decode()
        return self.address or f"data:{self.media_type};base64,{encoded}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        size = "by URL" if self.data is None else f"{len(self.data):,} bytes"
        return f"File({self.name!r}, {self.media_type}, {size})"

    def _key(self) -> tuple[object, ...]:
        return self.data, self.address, self.media_type, self.name


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a device or a pipe may never end
            raise ValueError(f"Cannot read {path}: it is not a regular file.")
        _check_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None


def _check_size(size: int, name: str) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        problem = f"over the limit of {MAX_FILE_BYTES // 10**6} MB" if size else "empty"
        raise ValueError(f"{name} is {problem}.")


def _checked_type(media_type: str) -> str:
    bare = str(media_type).partition(";")[0].strip().lower()
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", bare, re.ASCII):
        raise ValueError(f'media_type must be like "application/pdf", not {media_type!r}.')
    return bare


def _type_of(data: bytes, name: str) -> str:
    import filetype

    named, sniffed = mimetypes.guess_type(name)[0] or "", filetype.guess_mime(data)
    # Some signatures are two letters, with which a text may also begin.
    if sniffed and (sniffed == PDF or b"\0" in data[:4096]):
        return str(sniffed)
    if _TEXT.fullmatch(named) or named == PDF or named.startswith("image/"):
        return named
    if _decode(data) is not None:
        return "text/plain"
    return sniffed or named or "application/octet-stream"


def _decode(data: bytes) -> str | None:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(data, encoding_era=era, max_bytes=len(data))["encoding"]
    return encoding and re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))
