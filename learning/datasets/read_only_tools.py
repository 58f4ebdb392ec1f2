"""Tells the tools that only read from those that may change something."""

import re
from collections.abc import Collection

# A word of a name in snake_case, camelCase or capitals.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING_VERB = re.compile(
    r"get|list|search|find|look|lookup|read|fetch|retrieve|query|view|show|describe"
    r"|calculate|think"
)
_WRITING_VERB = re.compile(r"add|create|update|set|save|edit|delete|remove|cancel|send|mark|run")


def looks_read_only(tool: str, read_only: Collection[str] = ()) -> bool:
    """Say whether a tool is one of `read_only`, or the first verb in its name says that it reads.

    So `get_order` and `orders.search` only read, and `add_to_list` may write.
    """
    if tool in read_only:
        return True
    words = [word.casefold() for word in _WORD.findall(tool)]
    for word in words:
        if _WRITING_VERB.fullmatch(word):
            return False
        if _READING_VERB.fullmatch(word):
            return True
    return False
