"""Assigns each trace to the training, the validation or the held-out split."""

from django.db import transaction

from learning.types import Conversation, digest
from webapp.projects.models import Project
from webapp.traces.models import Split

_HELD_OUT_SHARE = 0.15
_VALIDATION_SHARE = 0.10
_HEX_DIGITS = 8


def split_of(conversation: Conversation, group: str) -> Split:
    """Choose a split by a hash of the group or, with no group, of the conversation's opening.

    This is part of the stored format: a change here would move old questions to another split.
    """
    key = ["group", group] if group else ["opening", conversation.opening]
    leading_digits = digest(key)[:_HEX_DIGITS]
    fraction = int(leading_digits, 16) / 16**_HEX_DIGITS
    if fraction < _HELD_OUT_SHARE:
        return Split.HELD_OUT
    if fraction < _HELD_OUT_SHARE + _VALIDATION_SHARE:
        return Split.VALIDATION
    return Split.TRAIN


@transaction.atomic
def fix_splits(project: Project) -> None:
    """Keep each of the project's traces in its present split for good."""
    project.lock()
    project.traces.filter(split_fixed=False).update(split_fixed=True)
