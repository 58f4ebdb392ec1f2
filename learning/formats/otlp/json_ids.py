"""Converts trace and span ids, which OTLP's JSON has in hex and protobuf's own JSON in base64."""

import base64
import re
from typing import Any

from learning.formats.parts import Json

_ID_FIELD = re.compile(r"(trace|span|parent_?span)_?id", re.IGNORECASE)
_HEX_ID = re.compile(r"([0-9a-fA-F]{16}){1,2}")


def with_hex_ids(value: Any) -> Any:
    """Return protobuf's JSON with the ids in hex, at any depth."""
    if isinstance(value, list):
        return [with_hex_ids(item) for item in value]
    if not isinstance(value, dict):
        return value

    converted = {}
    for name, item in value.items():
        if _ID_FIELD.fullmatch(name):
            converted[name] = base64.b64decode(item).hex()
        else:
            converted[name] = with_hex_ids(item)
    return converted


def with_base64_ids(item: Json) -> Json:
    """Return a span or log record with its ids in base64. Some tools write them so already."""
    links = item.get("links") or []
    converted = item | {"links": [with_base64_ids(link) for link in links]}
    for name, value in item.items():
        if not _ID_FIELD.fullmatch(name):
            continue
        if isinstance(value, str) and _HEX_ID.fullmatch(value):
            id_bytes = bytes.fromhex(value)
            converted[name] = base64.b64encode(id_bytes).decode()
    return converted
