"""The settings of a turn that is known only from a later request's history."""

from learning.types import Message, Reply, RequestSettings
from learning.types.json_values import unwrap


def as_inherited(settings: RequestSettings, message: Message) -> RequestSettings:
    """Drop what the recorded reply shows that its own request cannot have asked for."""
    if settings.tool_choice in (None, "auto") and settings.json_schema is None:
        return settings
    reply = Reply.of(message)
    dropped = []
    # A forced call is for one turn, so it says nothing of the earlier ones.
    if settings.forces_a_call or (settings.tool_choice == "none" and reply.calls):
        dropped.append("tool_choice")
    if reply.calls or not isinstance(unwrap(reply.content), dict | list):
        dropped.append("response_format")
    return settings.model_copy(update=dict.fromkeys(dropped)) if dropped else settings
