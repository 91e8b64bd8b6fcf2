"""A conversation as a JSON Lines file: a header, then one line for each row."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

import orjson

from stepframe._history.rows import Row
from stepframe._storage.codec import (
    FORMAT_VERSION,
    check_version,
    decode_line,
    decode_row,
    encode_row,
    encode_value,
)
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json


def write_file(path: str | os.PathLike[str], rows: list[Row], state: Json) -> None:
    target, rows = Path(path).expanduser().resolve(), list(rows)
    header = {"stepframe": FORMAT_VERSION, "rows": len(rows), "state": encode_value(state)}
    try:
        if target.exists() and not target.is_file():  # a rename would replace a device or a pipe
            raise HistoryError(f"Cannot save to {path}: it is not a regular file.")
        handle, draft = tempfile.mkstemp(".tmp", ".stepframe-", target.parent)  # owner-only
        try:
            with open(handle, "wb") as file:
                file.write(orjson.dumps(header) + b"\n")
                file.writelines(encode_row(row).encode() + b"\n" for row in rows)
                file.flush()
                os.fsync(handle)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
        if os.name == "posix":  # the rename is durable only once its folder is
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise HistoryError(
            f"Cannot save to {path}: {error.strerror}. Mend that, or save to another path."
        ) from None


def read_file(path: str | os.PathLike[str]) -> tuple[list[Row], Json]:
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise HistoryError(f"Cannot load {path}: {error.strerror}.") from None
    numbered = enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1)
    lines = [(f"{path}, line {number},", line) for number, line in numbered if line.strip()]
    if not lines or b'"stepframe"' not in lines[0][1]:
        raise HistoryError(
            f"{lines[0][0] if lines else f'{path}, line 1,'} is not the header that agent.save() "
            "writes. The file must be UTF-8, with one JSON object on each line. To import "
            "OpenAI-style messages, assign them to agent.messages."
        )
    where, first = lines[0]
    if version := re.search(rb'"stepframe"\s*:\s*(\d{1,9})', first):
        check_version(int(version[1]), where)  # first, since a newer header may not decode
    header = decode_line(first, where)
    if [type(header.get(key)) for key in ("stepframe", "rows", "state")] != [int, int, dict]:
        raise HistoryError(f'{where} is damaged: the header needs "stepframe", "rows" and "state".')
    rows = [decode_row(line, place) for place, line in lines[1:]]
    if len(rows) != header["rows"]:
        raise HistoryError(
            f"{lines[-1][0]} ends the file after {len(rows)} rows, but the header counts "
            f'{header["rows"]}. If you added or removed lines yourself, correct its "rows".'
        )
    return rows, header["state"]
