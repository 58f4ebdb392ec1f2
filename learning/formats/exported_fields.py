"""Tells the fields that an export adds to a trace from a sender's own of the same names.

They are told apart by their shapes, and a sender's field goes into the metadata.
"""

import re
from collections.abc import Callable
from typing import Any

from learning.formats.parts import is_list_of_objects
from learning.types import RequestSettings


def _are_labels(value: object) -> bool:
    return is_list_of_objects(value) and all("verdict" in item for item in value)


def _are_calls(value: object) -> bool:
    return is_list_of_objects(value) and all("turn" in item for item in value)


def _are_texts(value: object) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(item, str) for item in value)


def _is_proposal(value: object) -> bool:
    return isinstance(value, dict) and "judge_error" in value


def are_settings(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return value.keys() <= RequestSettings.model_fields.keys()


def _are_settings_by_turn(value: object) -> bool:
    """Tell whether a value maps the positions of turns to request settings."""
    if not isinstance(value, dict):
        return False
    return all(
        re.fullmatch("[0-9]{1,9}", turn) and are_settings(settings)
        for turn, settings in value.items()
    )


EXPORTED_SHAPES: dict[str, Callable[[Any], bool]] = {
    "labels": _are_labels,
    "calls": _are_calls,
    "scores": lambda value: isinstance(value, dict),
    "warnings": _are_texts,
    "linked": _are_texts,
    "proposed_wrong_turn": _is_proposal,
    "incomplete": lambda value: isinstance(value, bool),
    "request_settings": are_settings,
    "request_settings_history": _are_settings_by_turn,
}
