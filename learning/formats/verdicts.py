"""The ways in which files spell good and bad."""

import re

_GOOD = "good yes y true 1 1.0 +1 pass passed ok correct right positive up thumbsup like 👍"
_BAD = "bad no n false 0 0.0 -1 fail failed incorrect wrong negative down thumbsdown dislike 👎"
_VERDICTS = dict.fromkeys(_GOOD.split(), "good") | dict.fromkeys(_BAD.split(), "bad")


def verdict_of(value: object) -> str | None:
    return _VERDICTS.get(re.sub(r"[\s_]|(?<=\w)-", "", str(value).casefold()))
