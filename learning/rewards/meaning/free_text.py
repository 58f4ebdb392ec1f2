"""Compares free text with its reference by an entailment model, claim by claim."""

from collections.abc import Sequence

from learning.rewards.meaning.comparison import Comparison, Entailment
from learning.rewards.meaning.facts import changed_fact
from learning.rewards.meaning.sentences import claims_in, passage_about
from learning.rewards.score import Score


def score_by_entailment(comparisons: Sequence[Comparison], entailment: Entailment) -> list[Score]:
    return [_score(comparison, entailment) for comparison in comparisons]


def _score(comparison: Comparison, entailment: Entailment) -> Score:
    if changed_fact(comparison.reference.content, comparison.reply.content):
        return Score(0.0, "It changes a number, date or name.")
    wanted = claims_in(comparison.reference.content)
    given = claims_in(comparison.reply.content)
    stated = entailment([(passage_about(claim, given), claim) for claim in wanted])
    allowed = entailment([(passage_about(claim, wanted), claim) for claim in given])
    coverage = min(inference.entailment for inference in stated)
    consistency = 1 - max(inference.contradiction for inference in allowed)
    return Score(min(coverage, consistency), "It was compared by the entailment model.")
