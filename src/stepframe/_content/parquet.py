"""Reading only as much of a Parquet file as is needed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

MAX_LOADED_ROWS = 1_000_000
_SAMPLED_FROM = 2_000_000  # rows; a row group has to be decoded from its start


def _open(path: Path) -> Any:
    try:
        import pyarrow.parquet as pq
    except ImportError:
        raise ImportError('A Parquet table needs: pip install "stepframe[analysis]"') from None
    return pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def length(path: Path) -> int:
    with _open(path) as file:
        return int(file.metadata.num_rows)


def empty(path: Path) -> Any:
    with _open(path) as file:
        return file.schema_arrow.empty_table()


def loaded(path: Path) -> Any:
    if (rows := length(path)) > MAX_LOADED_ROWS:
        raise ValueError(
            f"This table is a file of {rows:,} rows, and no more than {MAX_LOADED_ROWS:,} are "
            "loaded. Narrow it with a query, and use the result."
        )
    with _open(path) as file:
        return file.read()


def _groups(file: Any) -> list[range]:
    sizes = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def sampled_ranges(path: Path) -> list[range]:
    """The rows of a few row groups, from the first to the last."""
    with _open(path) as file:
        groups = [group for group in _groups(file) if group]
    count = min(max(_SAMPLED_FROM // max(map(len, groups)), 2), len(groups))
    return [groups[at * (len(groups) - 1) // max(count - 1, 1)] for at in range(count)]


def take(path: Path, rows: Sequence[int], columns: int | None) -> Any:
    """Those rows, which are in rising order, as an Arrow table."""
    import pyarrow as pa

    with _open(path) as file:
        names, parts = file.schema_arrow.names[:columns], list[Any]()
        for at, group in enumerate(_groups(file)):
            if wanted := _within(rows, group.start, group.stop):
                parts += picked(file.iter_batches(8192, [at], names), wanted, group.start)
        return pa.Table.from_batches(parts) if parts else file.schema_arrow.empty_table()


def picked(batches: Iterable[Any], rows: Sequence[int], start: int = 0) -> Iterator[Any]:
    """Those rows of Arrow batches. A table's own `take` would first join all of its chunks."""
    for batch in batches:
        if wanted := _within(rows, start, start + len(batch)):
            try:
                yield batch.take([row - start for row in wanted])
            except NotImplementedError:  # it has no kernel for string views
                yield from (batch.slice(row - start, 1) for row in wanted)
        if (start := start + len(batch)) > rows[-1]:
            return


def _within(rows: Sequence[int], start: int, stop: int) -> Sequence[int]:
    return rows[bisect_left(rows, start) : bisect_left(rows, stop)]
