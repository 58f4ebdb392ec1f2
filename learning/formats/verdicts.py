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
# Only its name says whether a score of 1 is good: "toxic" is not a verdict.
_VERDICT_NAME = re.compile(r"(user|human)?(feedback|thumbs|verdict|correct|correctness|helpful)")


def names_a_verdict(score_name: str) -> bool:
    """Tell whether a tracing tool's score says, by its name, that a reply was good or bad."""
    letters = re.sub(r"[\W_]", "", score_name.lower())
    return _VERDICT_NAME.fullmatch(letters) is not None


def verdict_of(value: object) -> str | None:
    """Return "good" or "bad", or None for a value that spells neither."""
    spelling = _SEPARATOR.sub("", str(value).casefold())
    if spelling in _GOOD:
        return "good"
    if spelling in _BAD:
        return "bad"
    return None
