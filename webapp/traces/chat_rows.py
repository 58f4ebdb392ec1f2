"""Lays a conversation out for a page, with each tool call beside its result."""

import json
import re
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from learning.types import Message, text_of
from learning.types.json_size import values_by_level
from learning.types.json_values import MAX_DEPTH, as_text, parse_if_json, storable_text
from webapp.core.indented_json import indented_json

_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")
_MAX_UNFOLDED_CHARACTERS = 400


class ToolCard(TypedDict):
    """A tool call as a page shows it. The last three keys are there once it has a result."""

    id: object
    name: str
    arguments: str
    typed: str
    """A JSON object of each argument as text, with which the form for corrections is filled in."""
    answered: NotRequired[bool]
    result: NotRequired[str]
    folded: NotRequired[bool]


def chat_rows(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Return a row for each message, except that a tool's result goes on the card of its call.

    A row has the message and its position, its `cards`, and the parts of its content that are not
    text: `images`, `links` and `others`.
    """
    rows = []
    unanswered: list[ToolCard] = []
    for position, message in enumerate(messages):
        if message["role"] == "tool" and unanswered:
            card = unanswered.pop(_index_of_call(unanswered, message))
            _add_result(card, message)
            continue

        cards = [_tool_card(call) for call in message.get("tool_calls") or []]
        unanswered = list(cards)
        row = {"position": position, "message": message, "cards": cards}
        rows.append(row | _non_text_parts(message))
    return rows


def _index_of_call(cards: list[ToolCard], result: Message) -> int:
    for index, card in enumerate(cards):
        if card["id"] == result.get("tool_call_id"):
            return index
    # Some agents give every call the same id, or none, so the order decides then.
    return 0


def _add_result(card: ToolCard, message: Message) -> None:
    content = text_of(message) if _is_text(message) else message.get("content")
    result = _indented(content)
    card["answered"] = True
    card["result"] = result
    card["folded"] = len(result) > _MAX_UNFOLDED_CHARACTERS


def _is_text(message: Message) -> bool:
    content = message.get("content")
    if not isinstance(content, list):
        return True
    return all("text" in part for part in content)


def _parsed_unless_deep(value: Any) -> Any:
    """Parse JSON text, unless it is nested so deeply that writing it again could fail."""
    parsed = parse_if_json(value)
    depth = sum(1 for _ in values_by_level(parsed))
    return parsed if depth <= MAX_DEPTH else value


def _indented(value: Any) -> str:
    parsed = _parsed_unless_deep(value)
    if isinstance(parsed, dict | list):
        # An escape can stand for half of a character, which a page cannot hold.
        return storable_text(indented_json(parsed))
    return as_text(value or "")


def _tool_card(call: dict[str, Any]) -> ToolCard:
    function = call.get("function")
    if not isinstance(function, dict):
        function = {"arguments": call}

    # The values go to the page as text, since a browser's numbers cannot hold a long id.
    arguments = _parsed_unless_deep(function.get("arguments"))
    arguments_as_text = {}
    if isinstance(arguments, dict):
        arguments_as_text = {name: as_text(value) for name, value in arguments.items()}

    return ToolCard(
        id=call.get("id"),
        name=as_text(function.get("name") or "tool"),
        arguments=_indented(function.get("arguments")),
        typed=json.dumps(arguments_as_text),
    )


def _non_text_parts(message: Message) -> dict[str, list[Any]]:
    """Sort the parts of a message that are not text into inline images, links and others.

    An image at an address is only linked, because loading it would tell its host.
    """
    content = message.get("content")
    parts = content if isinstance(content, list) else []

    images = []
    links = []
    others = []
    for part in parts:
        image = part.get("image_url")
        url = str(image.get("url") if isinstance(image, dict) else image)
        if _INLINE_IMAGE.match(url):
            images.append(url)
        elif url.startswith(("https://", "http://")):
            links.append(url)
        elif not isinstance(part.get("text"), str):
            others.append(part)
    return {"images": images, "links": links, "others": others}
