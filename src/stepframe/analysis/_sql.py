"""The `sql` tool: one query on a thread of its own, which can be stopped."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from stepframe._settings import checked_number
from stepframe._tools.context import ToolContext
from stepframe.analysis._query import Limits, Query


def make_sql(
    *,
    max_seconds: float = 60,
    max_memory_mb: int = 2000,
    max_rows: int = 1_000_000,
    max_result_mb: int = 250,
) -> Callable[[str, ToolContext], Coroutine[Any, Any, pd.DataFrame]]:
    """The `sql` tool with other limits. Past any of them, the model gets an error result.

    Args:
        max_seconds: How long one query may take.
        max_memory_mb: DuckDB's `memory_limit` for one query.
        max_rows: The most rows in a result.
        max_result_mb: The largest result, as Arrow holds it.
    """
    limits = Limits(
        checked_number("max_seconds", max_seconds, 0.001, whole=False),
        checked_number("max_memory_mb", max_memory_mb, 1),
        checked_number("max_rows", max_rows, 1),
        checked_number("max_result_mb", max_result_mb, 1),
    )

    # Async, since that is the kind of tool that both drivers can cancel.
    async def sql(query: str, context: ToolContext) -> pd.DataFrame:
        """Run one DuckDB SELECT. Use a table's name or handle as its name in the query.

        The result is a new table with a handle. Let the query count, sum, sort and filter.
        """
        running = Query(query, context.tables, limits)
        threads = ThreadPoolExecutor(2, "stepframe-sql")
        result = asyncio.wrap_future(threads.submit(running.run))
        threads.submit(running.watch)
        threads.shutdown(wait=False)
        try:
            await asyncio.wait([result], timeout=limits.seconds)
            if not result.done():  # the turn need not wait for DuckDB to notice
                raise running.timeout()
            return result.result()
        finally:
            running.stop()
            result.cancel()

    return sql


sql = make_sql()
