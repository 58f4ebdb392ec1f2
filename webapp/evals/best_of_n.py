"""Picks the reply of a candidate that samples several. The gateway and the gate share this."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm, RankTerm, ReferenceTerm
from learning.sampling.best_of_n import VETOED, Sampling, with_one_choice
from learning.types import Answer, Prompt, Reply, Task, digest
from learning.types.json_values import storable
from webapp.datasets.gathering import GatherOptions, gather
from webapp.deployments.models import Candidate
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Split

logger = logging.getLogger(__name__)


def best_replies(candidate_pk: int, samplings: Sequence[Sampling]) -> list[dict[str, Any]]:
    candidate = Candidate.objects.get(pk=candidate_pk)
    masker = candidate.project.masker
    answers = []
    for asked, reply in samplings:
        # The judge's replies are stored, and may quote what it read.
        messages = masker.value(storable(asked["messages"], set()))
        tools = asked.get("tools") or []
        for choice in masker.value(storable(reply["choices"], set())):
            task = Task(digest(messages), Prompt.of(messages, tools))
            answers.append(Answer(task, Reply.of(choice["message"])))
    try:
        grades = _grader(candidate).grade(answers, ranked=False)
    except UserError:
        logger.warning("%s has no judge, so a vote chose its replies", candidate)
        return [with_one_choice(reply) for _, reply in samplings]
    if failed := sum(bool(grade.errors) for grade in grades):
        logger.warning("%d samples of %s could not be scored, so a vote chose", failed, candidate)
    scores = iter(VETOED if grade.vetoed else grade.overall.value for grade in grades)
    return [
        with_one_choice(reply, [next(scores) for _ in reply["choices"]]) for _, reply in samplings
    ]


def _grader(candidate: Candidate) -> Grader:
    """Audit terms stay out of it, so that they can still judge this candidate."""
    frozen: Any = candidate.selection
    project = candidate.project
    version = frozen["rubric_version"]
    rubric = project.rubric_versions.get(number=version).rubric
    terms = [
        term
        for term in rubric.terms
        if term.role != "audit" and not isinstance(term, ReferenceTerm | RankTerm)
    ]
    grader = build_grader(project, rubric.model_copy(update={"terms": terms}), fitted_on=[])
    if any(isinstance(term, LearnedTerm) for term in terms):
        return replace(grader, reward_model=_learned(candidate, frozen["labels_until"]))
    return grader


@lru_cache(4)
def _learned(candidate: Candidate, until: str) -> Any:
    project = candidate.project
    frozen: Any = candidate.selection
    rubric = project.rubric_versions.get(number=frozen["rubric_version"]).rubric
    learned = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    asked = GatherOptions(until=datetime.fromisoformat(until), branches=True)
    tasks = gather(project, Split.TRAIN, asked).tasks
    return build_grader(project, rubric, terms=learned, fitted_on=tasks).reward_model
