"""The vocabulary shared by the library, the database and the screens."""

from learning.types.conversation import (
    Conversation,
    Message,
    digest,
    is_plain_text,
    is_text,
    text_of,
    with_system_prompts,
    without_system_messages,
)
from learning.types.prompt import Prompt
from learning.types.reply import Reply
from learning.types.request import RequestSettings
from learning.types.rollout import Ending, Rollout, Trajectory
from learning.types.task import Answer, Reference, SftExample, Task

__all__ = [
    "Answer",
    "Conversation",
    "Ending",
    "Message",
    "Prompt",
    "Reference",
    "Reply",
    "RequestSettings",
    "Rollout",
    "SftExample",
    "Task",
    "Trajectory",
    "digest",
    "is_plain_text",
    "is_text",
    "without_system_messages",
    "text_of",
    "with_system_prompts",
]
