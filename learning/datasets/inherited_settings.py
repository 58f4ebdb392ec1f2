"""The settings of a turn that is known only from a later request's history."""

from learning.types import Message, Reply, RequestSettings
from learning.types.json_values import parse_if_json


def as_inherited(settings: RequestSettings, message: Message) -> RequestSettings:
    """Return a later request's settings, without those that the recorded reply rules out."""
    if settings.tool_choice in (None, "auto") and settings.json_schema is None:
        return settings

    reply = Reply.of(message)
    cleared: dict[str, None] = {}
    # A forced call is for one turn, so it says nothing of the earlier ones.
    called_though_forbidden = settings.tool_choice == "none" and bool(reply.calls)
    if settings.forces_a_call or called_though_forbidden:
        cleared["tool_choice"] = None
    if reply.calls or not _is_json(reply.content):
        cleared["response_format"] = None

    if not cleared:
        return settings
    return settings.model_copy(update=cleared)


def _is_json(text: str) -> bool:
    return isinstance(parse_if_json(text), dict | list)
