"""Tells a label from a short sentence, and compares labels exactly."""

import re

from learning.rewards.meaning.words import quoted, words_in
from learning.rewards.score import Score
from learning.types import Prompt

_MOST_WORDS = 4
_MOST_UNSPACED_CHARACTERS = 10
_LONGEST = 100
_NEAR_MISS = 0.25
# These stay labels with a full stop after them: "B." and "card_lost.".
_CODE_NAME = re.compile(r"([A-Z]|\w+_\w+)\.?")
_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’)]?$")
# These make a clause of a phrase that has no full stop: "it opens at nine", "yes, until nine".
_CLAUSE = re.compile(
    r"^(yes|no|sure|sorry|ok|okay),|^(yes|thanks|please) |\w['’](re|ll|ve|m) "
    r"|^(i|(?-i:[Ii]t)|that|there|he|she)['’ ]|\b(you|your|we|they|is|are|was|were) |\w will ",
    re.IGNORECASE,
)
# Chinese and Japanese put no spaces between words.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]")
_BEFORE_OPTION = r"(^[-*\d.) \t]*|[:,|/\"'`(] ?|\bor )"
_AFTER_OPTION = r"(\.?$| ?[:,|/\"'`)]| or\b| - )"


def is_label(text: str, prompt: Prompt) -> bool:
    """Return whether a reference is a name from a fixed set, which a program may match."""
    if "\n" in text or len(text) > _LONGEST:
        return False
    if _CODE_NAME.fullmatch(text):
        return True

    is_sentence = _SENTENCE_END.search(text) or _CLAUSE.search(text)
    has_few_words = len(text.split()) <= _MOST_WORDS
    has_few_characters = len(_UNSPACED.findall(text)) <= _MOST_UNSPACED_CHARACTERS
    if not is_sentence and has_few_words and has_few_characters:
        return True
    return is_offered(text, prompt)


def score_label(reference: str, reply: str) -> Score:
    """Give 1 for the exact label, and a little for one that differs only in case or signs."""
    if reply == reference:
        return Score(1.0, "The label is right.")

    reference_words = words_in(reference)
    if reference_words and words_in(reply) == reference_words:
        return Score(_NEAR_MISS, f"It writes the label {quoted(reference)} as {quoted(reply)}.")
    return Score(0.0, f"The label is {quoted(reference)}, not {quoted(reply)}.")


def is_offered(text: str, prompt: Prompt) -> bool:
    """Return whether the system prompt lists the text as an option."""
    # A whole sentence that stands in the prompt is a fact or a script, which may be reworded.
    if " " in text and _SENTENCE_END.search(text):
        return False

    escaped = re.escape(text.removesuffix("."))
    option = re.compile(_BEFORE_OPTION + escaped + _AFTER_OPTION, re.MULTILINE)
    return any(option.search(rule) for rule in prompt.conversation.system_prompts)
