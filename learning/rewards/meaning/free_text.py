"""Compares free text with its reference by an entailment model, claim by claim.

A right reply states every claim of the reference, contradicts none, and adds little of its own.
Each check is one batch for all the replies, and only those that pass it go on to the next.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

from learning.rewards.meaning.comparison import (
    BEST_NEAR_MISS,
    PASS_MARK,
    Entailment,
    Inference,
    ReplyAndReference,
)
from learning.rewards.meaning.facts import new_facts
from learning.rewards.meaning.plain_faults import plain_fault
from learning.rewards.meaning.sentences import claims_in, passage_about
from learning.rewards.meaning.words import quoted, terms_in
from learning.rewards.score import Score
from learning.types import Prompt, text_of

_LONGEST_QUESTION = 200
_CREDIT_WITH_ADDITIONS = 0.25
_FEWEST_SPARE_TERMS = 6
_LIST_SEPARATOR = re.compile(r", |/|\b(?:and|or)\b")


@dataclass(frozen=True)
class _Claims:
    """A reference and a reply, each split into its claims."""

    prompt: Prompt
    question: str
    wanted: list[str]
    given: list[str]

    @property
    def reworded(self) -> list[str]:
        """The reference's claims that the reply does not have word for word."""
        return [claim for claim in self.wanted if claim not in self.given]

    @property
    def added(self) -> list[str]:
        """The reply's claims that the reference does not have word for word."""
        return [claim for claim in self.given if claim not in self.wanted]


def score_by_entailment(
    comparisons: Sequence[ReplyAndReference], entailment: Entailment
) -> list[Score]:
    failures: dict[int, Score] = {}
    remaining: dict[int, _Claims] = {}
    for position, comparison in enumerate(comparisons):
        question = _question_of(comparison.prompt)
        reference = comparison.reference.content
        reply = comparison.reply.content
        if fault := plain_fault(question, reference, reply):
            failures[position] = Score(0.0, fault)
        else:
            remaining[position] = _Claims(
                comparison.prompt, question, claims_in(reference), claims_in(reply)
            )

    for check in (_check_coverage, _check_additions):
        results = check([*remaining.values()], entailment)
        for position, failure in zip(list(remaining), results, strict=True):
            if failure:
                failures[position] = failure
                del remaining[position]

    # Among right replies the model's confidence is noise, which training would scale up.
    right = Score(1.0, "It says what the reference says.")
    return [failures.get(position, right) for position in range(len(comparisons))]


def _check_coverage(cases: list[_Claims], entailment: Entailment) -> list[Score | None]:
    """Fail each reply that does not entail every claim of its reference."""
    by_question = _infer_by_case(
        [[(_answering(case.question, ""), claim) for claim in case.reworded] for case in cases],
        entailment,
    )
    pairs = []
    for case, baselines in zip(cases, by_question, strict=True):
        pairs_of_case = []
        for claim, baseline in zip(case.reworded, baselines, strict=True):
            # The question says what "it" means, but must not make the claim for the reply.
            question = case.question if baseline.entailment < PASS_MARK else ""
            pairs_of_case.append((_answering(question, passage_about(claim, case.given)), claim))
        pairs.append(pairs_of_case)
    return list(map(_coverage_failure, cases, _infer_by_case(pairs, entailment)))


def _coverage_failure(case: _Claims, inferences: list[Inference]) -> Score | None:
    by_claim = dict(zip(case.reworded, inferences, strict=True))
    unstated = [claim for claim in by_claim if by_claim[claim].entailment < PASS_MARK]
    if not unstated:
        return None
    coverage = fmean(
        by_claim[claim].entailment if claim in unstated else 1.0 for claim in case.wanted
    )
    credit = BEST_NEAR_MISS * coverage
    for claim in unstated:
        if by_claim[claim].contradiction >= PASS_MARK:
            return Score(round(credit / 2, 2), f"It contradicts the reference's {quoted(claim)}")
    return Score(round(credit, 2), f"It does not say {quoted(unstated[0])}")


def _check_additions(cases: list[_Claims], entailment: Entailment) -> list[Score | None]:
    """Fail each reply that goes on to contradict its reference, or to claim much more."""
    pairs = [
        [
            (_answering(case.question, passage_about(claim, case.wanted)), claim)
            for claim in case.added
        ]
        for case in cases
    ]
    return list(map(_addition_failure, cases, _infer_by_case(pairs, entailment)))


def _addition_failure(case: _Claims, inferences: list[Inference]) -> Score | None:
    unsupported = []
    for claim, inference in zip(case.added, inferences, strict=True):
        if inference.contradiction >= PASS_MARK:
            return Score(0.0, f"The reference contradicts its {quoted(claim)}")
        if inference.entailment < PASS_MARK:
            unsupported.append(claim)
    for claim in unsupported:
        if _invents_a_fact(case, claim) or _lengthens_a_list(case, claim):
            return Score(_CREDIT_WITH_ADDITIONS, f"The reference does not support {quoted(claim)}")
    known = terms_in(" ".join(case.wanted))
    new_terms = terms_in(" ".join(unsupported)) - known - terms_in(case.question)
    if len(new_terms) > max(len(known), _FEWEST_SPARE_TERMS):
        return Score(_CREDIT_WITH_ADDITIONS, f"It adds too much, such as {quoted(unsupported[-1])}")
    return None


def _invents_a_fact(case: _Claims, claim: str) -> bool:
    if not new_facts(claim, " ".join(case.wanted)):
        return False
    return bool(new_facts(claim, "\n".join([*case.wanted, *map(text_of, case.prompt.messages)])))


def _lengthens_a_list(case: _Claims, claim: str) -> bool:
    in_reference = _LIST_SEPARATOR.findall(passage_about(claim, case.wanted))
    return len(_LIST_SEPARATOR.findall(claim)) >= len(in_reference) + 2


def _question_of(prompt: Prompt) -> str:
    """Return the end of the user's last message, where the question follows any documents."""
    for message in reversed(prompt.messages):
        if message["role"] == "user":
            return text_of(message).strip()[-_LONGEST_QUESTION:]
    return ""


def _answering(question: str, answer: str) -> str:
    return f'They asked: "{question}" The answer is: {answer}' if question else answer


def _infer_by_case(
    pairs: list[list[tuple[str, str]]], entailment: Entailment
) -> list[list[Inference]]:
    """Run all cases' pairs as one batch, and return the inferences grouped as the pairs were."""
    batch = [pair for group in pairs for pair in group]
    inferences = iter(entailment(batch) if batch else [])
    return [list(islice(inferences, len(group))) for group in pairs]
