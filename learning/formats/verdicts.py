"""The ways in which files spell good and bad."""

import re

_OPPOSITES = (
    ("good", "bad"),
    ("yes", "no"),
    ("y", "n"),
    ("true", "false"),
    ("1", "0"),
    ("1.0", "0.0"),
    ("+1", "-1"),
    ("pass", "fail"),
    ("passed", "failed"),
    ("ok", "bad"),
    ("correct", "incorrect"),
    ("right", "wrong"),
    ("positive", "negative"),
    ("up", "down"),
    ("thumbsup", "thumbsdown"),
    ("like", "dislike"),
    ("👍", "👎"),
)
_GOOD = {good for good, _ in _OPPOSITES}
_BAD = {bad for _, bad in _OPPOSITES}
# The hyphen in "thumbs-up" is a separator, and the one in "-1" is not.
_SEPARATOR = re.compile(r"[\s_]|(?<=\w)-")


def verdict_of(value: object) -> str | None:
    """Return "good" or "bad", or None for a value that spells neither."""
    spelling = _SEPARATOR.sub("", str(value).casefold())
    if spelling in _GOOD:
        return "good"
    if spelling in _BAD:
        return "bad"
    return None
