"""The text that a reply may draw on, indexed so that a long one is read only once."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from learning.rewards.meaning.facts import Fact, facts_in
from learning.rewards.meaning.sentences import claims_in
from learning.rewards.meaning.words import terms_in, words_in

_LONGEST_PASSAGE = 750
_MOST_SENTENCES_IN_PASSAGE = 5
# A term that the passage already has still counts a little, since it marks the same subject.
_WORTH_OF_A_REPEAT = 0.25
_WORDS_IN_COPIED_RUN = 6


class Context:
    """Some texts of a conversation. Each index is built when it is first needed."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.text = "\n".join(texts)

    @cached_property
    def words(self) -> list[str]:
        return words_in(self.text)

    @cached_property
    def terms(self) -> set[str]:
        return terms_in(" ".join(set(self.words)))

    @cached_property
    def mentions(self) -> set[str]:
        """Return the words, with each number and date also in its standard spelling."""
        facts = {fact.value.casefold() for fact in facts_in(self.text)}
        return facts.union(self.words)

    def has_phrase(self, text: str) -> bool:
        """Say whether the text's words occur in a row, whatever their case and punctuation."""
        words = words_in(text)
        return bool(words) and f" {' '.join(words)} " in self._spaced_words

    def missing_facts(self, text: str) -> list[Fact]:
        """Return the text's distinct names, numbers, dates and ids that the context lacks."""
        facts = dict.fromkeys(facts_in(text))
        return [fact for fact in facts if fact.value.casefold() not in self.mentions]

    def count_copied_words(self, text: str) -> int:
        """Count the text's words that lie in a long run which the context has word for word."""
        copied: set[int] = set()
        for start, run in enumerate(_runs_in(words_in(text))):
            if run in self._runs:
                copied.update(range(start, start + _WORDS_IN_COPIED_RUN))
        return len(copied)

    def passage_about(self, claim: str) -> str:
        """Return a few sentences that together have most of the claim's terms, in their order.

        The passage has a fixed greatest length, so the model's time does not grow with the context.
        """
        worth = {term: self._rarity(term) for term in sorted(terms_in(claim) & self.terms)}
        shared_terms = {}
        for position, sentence_terms in enumerate(self._terms_by_sentence):
            shared = [term for term in worth if term in sentence_terms]
            if shared:
                shared_terms[position] = shared

        def gain(position: int) -> float:
            return sum(worth[term] for term in shared_terms[position])

        chosen: list[int] = []
        room = _LONGEST_PASSAGE
        while len(chosen) < _MOST_SENTENCES_IN_PASSAGE:
            fitting = [place for place in shared_terms if len(self._sentences[place]) <= room]
            if not fitting:
                break
            best = max(fitting, key=gain)
            chosen.append(best)
            room -= len(self._sentences[best])
            for term in shared_terms.pop(best):
                worth[term] *= _WORTH_OF_A_REPEAT
        return " ".join(self._sentences[position] for position in sorted(chosen))

    def _rarity(self, term: str) -> float:
        """Return the term's inverse document frequency, with each sentence as a document."""
        return math.log(1 + len(self._sentences) / max(1, self._sentence_counts[term]))

    @cached_property
    def _spaced_words(self) -> str:
        return f" {' '.join(self.words)} "

    @cached_property
    def _runs(self) -> set[tuple[str, ...]]:
        return set(_runs_in(self.words))

    @cached_property
    def _sentences(self) -> list[str]:
        return claims_in(self.text)

    @cached_property
    def _terms_by_sentence(self) -> list[set[str]]:
        return [terms_in(sentence) for sentence in self._sentences]

    @cached_property
    def _sentence_counts(self) -> Counter[str]:
        return Counter(term for terms in self._terms_by_sentence for term in terms)


def _runs_in(words: list[str]) -> Iterator[tuple[str, ...]]:
    for start in range(len(words) - _WORDS_IN_COPIED_RUN + 1):
        yield tuple(words[start : start + _WORDS_IN_COPIED_RUN])
