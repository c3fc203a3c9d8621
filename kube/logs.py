"""Logging to stderr, one line for each record."""

import json
import logging
import time

from kube.text import printable

_DEBUG_FROM_VERBOSITY = 4


class FailureLog:
    """Keeps a failure that recurs from flooding the log.

    It warns once, and again when the cause changes or after `clear`. With `every_s`, it warns at
    most that often instead, which suits causes that callers choose.
    """

    def __init__(self, log: logging.Logger, every_s: float = 0) -> None:
        self._log, self._every_s = log, every_s
        self._cause = ""
        self._due_at = 0.0

    def warn(self, text: str, cause: str = "", exc_info: bool = False) -> None:
        """Logs the text if it is due. The cause is the whole text, unless it is given."""
        now, cause = time.monotonic(), cause or text
        if now >= self._due_at if self._every_s else cause != self._cause:
            self._cause, self._due_at = cause, now + self._every_s
            self._log.warning("%s", text, exc_info=exc_info)

    def clear(self) -> None:
        self._cause = ""


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Messages quote annotations and API errors, which must not be able to forge a line.
        message = printable(record.getMessage())
        line = f"{timestamp(record.created)} {record.levelname:<7} {message}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def timestamp(unix_time: float) -> str:
    seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix_time))
    return f"{seconds}.{int(unix_time % 1 * 1000):03}Z"


def _is_no_bad_request(record: logging.LogRecord) -> bool:
    kind = record.exc_info[0] if record.exc_info else None
    return kind is None or kind.__module__ != "aiohttp.http_exceptions"


def configure(verbosity: int, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # aiohttp logs a traceback for each malformed request, and anyone can send those.
    logging.getLogger("aiohttp.server").addFilter(_is_no_bad_request)
    # Libraries stay at WARNING: their debug output can hold credentials.
    level = logging.DEBUG if verbosity >= _DEBUG_FROM_VERBOSITY else logging.INFO
    for package in ("admission", "agent", "cgroups", "ctl", "extender", "kube", "netqos"):
        logging.getLogger(package).setLevel(level)
