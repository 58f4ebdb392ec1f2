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
    LIKELY,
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
_NEW_TERMS_ALWAYS_ALLOWED = 6
_ITEMS_THAT_LENGTHEN_A_LIST = 2
_LIST_SEPARATOR = re.compile(r", |/|\b(?:and|or)\b")


@dataclass(frozen=True)
class _Claims:
    """A reference and a reply, each split into its claims."""

    prompt: Prompt
    question: str
    expected: list[str]
    given: list[str]

    @property
    def reworded(self) -> list[str]:
        """Return the reference's claims that the reply does not have word for word."""
        return [claim for claim in self.expected if claim not in self.given]

    @property
    def added(self) -> list[str]:
        """Return the reply's claims that the reference does not have word for word."""
        return [claim for claim in self.given if claim not in self.expected]


def score_by_entailment(
    comparisons: Sequence[ReplyAndReference], entailment: Entailment
) -> list[Score]:
    """Score each reply 1 if it passes every check, and below the pass mark otherwise."""
    failures: dict[int, Score] = {}
    remaining: dict[int, _Claims] = {}
    for position, comparison in enumerate(comparisons):
        question = _question_of(comparison.prompt)
        reference = comparison.reference.content
        reply = comparison.reply.content
        fault = plain_fault(question, reference, reply)
        if fault:
            failures[position] = Score(0.0, fault)
        else:
            remaining[position] = _Claims(
                prompt=comparison.prompt,
                question=question,
                expected=claims_in(reference),
                given=claims_in(reply),
            )

    for check in (_check_coverage, _check_additions):
        results = check(list(remaining.values()), entailment)
        for position, failure in zip(list(remaining), results, strict=True):
            if failure:
                failures[position] = failure
                del remaining[position]

    # Among right replies the model's confidence is noise, which training would scale up.
    right = Score(1.0, "It says what the reference says.")
    return [failures.get(position, right) for position in range(len(comparisons))]


def _check_coverage(cases: list[_Claims], entailment: Entailment) -> list[Score | None]:
    """Fail each reply that does not entail every claim of its reference."""
    question_pairs = []
    for case in cases:
        question_alone = _premise(case.question, answer="")
        question_pairs.append([(question_alone, claim) for claim in case.reworded])
    baselines_by_case = _infer_by_case(question_pairs, entailment)

    reply_pairs = []
    for case, baselines in zip(cases, baselines_by_case, strict=True):
        pairs = []
        for claim, baseline in zip(case.reworded, baselines, strict=True):
            # The question says what "it" means, but must not make the claim for the reply.
            question = case.question if baseline.entailment < LIKELY else ""
            passage = passage_about(claim, case.given)
            pairs.append((_premise(question, passage), claim))
        reply_pairs.append(pairs)

    inferences_by_case = _infer_by_case(reply_pairs, entailment)
    return [
        _coverage_failure(case, inferences)
        for case, inferences in zip(cases, inferences_by_case, strict=True)
    ]


def _coverage_failure(case: _Claims, inferences: list[Inference]) -> Score | None:
    unstated = {}
    for claim, inference in zip(case.reworded, inferences, strict=True):
        if inference.entailment < LIKELY:
            unstated[claim] = inference
    if not unstated:
        return None

    coverage = fmean(
        unstated[claim].entailment if claim in unstated else 1.0 for claim in case.expected
    )
    credit = BEST_NEAR_MISS * coverage
    for claim, inference in unstated.items():
        if inference.contradiction >= LIKELY:
            reason = f"It contradicts the reference's {quoted(claim)}"
            return Score(round(credit / 2, 2), reason)

    first_unstated = next(iter(unstated))
    return Score(round(credit, 2), f"It does not say {quoted(first_unstated)}")


def _check_additions(cases: list[_Claims], entailment: Entailment) -> list[Score | None]:
    """Fail each reply that goes on to contradict its reference, or to claim much more."""
    reference_pairs = []
    for case in cases:
        pairs = []
        for claim in case.added:
            passage = passage_about(claim, case.expected)
            pairs.append((_premise(case.question, passage), claim))
        reference_pairs.append(pairs)

    inferences_by_case = _infer_by_case(reference_pairs, entailment)
    return [
        _addition_failure(case, inferences)
        for case, inferences in zip(cases, inferences_by_case, strict=True)
    ]


def _addition_failure(case: _Claims, inferences: list[Inference]) -> Score | None:
    unsupported = []
    for claim, inference in zip(case.added, inferences, strict=True):
        if inference.contradiction >= LIKELY:
            return Score(0.0, f"The reference contradicts its {quoted(claim)}")
        if inference.entailment < LIKELY:
            unsupported.append(claim)

    for claim in unsupported:
        if _invents_a_fact(case, claim) or _lengthens_a_list(case, claim):
            reason = f"The reference does not support {quoted(claim)}"
            return Score(_CREDIT_WITH_ADDITIONS, reason)

    reference_terms = terms_in(" ".join(case.expected))
    added_terms = terms_in(" ".join(unsupported))
    new_terms = added_terms - reference_terms - terms_in(case.question)
    if len(new_terms) > max(len(reference_terms), _NEW_TERMS_ALWAYS_ALLOWED):
        reason = f"It adds too much, such as {quoted(unsupported[-1])}"
        return Score(_CREDIT_WITH_ADDITIONS, reason)
    return None


def _invents_a_fact(case: _Claims, claim: str) -> bool:
    """Say whether the claim has a fact that is in neither the reference nor the conversation."""
    # The conversation can be long, so it is read only when the reference is not enough.
    if not new_facts(claim, " ".join(case.expected)):
        return False

    message_texts = [text_of(message) for message in case.prompt.messages]
    known = "\n".join(case.expected + message_texts)
    return bool(new_facts(claim, known))


def _lengthens_a_list(case: _Claims, claim: str) -> bool:
    passage = passage_about(claim, case.expected)
    reference_separators = len(_LIST_SEPARATOR.findall(passage))
    claim_separators = len(_LIST_SEPARATOR.findall(claim))
    return claim_separators - reference_separators >= _ITEMS_THAT_LENGTHEN_A_LIST


def _question_of(prompt: Prompt) -> str:
    """Return the end of the user's last message, where the question follows any documents."""
    for message in reversed(prompt.messages):
        if message["role"] == "user":
            return text_of(message).strip()[-_LONGEST_QUESTION:]
    return ""


def _premise(question: str, answer: str) -> str:
    if not question:
        return answer
    return f'They asked: "{question}" The answer is: {answer}'


def _infer_by_case(
    pairs: list[list[tuple[str, str]]], entailment: Entailment
) -> list[list[Inference]]:
    """Run all cases' pairs as one batch, and return the inferences grouped as the pairs were."""
    batch = [pair for group in pairs for pair in group]
    inferences = iter(entailment(batch) if batch else [])
    return [list(islice(inferences, len(group))) for group in pairs]
