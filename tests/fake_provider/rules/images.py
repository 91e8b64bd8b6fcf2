"""An image's type and size, from its header."""

from struct import unpack_from


def measure(image):
    """Return the media type (None if unknown) and the longer side (0 if it was not read)."""
    if image.startswith(b"\x89PNG") and len(image) >= 24:
        return "image/png", max(unpack_from(">II", image, 16))
    if image.startswith(b"GIF8") and len(image) >= 10:
        return "image/gif", max(unpack_from("<HH", image, 6))
    if image.startswith(b"\xff\xd8"):
        at = 2
        while at + 9 <= len(image):
            if image[at + 1] in (0xC0, 0xC1, 0xC2):  # a frame header
                return "image/jpeg", max(unpack_from(">HH", image, at + 5))
            at += 2 + unpack_from(">H", image, at + 2)[0]
    return "image/webp" if image[8:12] == b"WEBP" else None, 0
