"""Scores free text by how well the context supports each of its claims.

Saying nothing and copying the context would both be fully supported, so both are marked down.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from learning.rewards.grounding.context import Context
from learning.rewards.meaning import Inference
from learning.rewards.meaning.sentences import claims_in
from learning.rewards.meaning.words import quoted, terms_in, words_in
from learning.rewards.score import PASS_MARK, Score

_MOST_CLAIMS_FOR_THE_MODEL = 6
_WEIGHT_OF_THE_MODEL = 0.5
_KEPT_FOR_MISSING_FACT = 0.7
_FEWEST_TERMS = 5
_SHARE_OF_RECORDED_TERMS = 0.5
_MOST_TERMS_ASKED_FOR = 60
_SHARE_FREELY_COPIED = 0.6


def word_support(text: str, context: Context) -> float:
    """Return the share of the content words that the context has, cut for each fact it lacks."""
    terms = terms_in(text)
    share_found = len(terms & context.terms) / max(1, len(terms))
    missing_facts = len(context.missing_facts(text))
    return share_found * _KEPT_FOR_MISSING_FACT**missing_facts


@dataclass(frozen=True)
class _Claim:
    """One sentence of a reply, with what its words alone show."""

    text: str
    term_count: int
    word_support: float


@dataclass(frozen=True)
class ProseCheck:
    """A reply that has been read by code, and waits for the entailment model's answers."""

    context: Context
    claims: list[_Claim]
    fullness: float
    """It is under 1 where the reply says much less than production's did."""
    originality: float
    """It is under 1 where most of the reply is copied, and production's was not."""
    passages: dict[str, str]
    """The passage that the model is to read for each claim that it checks."""

    @classmethod
    def of(cls, reply: str, recorded: str, context: Context) -> Self:
        """Read a reply. `recorded` is production's, which shows how much there is to say."""
        claims = []
        for text in claims_in(reply):
            term_count = len(terms_in(text))
            if term_count:
                claims.append(_Claim(text, term_count, word_support(text, context)))

        # Courtesies and repeats are not in this, so they cannot pad a reply or dilute a copy.
        substance = " ".join(claim.text for claim in claims)
        fullness = _fullness(substance, recorded)
        originality = _originality(substance, recorded, context)

        passages = {}
        if fullness and originality:
            # The longest claims weigh most. The others are judged by their words alone.
            longest_first = sorted(claims, key=lambda claim: claim.term_count, reverse=True)
            for claim in longest_first[:_MOST_CLAIMS_FOR_THE_MODEL]:
                passages[claim.text] = context.passage_about(claim.text)
        return cls(context, claims, fullness, originality, passages)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Return each premise and hypothesis that the model is to be asked about."""
        return [(passage, claim) for claim, passage in self.passages.items() if passage]

    def score(self, inferences: Mapping[tuple[str, str], Inference]) -> Score:
        """Return the claims' mean support, marked down if the reply is terse or copied."""
        if not self.claims:
            return Score(0.0, "It says nothing.")

        supports = {claim: self._support(claim, inferences) for claim in self.claims}
        weights = [claim.term_count for claim in self.claims]
        support = fmean(supports.values(), weights)
        value = support * self.fullness * self.originality

        if self.originality < support:
            return Score(value, "It mostly copies its input.")
        if self.fullness < support:
            return Score(value, "It says too little.")

        weakest = min(supports, key=lambda claim: supports[claim])
        missing_facts = self.context.missing_facts(weakest.text)
        if missing_facts:
            return Score(value, f"Its input does not mention {quoted(missing_facts[0].value)}.")
        if supports[weakest] >= PASS_MARK:
            return Score(value, "Its input supports what it says.")
        return Score(value, f"Its input does not support {quoted(weakest.text)}")

    def _support(self, claim: _Claim, inferences: Mapping[tuple[str, str], Inference]) -> float:
        passage = self.passages.get(claim.text)
        if passage == "":
            # The context has none of its words.
            return 0.0

        inference = inferences.get((passage or "", claim.text))
        if inference is None:
            return claim.word_support
        by_model = _WEIGHT_OF_THE_MODEL * inference.entailment
        return claim.word_support * (1 - _WEIGHT_OF_THE_MODEL + by_model)


def _fullness(reply: str, recorded: str) -> float:
    """Rise from 0 to 1 as the reply comes to say half as much as production's did."""
    recorded_terms = len(terms_in(recorded))
    wanted = max(_FEWEST_TERMS, _SHARE_OF_RECORDED_TERMS * recorded_terms)
    if recorded_terms:
        wanted = min(wanted, recorded_terms, _MOST_TERMS_ASKED_FOR)
    return min(1.0, len(terms_in(reply)) / wanted)


def _originality(reply: str, recorded: str, context: Context) -> float:
    """Fall from 1 to 0 as the reply goes from being copied in part to being copied whole."""
    word_count = len(words_in(reply))
    allowed = max(_SHARE_FREELY_COPIED * word_count, context.count_copied_words(recorded))
    excess = context.count_copied_words(reply) - allowed
    if excess <= 0:
        return 1.0
    return max(0.0, 1 - excess / (word_count - _SHARE_FREELY_COPIED * word_count))
