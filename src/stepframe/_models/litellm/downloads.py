"""Fetching the files that a provider's code made, which its reply only names.

They are asked of the server that gave the reply, with the same key, and no redirect is followed.
"""

from __future__ import annotations

from base64 import b64encode

from stepframe._models import http
from stepframe._types.errors import ModelError
from stepframe._types.json import Json

MAX_BYTES = 16_000_000  # for all the files of one reply


def remote_files(chunk: Json) -> list[Json]:
    deltas = (choice.get("delta") or {} for choice in chunk.get("choices") or ())
    files = (file for delta in deltas for file in delta.get("provider_call", {}).get("files", ()))
    return [file for file in files if "path" in file]


class Downloads:
    def __init__(self) -> None:
        self._room = MAX_BYTES

    def fill(self, files: list[Json], post: http.Post | None) -> None:
        """Give each file its `url`, as data, or else a `problem`. The reply goes on either way."""
        from email.message import Message

        if post is None:
            return
        for file in files:
            try:
                data, headers = http.get(post, file["path"], self._room)
            except ModelError as error:
                file["problem"] = str(error)
                continue
            self._room -= len(data)
            named = Message()
            named["content-disposition"] = headers.get("content-disposition", "")
            file["name"] = file.get("name") or named.get_filename()
            file["url"] = f"data:;base64,{b64encode(data).decode()}"
