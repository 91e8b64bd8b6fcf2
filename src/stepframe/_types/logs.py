"""The library's logger, which prints nothing until a program configures logging."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


@cache
def log() -> logging.Logger:
    import logging  # a tenth of our import time, and most programs never log

    logger = logging.getLogger("stepframe")
    logger.addHandler(logging.NullHandler())
    return logger
