"""Compares the free text in an argument, such as a query, a note or a summary.

Two right summaries seldom give the same details, so this asks less than `free_text` does: the
texts must be about the same thing, and must not disagree.
"""

import re
from collections.abc import Iterable

from learning.rewards.meaning.comparison import PASS_MARK, Entailment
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
    return _is_respelled(expected, given) or (
        is_negated(expected) == is_negated(given) and _share_terms(expected, given)
    )


def alike_in_meaning(
    pairs: Iterable[tuple[str, str]], entailment: Entailment
) -> dict[tuple[str, str], bool]:
    """Return a verdict for each pair of an expected and a given text.

    The model passes a paraphrase that has other words, and fails a contradiction that has the
    same ones.
    """
    verdicts = {pair: alike_in_words(*pair) for pair in pairs}
    unsure = [pair for pair in verdicts if _needs_model(*pair)]
    if not unsure:
        return verdicts
    backwards = entailment([(given, expected) for expected, given in unsure])
    for pair, forward, backward in zip(unsure, entailment(unsure), backwards, strict=True):
        disagree = max(forward.contradiction, backward.contradiction) >= PASS_MARK
        is_paraphrase = min(forward.entailment, backward.entailment) >= PASS_MARK
        verdicts[pair] = not disagree and (is_paraphrase or _share_terms(*pair))
    return verdicts


def _needs_model(expected: str, given: str) -> bool:
    # A word or two is the name of a thing, and the model takes related things for the same.
    if len(expected.split()) < _FEWEST_WORDS_FOR_MODEL or not given.strip():
        return False
    return not _is_respelled(expected, given) and not _differ_in_facts(expected, given)


def _is_respelled(expected: str, given: str) -> bool:
    letters = "".join(words_in(expected))
    return bool(letters) and letters == "".join(words_in(given))


def _differ_in_facts(expected: str, given: str) -> bool:
    tests = (changed_fact, differ_in_signs, _is_reversed)
    return any(differ(expected, given) for differ in tests)


def _is_reversed(expected: str, given: str) -> bool:
    """Return whether the same words run the other way, as "Rome to Oslo" and "Oslo to Rome" do."""
    wanted = set(_DESTINATION.findall(expected.casefold()))
    found = set(_DESTINATION.findall(given.casefold()))
    return terms_in(expected) == terms_in(given) and bool(wanted - found and found - wanted)


def _share_terms(expected: str, given: str) -> bool:
    wanted = terms_in(expected)
    found = terms_in(given)
    if len(wanted) > _MOST_TERMS_IN_PHRASE:
        return term_overlap(wanted, found) >= _PROSE_OVERLAP
    # In a phrase, one word in the place of another asks for another thing.
    if (wanted - found and found - wanted) or new_facts(expected, given):
        return False
    return term_overlap(wanted, found) >= _PHRASE_OVERLAP
