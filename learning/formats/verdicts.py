"""The ways in which files spell good and bad."""

import re

_GOOD = "good yes y true 1 1.0 +1 pass passed ok correct right positive up thumbsup like 👍"
_BAD = "bad no n false 0 0.0 -1 fail failed incorrect wrong negative down thumbsdown dislike 👎"
_VERDICTS = dict.fromkeys(_GOOD.split(), "good") | dict.fromkeys(_BAD.split(), "bad")
# The hyphen in "thumbs-up" is a separator, and the one in "-1" is not.
_SEPARATOR = re.compile(r"[\s_]|(?<=\w)-")


def verdict_of(value: object) -> str | None:
    """Return "good" or "bad", or None for a value that spells neither."""
    spelling = _SEPARATOR.sub("", str(value).casefold())
    return _VERDICTS.get(spelling)
