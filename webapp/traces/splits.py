from django.db import transaction

from learning.types import Conversation, digest
from webapp.projects.models import Project
from webapp.traces.models import Split

_HELD_OUT_SHARE = 0.15
_VALIDATION_SHARE = 0.10


def split_of(conversation: Conversation, group: str) -> Split:
    """Part of the stored format: a change here would move old questions across the split."""
    key = ["group", group] if group else ["opening", conversation.opening]
    position = int(digest(key)[:8], 16) / 16**8
    if position < _HELD_OUT_SHARE:
        return Split.HELD_OUT
    return Split.VALIDATION if position < _HELD_OUT_SHARE + _VALIDATION_SHARE else Split.TRAIN


@transaction.atomic
def fix_splits(project: Project) -> None:
    project.lock()
    project.traces.filter(split_fixed=False).update(split_fixed=True)
