"""A conversation as its page shows it: each tool call with its result."""

import json
import re
from collections.abc import Sequence
from typing import Any

from learning.types import Message, text_of
from learning.types.json_values import as_text, unwrap

_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")
_FOLDED_FROM = 400


def chat_rows(messages: Sequence[Message]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    unanswered: list[dict[str, Any]] = []
    for position, message in enumerate(messages):
        if message["role"] == "tool" and unanswered:
            # Some agents give every call the same id, or none, so the order decides then.
            named = (card for card in unanswered if card["id"] == message.get("tool_call_id"))
            card = next(named, unanswered[0])
            unanswered = [other for other in unanswered if other is not card]
            result = _indented(text_of(message) if _is_text(message) else message.get("content"))
            card |= {"result": result, "folded": len(result) > _FOLDED_FROM, "answered": True}
            continue
        cards = [_card(call) for call in message.get("tool_calls") or []]
        unanswered = list(cards)
        rows.append({"position": position, "message": message, "cards": cards} | _parts(message))
    return rows


def _is_text(message: Message) -> bool:
    content = message.get("content")
    return not isinstance(content, list) or all("text" in part for part in content)


def _indented(value: Any) -> str:
    parsed = unwrap(value)
    if isinstance(parsed, dict | list):
        return json.dumps(parsed, indent=2, ensure_ascii=False)
    return as_text(value or "")


def _card(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else {"arguments": call}
    arguments = unwrap(function.get("arguments"))
    # As text, since a browser's numbers cannot hold a long id.
    typed = {k: as_text(v) for k, v in arguments.items()} if isinstance(arguments, dict) else {}
    return {
        "id": call.get("id"),
        "name": as_text(function.get("name") or "tool"),
        "arguments": _indented(function.get("arguments")),
        "typed": json.dumps(typed),
    }


def _parts(message: Message) -> dict[str, list[Any]]:
    """An image at an address is only linked, because loading it would tell its host."""
    content = message.get("content")
    found = dict[str, list[Any]](images=[], links=[], others=[])
    for part in content if isinstance(content, list) else ():
        image = part.get("image_url")
        url = str(image.get("url") if isinstance(image, dict) else image)
        if _INLINE_IMAGE.match(url):
            found["images"].append(url)
        elif url.startswith(("https://", "http://")):
            found["links"].append(url)
        elif not isinstance(part.get("text"), str):
            found["others"].append(part)
    return found
