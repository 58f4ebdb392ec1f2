"""Picks the reply of a candidate that samples several. The gateway and the gate share this."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any

from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm, RankTerm, ReferenceTerm, Rubric
from learning.sampling.best_of_n import VETOED, SampledCall, with_one_choice
from learning.types import Answer, Prompt, Reply, Task, digest
from learning.types.json_values import storable
from webapp.datasets.gathering import GatherOptions, gather
from webapp.deployments.models import Candidate
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Split

logger = logging.getLogger(__name__)


def best_replies(candidate_pk: int, samplings: Sequence[SampledCall]) -> list[dict[str, Any]]:
    """Return each response with only the choice that the candidate's rubric scores highest.

    Where the samples cannot be scored, a majority vote chooses.
    """
    candidate = Candidate.objects.get(pk=candidate_pk)
    answers = _answers_in(samplings, candidate)
    try:
        grades = _selection_grader(candidate).grade(answers, ranked=False)
    except UserError:
        logger.warning("%s has no judge, so a vote chose its replies", candidate)
        return [with_one_choice(response) for _, response in samplings]
    if failed := sum(1 for grade in grades if grade.errors):
        logger.warning("%d samples of %s could not be scored, so a vote chose", failed, candidate)

    remaining_scores = (VETOED if grade.vetoed else grade.overall.value for grade in grades)
    chosen = []
    for _, response in samplings:
        scores = list(islice(remaining_scores, len(response["choices"])))
        chosen.append(with_one_choice(response, scores))
    return chosen


def _answers_in(samplings: Sequence[SampledCall], candidate: Candidate) -> list[Answer]:
    """Return every choice of every response, in order.

    They are masked, since the judge's replies are stored and may quote what it read.
    """
    masker = candidate.project.masker
    answers = []
    for request, response in samplings:
        messages = masker.value(storable(request["messages"], set()))
        tools = request.get("tools") or []
        for choice in masker.value(storable(response["choices"], set())):
            task = Task(digest(messages), Prompt.of(messages, tools))
            answers.append(Answer(task, Reply.of(choice["message"])))
    return answers


def _selection_grader(candidate: Candidate) -> Grader:
    """Build a grader from the rubric and the labels as they were when the candidate was made.

    Audit terms stay out of it, so that they can still judge this candidate.
    """
    selection: Any = candidate.selection
    rubric = _selection_rubric(candidate)
    terms = [
        term
        for term in rubric.terms
        if term.role != "audit" and not isinstance(term, ReferenceTerm | RankTerm)
    ]
    grader = build_grader(
        candidate.project,
        rubric.model_copy(update={"terms": terms}),
        fitted_on=[],
    )
    if any(isinstance(term, LearnedTerm) for term in terms):
        reward_model = _fit_reward_model(candidate, selection["labels_until"])
        return replace(grader, reward_model=reward_model)
    return grader


def _selection_rubric(candidate: Candidate) -> Rubric:
    selection: Any = candidate.selection
    return candidate.project.rubric_versions.get(number=selection["rubric_version"]).rubric


@lru_cache(maxsize=4)
def _fit_reward_model(candidate: Candidate, labels_until: str) -> Any:
    project = candidate.project
    rubric = _selection_rubric(candidate)
    learned_terms = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    options = GatherOptions(until=datetime.fromisoformat(labels_until), branches=True)
    tasks = gather(project, Split.TRAIN, options).tasks
    return build_grader(project, rubric, terms=learned_terms, fitted_on=tasks).reward_model
