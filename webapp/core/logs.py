"""Formats log lines as text or JSON, with secrets taken out."""

import json
import logging
import os
import re
from datetime import UTC, datetime

_SECRETS = re.compile(
    r"\btw_[\w-]{20,}|\bsk-[\w-]{8,}|(?<=Bearer )\S{8,}"
    r"|(?<=/setup/)[^/\s]+|(?<=/invitations/)[^/\s]{20,}|(?<=://)[^/@\s]*:[^/\s]+(?=@)"
)
_SECRET_VARIABLE_ENDINGS = ("_KEY", "_SECRET", "_TOKEN", "_PASSWORD")
_SHORTEST_SECRET = 8
_EXTRA_FIELDS = ("job", "job_id", "state", "route", "status", "milliseconds")


def without_secrets(text: str) -> str:
    """Blank API keys, one-time links, passwords in URLs, and the environment's secrets."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and name.endswith(_SECRET_VARIABLE_ENDINGS):
            text = text.replace(value, "…")
    return _SECRETS.sub("…", text)


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json:
            return without_secrets(super().format(record))
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": without_secrets(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = without_secrets(self.formatException(record.exc_info))
        extra = {name: getattr(record, name) for name in _EXTRA_FIELDS if hasattr(record, name)}
        return json.dumps(line | extra, default=str)
