"""Log lines, as text or JSON, with secrets taken out."""

import json
import logging
import os
import re
from datetime import UTC, datetime

_SECRETS = re.compile(
    r"\btw_[\w-]{20,}|\bsk-[\w-]{8,}|(?<=Bearer )\S{8,}"
    r"|(?<=/setup/)[^/\s]+|(?<=/invitations/)[^/\s]{20,}|(?<=://)[^/@\s]*:[^/\s]+(?=@)"
)
_FIELDS = ("job", "job_id", "state", "route", "status", "milliseconds")


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and name.endswith(("_KEY", "_SECRET", "_TOKEN", "_PASSWORD")):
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
        known = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        return json.dumps(line | known, default=str)
