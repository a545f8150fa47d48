"""Log lines: one JSON object each, or a plain sentence where a person is watching."""

import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("spherule")
# The id of the current request or job, which is added to every log line.
context: ContextVar[dict[str, str] | None] = ContextVar("context", default=None)


def _fields_of(record: logging.LogRecord) -> dict[str, Any]:
    """The context, and what the logging call gave as `extra={"fields": ...}`."""
    return (context.get() or {}) | getattr(record, "fields", {})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **_fields_of(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line).decode()


class PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        pairs = (f"{name}={value}" for name, value in _fields_of(record).items())
        return " ".join(["spherule:", record.message, *pairs])


def configure(level: str) -> None:
    """Log to standard error: our lines from `level` up, and libraries' from warnings up."""
    handler = logging.StreamHandler()
    handler.setFormatter(PlainFormatter() if sys.stderr.isatty() else JsonFormatter())
    handler.addFilter(lambda line: line.levelno >= logging.WARNING or line.name == log.name)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    log.setLevel(level.upper())
