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
    statements = [sentence for sentence in sentences if not _is_courtesy(sentence)]

    claims: list[str] = []
    for sentence in statements or sentences:
        if claims and _needs_what_follows(claims[-1]):
            claims[-1] += f" {sentence}"
        else:
            claims.append(sentence)

    parts = []
    for claim in claims:
        parts += textwrap.wrap(claim, _LONGEST_PASSAGE)
    return list(dict.fromkeys(parts))


def _needs_what_follows(claim: str) -> bool:
    """Say whether a claim means little alone, as "No." and "It is false that:" do."""
    return claim.endswith(":") or words_in(claim) in (["yes"], ["no"])


def passage_about(claim: str, sentences: list[str]) -> str:
    """Return the sentences most like a claim, in their order. A short text is returned whole.

    The model reads a few hundred tokens at most, and is both slower and less exact on more.
    """
    claim_terms = terms_in(claim)

    def likeness(sentence: str) -> float:
        return term_overlap(claim_terms, terms_in(sentence))

    chosen = set()
    length = 0
    for sentence in sorted(sentences, key=likeness, reverse=True):
        length += len(sentence)
        if length > _LONGEST_PASSAGE:
            break
        chosen.add(sentence)
    return " ".join(sentence for sentence in sentences if sentence in chosen)


def _sentences_in(text: str) -> list[str]:
    plain_text = _MARKUP.sub("", text)
    sentences: list[str] = []
    for piece in _BOUNDARY.split(plain_text):
        if sentences and _ends_in_abbreviation(sentences[-1]):
            sentences[-1] += f" {piece}"
        elif words_in(piece):
            sentences.append(piece.strip())
    return sentences or [text]


def _ends_in_abbreviation(sentence: str) -> bool:
    ending = sentence[-_LONGEST_ABBREVIATION:]
    return _ABBREVIATION.search(ending) is not None


def _is_courtesy(sentence: str) -> bool:
    """Say whether a sentence is only a greeting, thanks or an offer of help."""
    # "No problem" is a courtesy, and must not count as a negation.
    plain = _COURTESY_PHRASE.sub("thanks", sentence)
    if is_negated(plain) or not _COURTESY_CUE.search(plain):
        return False

    content_words = [word for word in words_in(plain) if not is_function_word(word)]
    return all(_COURTESY_WORD.fullmatch(word) for word in content_words)
