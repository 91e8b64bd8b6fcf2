"""Tools with which a model analyses tables: `sql` and `chart`. They need the `analysis` extra."""

try:
    import duckdb

    from stepframe.analysis._chart import chart
    from stepframe.analysis._sql import make_sql, sql
except ModuleNotFoundError as error:
    raise ImportError(
        f'stepframe.analysis needs {error.name}. In the checkout, run: pip install ".[analysis]"'
    ) from None

if int(duckdb.__version__.partition(".")[0]) < 2:  # there, a query can still write a log file
    raise ImportError("stepframe.analysis needs DuckDB 2, and so Python 3.11 or later.")

__all__ = ["chart", "make_sql", "sql"]
