"""Tells which end users a trace names, wherever its sender has put their ids."""

import re
from typing import Any

from learning.formats.entries import RawRecord
from learning.types.json_values import parse_if_json

# Such as `user`, `userId`, `User ID`, `end_user_id` and `user.id`.
_USER_FIELD = re.compile(
    r"(?:^|\.)(?:(?:end|langfuse)[._ -]?)?user(?:[._ -]?id)?$|(?:^|\.)safety_identifier$",
    re.IGNORECASE,
)
# The fields of a record that may hold its request or metadata. Messages are never among them,
# since a tool call's `user_id` may be anyone's.
_WRAPPERS = ("request", "body", "input", "model_parameters", "metadata", "user")


def users_named(user_id: str, metadata: dict[str, Any] | None) -> set[str]:
    """Return the ids in a trace's own field for the user, and in such fields of its metadata."""
    users = {user_id}
    objects = [("", metadata or {})]
    while objects:
        prefix, fields = objects.pop()
        for name, value in fields.items():
            if isinstance(value, dict):
                objects.append((f"{prefix}{name}.", value))
            elif _is_user_id(prefix + name, value):
                users.add(str(value))
    return users - {""}


def users_in_record(raw: RawRecord) -> set[str]:
    """Return the users that a record names as it was sent, in fields that a trace may not keep."""
    if raw.format != "json":
        return set()

    users = set()
    candidates: list[tuple[str, Any]] = [("", raw.data.decode(errors="replace"))]
    while candidates:
        prefix, candidate = candidates.pop()
        fields = parse_if_json(candidate)
        if not isinstance(fields, dict):
            continue
        for name, value in fields.items():
            if _is_user_id(prefix + name, value):
                users.add(str(value))
            elif name in _WRAPPERS:
                candidates.append((f"{name}.", value))
    return users - {""}


def _is_user_id(path: str, value: object) -> bool:
    return type(value) in (str, int) and bool(_USER_FIELD.search(path))
