"""Tools with which a model analyses tables: `sql` and `chart`. They need the `analysis` extra."""

try:
    from stepframe.analysis._chart import chart
    from stepframe.analysis._sql import make_sql, sql
except ModuleNotFoundError as error:
    raise ImportError(
        f'stepframe.analysis needs {error.name}. In the checkout, run: pip install ".[analysis]"'
    ) from None

__all__ = ["chart", "make_sql", "sql"]
