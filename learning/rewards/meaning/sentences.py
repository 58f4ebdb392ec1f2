"""Splits a text into the claims that an entailment model checks one at a time."""

import re
import textwrap

from learning.rewards.meaning.words import (
    is_function_word,
    is_negated,
    term_overlap,
    terms_in,
    words_in,
)

_BOUNDARY = re.compile(r"(?<=[.!?;])\s+|(?<=[。！？])|\n+|,? but (?=\w+ \w+ \w+)")
_ABBREVIATION = re.compile(r"\b(Mrs?|Ms|Dr|Prof|St|vs|approx|e\.g|i\.e|[A-Z])\.$")
_MARKUP = re.compile(r"^[ \t]*([-*•]|#+|\d+[.)]) +|\*\*", re.MULTILINE)
_COURTESY_PHRASE = re.compile(r"no (problem|worries)|(don['’]t|do not) hesitate", re.IGNORECASE)
_COURTESY_WORD = re.compile(
    r"hi|hello|thanks?|welcome|sure|certainly|course|ok|okay|alright|great|good|nice|wonderful"
    r"|perfect|day|questions?|sorry|apologi[sz]e|inconvenience|happy|glad|hope|helps?"
    r"|assist|assistance|let|know|if|need|any|anything|else|other|more|further|feel|free|ask"
    r"|asking|reach|out|enjoy|today|just|goodbye|bye|safe|travels|very|much"
)
# "It is free" is made of courteous words, so a courtesy must also have one of these.
_COURTESY_CUE = re.compile(
    r"\b(hi|hello|thanks?|welcome|sure|certainly|of course|ok|okay|alright|sorry|apologi[sz]e"
    r"|happy|glad|hope|help|assist\w*|let \w+ know|feel free|anything else|questions?|enjoy"
    r"|have a|goodbye|bye|safe travels)\b|^(great|perfect|wonderful)\b",
    re.IGNORECASE,
)
_LONGEST_ABBREVIATION = 10
_LONGEST_PASSAGE = 350


def claims_in(text: str) -> list[str]:
    """Return the distinct sentences, without courtesies unless there is nothing else."""
    sentences = _sentences_in(text)
    claims: list[str] = []
    for sentence in [each for each in sentences if not _is_courtesy(each)] or sentences:
        # "No." and "It is false that:" mean little without what follows them.
        if claims and (claims[-1].endswith(":") or words_in(claims[-1]) in (["yes"], ["no"])):
            claims[-1] += f" {sentence}"
        else:
            claims.append(sentence)
    parts = [part for claim in claims for part in textwrap.wrap(claim, _LONGEST_PASSAGE)]
    return list(dict.fromkeys(parts))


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


def _sentences_in(text: str) -> list[str]:
    sentences: list[str] = []
    for piece in _BOUNDARY.split(_MARKUP.sub("", text)):
        if sentences and _ABBREVIATION.search(sentences[-1][-_LONGEST_ABBREVIATION:]):
            sentences[-1] += f" {piece}"
        elif words_in(piece):
            sentences.append(piece.strip())
    return sentences or [text]


def _is_courtesy(sentence: str) -> bool:
    plain = _COURTESY_PHRASE.sub("thanks", sentence)
    if is_negated(plain) or not _COURTESY_CUE.search(plain):
        return False
    return all(is_function_word(word) or _COURTESY_WORD.fullmatch(word) for word in words_in(plain))
