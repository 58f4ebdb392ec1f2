"""Splits a text into the claims that an entailment model checks one at a time."""

import re
import textwrap

from learning.rewards.meaning.words import is_function_word, term_overlap, terms_in, words_in

_BOUNDARY = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_ABBREVIATION = re.compile(r"\b(Mrs?|Ms|Dr|Prof|St|vs|approx|e\.g|i\.e|[A-Z])\.$")
_MARKUP = re.compile(r"^[ \t]*([-*•]|#+|\d+[.)]) +|\*\*", re.MULTILINE)
_COURTESY_WORD = re.compile(
    r"hi|hello|thanks?|welcome|sure|certainly|course|ok|okay|alright|great|good|nice|wonderful"
    r"|perfect|day|question|questions|sorry|apologi[sz]e|inconvenience|happy|glad|hope|helps?"
    r"|assist|assistance|let|know|if|need|any|anything|else|other|more|further|feel|free|ask"
    r"|asking|reach|out|enjoy|today|just|goodbye|bye|safe|travels|very|much"
)
_LONGEST_SENTENCE = 400
_LONGEST_PASSAGE = 500


def sentences_in(text: str) -> list[str]:
    """Return the sentences and list items. One that runs on is cut into parts."""
    sentences: list[str] = []
    for piece in _BOUNDARY.split(_MARKUP.sub("", text)):
        if sentences and _ABBREVIATION.search(sentences[-1]):
            sentences[-1] += f" {piece}"
        else:
            sentences.append(piece)
    return [part for whole in sentences for part in textwrap.wrap(whole, _LONGEST_SENTENCE)]


def claims_in(text: str) -> list[str]:
    """Return the distinct sentences, without courtesies unless there is nothing else."""
    sentences = list(dict.fromkeys(sentences_in(text)))
    return [sentence for sentence in sentences if not _is_courtesy(sentence)] or sentences


def passage_about(claim: str, sentences: list[str]) -> str:
    """Return the sentences most like a claim, in their order. A short text is returned whole.

    The model reads a few hundred tokens at most, and is both slower and less exact on more.
    """
    terms = terms_in(claim)
    ranked = sorted(sentences, key=lambda sentence: -term_overlap(terms, terms_in(sentence)))
    chosen = set()
    length = 0
    for sentence in ranked:
        length += len(sentence)
        if length > _LONGEST_PASSAGE:
            break
        chosen.add(sentence)
    return " ".join(sentence for sentence in sentences if sentence in chosen)


def _is_courtesy(sentence: str) -> bool:
    content_words = [word for word in words_in(sentence) if not is_function_word(word)]
    return bool(content_words) and all(map(_COURTESY_WORD.fullmatch, content_words))
