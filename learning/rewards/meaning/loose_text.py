"""Compares the free text in an argument, such as a query, a note or a summary.

Two right summaries seldom give the same details, so this asks less than `free_text` does: the
texts must be about the same thing, and must not disagree.
"""

import re
from collections.abc import Iterable

from learning.rewards.meaning.comparison import LIKELY, Entailment
from learning.rewards.meaning.facts import changed_fact, differ_in_signs, new_facts
from learning.rewards.meaning.words import is_negated, term_overlap, terms_in, words_in

_MOST_TERMS_IN_PHRASE = 8
_PHRASE_OVERLAP = 0.85
_PROSE_OVERLAP = 0.4
_FEWEST_WORDS_FOR_MODEL = 3
_DESTINATION = re.compile(r"\bto (?:the )?(\w+)")


def alike_in_words(expected: str, given: str) -> bool:
    """Return whether two texts say the same, as far as their words can show."""
    if _differ_in_facts(expected, given):
        return False
    if _is_respelled(expected, given):
        return True
    if is_negated(expected) != is_negated(given):
        return False
    return _share_terms(expected, given)


def alike_in_meaning(
    pairs: Iterable[tuple[str, str]], entailment: Entailment
) -> dict[tuple[str, str], bool]:
    """Return a verdict for each pair of an expected and a given text.

    The model passes a paraphrase that has other words, and fails a contradiction that has the
    same ones.
    """
    verdicts = {}
    for expected, given in pairs:
        verdicts[expected, given] = alike_in_words(expected, given)

    unsure = [(expected, given) for expected, given in verdicts if _needs_model(expected, given)]
    if not unsure:
        return verdicts

    backwards = entailment([(given, expected) for expected, given in unsure])
    forwards = entailment(unsure)
    for (expected, given), forward, backward in zip(unsure, forwards, backwards, strict=True):
        if max(forward.contradiction, backward.contradiction) >= LIKELY:
            verdicts[expected, given] = False
        elif min(forward.entailment, backward.entailment) >= LIKELY:
            verdicts[expected, given] = True
        else:
            verdicts[expected, given] = _share_terms(expected, given)
    return verdicts


def _needs_model(expected: str, given: str) -> bool:
    # A word or two is the name of a thing, and the model takes related things for the same.
    if len(expected.split()) < _FEWEST_WORDS_FOR_MODEL or not given.strip():
        return False
    return not _is_respelled(expected, given) and not _differ_in_facts(expected, given)


def _is_respelled(expected: str, given: str) -> bool:
    """Say whether the texts differ only in case, spacing and signs."""
    letters = "".join(words_in(expected))
    return bool(letters) and letters == "".join(words_in(given))


def _differ_in_facts(expected: str, given: str) -> bool:
    if changed_fact(expected, given):
        return True
    return differ_in_signs(expected, given) or _is_reversed(expected, given)


def _is_reversed(expected: str, given: str) -> bool:
    """Return whether the same words run the other way, as "Rome to Oslo" and "Oslo to Rome" do."""
    expected_destinations = set(_DESTINATION.findall(expected.casefold()))
    given_destinations = set(_DESTINATION.findall(given.casefold()))
    if not _has_substitution(expected_destinations, given_destinations):
        return False
    return terms_in(expected) == terms_in(given)


def _share_terms(expected: str, given: str) -> bool:
    expected_terms = terms_in(expected)
    given_terms = terms_in(given)
    overlap = term_overlap(expected_terms, given_terms)
    if len(expected_terms) > _MOST_TERMS_IN_PHRASE:
        return overlap >= _PROSE_OVERLAP

    # In a phrase, one word in the place of another asks for another thing.
    if _has_substitution(expected_terms, given_terms) or new_facts(expected, given):
        return False
    return overlap >= _PHRASE_OVERLAP


def _has_substitution(expected: set[str], given: set[str]) -> bool:
    """Say whether each set has a word that the other lacks."""
    return bool(expected - given) and bool(given - expected)
