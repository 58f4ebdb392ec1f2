"""Builds graders. Training, calibration, evals and the gate all get theirs from `build_grader`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from django.conf import settings

from learning.rewards.grader import Grader
from learning.rewards.meaning import Entailment, Inference
from learning.rewards.similar_tasks import SimilarTasks
from learning.rewards.terms import (
    JudgeTerm,
    LearnedTerm,
    RankTerm,
    Rubric,
    Term,
    can_fit_learned_term,
)
from learning.types import Task
from webapp.datasets.gathering import GatherOptions, gather
from webapp.projects.models import Project
from webapp.projects.webhooks import signing_secret
from webapp.rubrics.judges import has_own_judge, judge_for
from webapp.traces.models import Split

if TYPE_CHECKING:
    from learning.rewards.reward_model.model import RewardModel
    from learning.rewards.reward_model.types import Embed


def new_embedder() -> "Embed":
    """Return an embedder with an empty cache."""
    # This imports torch, which a worker should hold only when it must.
    from learning.rewards.reward_model.embedder import Embedder

    return Embedder(settings.EMBEDDER)


@lru_cache(1)
def _entailment_model(name: str) -> Entailment:
    from learning.rewards.entailment import EntailmentModel

    return EntailmentModel(name)


def _entailment(pairs: Sequence[tuple[str, str]]) -> list[Inference]:
    """Run the entailment model, which is imported only when free text is first compared."""
    model = _entailment_model(settings.ENTAILMENT_MODEL)
    return model(pairs)


def training_tasks(project: Project) -> list[Task]:
    """Return the tasks on which a run that started now would fit the learned term."""
    return gather(project, Split.TRAIN, GatherOptions(branches=True)).tasks


def build_grader(
    project: Project,
    rubric: Rubric,
    *,
    terms: Sequence[Term] | None = None,
    fitted_on: Sequence[Task] | None = None,
    embed: "Embed | None" = None,
) -> Grader:
    """Build a grader for the rubric's `terms`, or for all of them.

    The learned term is fitted on `fitted_on`, or else on the project's `training_tasks`.
    """
    if terms is None:
        terms = rubric.terms

    reward_model = None
    if any(isinstance(term, LearnedTerm) for term in terms):
        tasks = training_tasks(project) if fitted_on is None else fitted_on
        reward_model = _fit_reward_model(tasks, embed)

    judge = None
    is_own_judge = has_own_judge(project)
    needs_judge = any(isinstance(term, JudgeTerm | RankTerm) for term in terms)
    if needs_judge or is_own_judge:
        judge = judge_for(project)

    return Grader(
        rubric=rubric,
        judge=judge,
        reward_model=reward_model,
        secret=signing_secret(project),
        meaning_judge=judge if is_own_judge else None,
        entailment=_entailment,
    )


def build_training_grader(project: Project, rubric: Rubric, tasks: Sequence[Task]) -> Grader:
    """Build the grader of a run on these training tasks, whose labels its judge is shown."""
    embed = new_embedder()
    grader = build_grader(project, rubric, fitted_on=tasks, embed=embed)
    if grader.judge is None:
        return grader
    judge = replace(grader.judge, similar_tasks=SimilarTasks(embed, tasks))
    return replace(grader, judge=judge)


def _fit_reward_model(tasks: Sequence[Task], embed: "Embed | None") -> "RewardModel | None":
    real_tasks = [task for task in tasks if not task.synthetic]
    if not can_fit_learned_term(real_tasks):
        return None

    from learning.rewards.reward_model.model import RewardModel

    return RewardModel.fit(embed or new_embedder(), real_tasks)
