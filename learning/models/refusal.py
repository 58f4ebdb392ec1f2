"""The error for a conversation that a model's chat template cannot write."""

from learning.errors import UserError


class TemplateRefusal(UserError):
    """The chat template forbids something, or would silently leave it out.

    The message names the cause and quotes no conversation, so refusals can be counted by it.
    """
