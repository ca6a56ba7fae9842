"""Structured logs on standard error: one JSON object a line, or plain text on a terminal.

Log an event by a fixed name with its figures as fields. Never log customer ids, records or secrets.
"""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import orjson

_logger = logging.getLogger("liftstream")


def info(event: str, **fields: object) -> None:
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    _logger.warning(event, extra={"fields": fields})


def error(event: str, **fields: object) -> None:
    _logger.error(event, extra={"fields": fields})


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal or forge a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **_fields(record),
        }
        return orjson.dumps(entry, default=str, option=orjson.OPT_SERIALIZE_NUMPY).decode()


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        return printable(f"{record.levelname.lower()}: {record.getMessage()}{fields}")


class _Unrepeated(logging.Filter):
    """Lets each message of another library through once a minute. A Kafka client in an outage floods."""

    def __init__(self) -> None:
        super().__init__()
        self._minutes: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        source, minute = (record.pathname, record.lineno), record.created // 60
        repeated = record.name != _logger.name and self._minutes.get(source) == minute
        self._minutes[source] = minute
        return not repeated


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    # File names reach Python with undecodable bytes as surrogates, which JSON cannot hold.
    return {
        name: printable(value) if isinstance(value, str) else value
        for name, value in getattr(record, "fields", {}).items()
    }


def configure_logs() -> None:
    """Send our own logs, and other libraries' warnings, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if sys.stderr.isatty() else _JsonFormatter())
    handler.addFilter(_Unrepeated())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    _logger.setLevel(logging.INFO)
