"""Tells what kind of reply a task expects, from its prompt and from what production answered.

A run asks this of every task, so it runs no model.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from learning.rewards.grounding.recorded import RecordedJson
from learning.rewards.grounding.sources import Sources, is_document
from learning.rewards.meaning.json_replies import is_json
from learning.rewards.meaning.labels import is_label
from learning.rewards.meaning.words import is_function_word, words_in
from learning.types import Message, Task, text_of
from learning.types.conversation import SYSTEM_ROLES

_SHARE_DRAWN_FROM_MESSAGES = 0.25
_SHARE_DRAWN_FROM_SYSTEM_PROMPT = 0.6
_LETTERS_COMPARED = 5
_ASKS_FOR_JSON = re.compile(
    r"(^|[.!:] )(always |only )?(answer|reply|respond|return|output|turn|convert|extract|give)\b"
    r"[^.\n]{0,80}\bJSON\b",
    re.IGNORECASE | re.MULTILINE,
)
_ASKS_FOR_A_CLASS = re.compile(r"\b(classif|categori[sz]|sentiment)", re.IGNORECASE)


class Expected(Enum):
    """The kind of reply that a task expects."""

    JSON = auto()
    PROSE = auto()
    """Free text that draws on a document in the prompt."""
    OTHER = auto()
    """Anything that the prompt cannot support, such as a class label or small talk."""


def expected_of(task: Task, messages: Sequence[Message] | None = None) -> Expected:
    """Return what the task expects as text. `messages` are the prompt's, unless an episode's."""
    prompt = task.prompt
    if task.recorded_reply.calls:
        return Expected.OTHER

    recorded = task.recorded_reply.content
    messages = prompt.messages if messages is None else messages
    if is_json(recorded.strip()):
        # A reward for copied values would teach a classifier to copy words. Where there is
        # nothing to extract, it would teach invention.
        is_extraction = RecordedJson(recorded, Sources.of(messages)).draws_on_the_input()
        return Expected.JSON if is_extraction else Expected.OTHER
    if prompt.settings.json_schema is not None:
        return Expected.OTHER if asks_for_a_class(messages) else Expected.JSON

    # A system prompt may be long, and the plain search is much faster than the pattern.
    about_json = [text for text in prompt.conversation.system_prompts if "json" in text.lower()]
    if not prompt.tools and any(_ASKS_FOR_JSON.search(text) for text in about_json):
        return Expected.OTHER if asks_for_a_class(messages) else Expected.JSON

    if recorded and is_label(recorded, prompt):
        return Expected.OTHER
    if _draws_on_a_document(recorded, messages):
        return Expected.PROSE
    return Expected.OTHER


def asks_for_a_class(messages: Sequence[Message]) -> bool:
    """Say whether the prompt reads as a classifier's, for where production's JSON cannot show."""
    return _ASKS_FOR_A_CLASS.search(Sources.of(messages).format_text) is not None


def _draws_on_a_document(recorded: str, messages: Sequence[Message]) -> bool:
    """Say whether there is a document, and production's reply, if known, takes words from it.

    A story, a translation or a chat under long instructions takes few.
    """
    documents = [message for message in messages if is_document(message)]
    if not documents:
        return False
    if not recorded:
        return True

    others = [message for message in documents if message["role"] not in SYSTEM_ROLES]
    if _share_found(recorded, others) >= _SHARE_DRAWN_FROM_MESSAGES:
        return True
    return _share_found(recorded, documents) >= _SHARE_DRAWN_FROM_SYSTEM_PROMPT


def _share_found(reply: str, documents: Sequence[Message]) -> float:
    """Return the share of the reply's content words whose first letters occur in the documents."""
    beginnings = {
        word[:_LETTERS_COMPARED] for word in words_in(reply) if not is_function_word(word)
    }
    if not beginnings:
        return 0.0

    text = "\n".join(text_of(message) for message in documents).casefold()
    return sum(beginning in text for beginning in beginnings) / len(beginnings)
