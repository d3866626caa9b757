"""Shows ringleader's log, which is otherwise the program's to configure."""

import datetime
import json
import logging

from ringleader.cluster.config.environment import variable
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import listing, quoted

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "time": when.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def is_json() -> bool:
    """Whether `RINGLEADER_LOG_FORMAT` asks for JSON."""
    return _choice("RINGLEADER_LOG_FORMAT", FORMATS) == "json"


def show(default_level: str = "") -> None:
    """Log to standard error, if the variables or a default level ask for it."""
    level, as_json = _choice("RINGLEADER_LOG_LEVEL", LEVELS) or default_level, is_json()
    logger = logging.getLogger("ringleader")
    if level:
        logger.setLevel(level.upper())
    if (level or as_json) and not logger.hasHandlers():
        handler = logging.StreamHandler()
        plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        handler.setFormatter(_JsonFormatter() if as_json else plain)
        logger.addHandler(handler)


def _choice(name: str, choices: tuple[str, ...]) -> str:
    if (value := variable(name).lower()) and value not in choices:
        raise InvalidArgumentError(f"{name} must be one of {listing(choices)}, not {quoted(value)}")
    return value
