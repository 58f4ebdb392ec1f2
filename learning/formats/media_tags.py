"""The tags, such as <image>, that stand in a data set's text for the files listed beside it."""

import re
from typing import Any

from learning.formats.parts import Json, text_part

_KIND_OF_FIELD = {"images": "image", "videos": "video", "audios": "audio"}
_TAG = re.compile("(<image>|<video>|<audio>)")


def with_media_parts(messages: list[Json], record: Json) -> list[Json]:
    """Put a part in the place of each tag, so that no reply trains without what it describes."""
    files = {
        f"<{kind}>": list(record[name])
        for name, kind in _KIND_OF_FIELD.items()
        if isinstance(record.get(name), list) and record[name]
    }
    if not files:
        return messages
    return [_with_parts(message, files) for message in messages]


def _with_parts(message: Json, files: dict[str, list[Any]]) -> Json:
    """Rewrite one message, and take the files that it uses off their lists."""
    content = message.get("content")
    if not (isinstance(content, str) and any(tag in content for tag in files)):
        return message

    parts = []
    for piece in filter(None, _TAG.split(content)):
        if files.get(piece):
            kind = f"{piece.strip('<>')}_url"
            parts.append({"type": kind, kind: {"url": files[piece].pop(0)}})
        else:
            parts.append(text_part(piece))
    return message | {"content": parts}
