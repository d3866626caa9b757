"""Shows ringleader's log, which is otherwise the program's to configure."""

import logging

from ringleader.cluster.environment import variable
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import listing, quoted

LEVELS = ("debug", "info", "warning", "error")


def show(level: str = "") -> None:
    """Log to standard error at `level`, or at that of `RINGLEADER_LOG_LEVEL` if it is set."""
    level = (level or variable("RINGLEADER_LOG_LEVEL")).lower()
    if not level:
        return
    if level not in LEVELS:
        raise InvalidArgumentError(
            f"RINGLEADER_LOG_LEVEL must be one of {listing(LEVELS)}, not {quoted(level)}"
        )
    logger = logging.getLogger("ringleader")
    logger.setLevel(level.upper())
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
