"""Puts together the tool calls of a chat stream, whose pieces providers number in many ways."""

from typing import Any

from learning.formats.parts import Json, without_keys
from learning.formats.streams.extra_fields import add_fields
from learning.types.json_values import as_text, parse_if_json


class StreamedToolCalls:
    """The tool calls of one choice, in the order in which they began."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._by_id: dict[str, Json] = {}
        self._by_index: dict[Any, Json] = {}

    def add(self, piece: Json) -> None:
        """Add one item of a delta's `tool_calls`."""
        call = self._call_continued_by(piece)
        if call is None:
            call = {"id": "", "type": "function"}
            self.calls.append(call)

        if piece.get("index") is not None:
            self._by_index[piece["index"]] = call
        if piece.get("id"):
            self._by_id[piece["id"]] = call
            call["id"] = call["id"] or piece["id"]

        add_fields(call, without_keys(piece, ("index", "id", "function")))
        extend_function(call.setdefault("function", {}), piece.get("function") or {})

    def _call_continued_by(self, piece: Json) -> Json | None:
        """Return the call that a piece belongs to, or None if it starts a new one."""
        if not self.calls:
            return None
        piece_id = piece.get("id")
        index = piece.get("index")
        function = piece.get("function") or {}
        current = self._by_index.get(index, self.calls[-1])
        has_new_index = index is not None and index not in self._by_index

        if piece_id and piece_id not in self._by_id:
            # Some servers put a fresh id on each nameless piece of one call's arguments.
            is_only_arguments = function.get("arguments") and not function.get("name")
            is_same_call = is_only_arguments and not (has_new_index or _is_whole(current))
            return current if is_same_call else None

        if piece_id and piece_id != current["id"]:
            current = self._by_id[piece_id]
        if not function.get("name"):
            return current
        if has_new_index:
            return None

        # With no id of its own, a call is known by a name that comes after a finished call.
        if _is_whole(current):
            is_repeat = piece_id and _repeats(current["function"], function)
            return current if is_repeat else None
        known_name = current["function"]["name"]
        is_another_tool = known_name not in (None, function["name"]) and not current["id"]
        return None if is_another_tool else current


def extend_function(function: Json, piece: Json) -> None:
    """Add a piece's name and arguments to a call's `function`."""
    arguments = _arguments_in(piece)
    so_far = function.get("arguments", "")
    # Some servers end with the whole call once more.
    is_repeat = piece.get("name") and arguments == so_far
    function["arguments"] = so_far if is_repeat else so_far + arguments

    name = function.get("name")
    if piece.get("name") and piece["name"] != name:
        name = (name or "") + piece["name"]
    function["name"] = name
    add_fields(function, without_keys(piece, ("name", "arguments")))


def _arguments_in(function: Json) -> str:
    """Return the arguments as text. Some servers send them as an object."""
    arguments = function.get("arguments")
    return "" if arguments is None else as_text(arguments)


def _is_whole(call: Json) -> bool:
    """Tell whether a call's arguments are a whole JSON object."""
    arguments = call["function"]["arguments"]
    return arguments.rstrip().endswith("}") and isinstance(parse_if_json(arguments), dict)


def _repeats(function: Json, piece: Json) -> bool:
    is_same_tool = piece["name"] == function["name"]
    return is_same_tool and _arguments_in(piece) in ("", function["arguments"])
