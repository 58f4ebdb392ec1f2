"""Gives a rubric the judge and the reward model that its terms need."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from django.conf import settings

from learning.rewards.rubric import Grader
from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric, Term
from learning.types import Task
from webapp.environments.episode_tasks import all_tasks
from webapp.projects.models import Project
from webapp.projects.sealing import signing_secret
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Split

if TYPE_CHECKING:
    from learning.rewards.learned import Embed


def new_embedder() -> "Embed":
    # This loads torch, which a worker should hold only when it must.
    from learning.rewards.embedder import Embedder

    return Embedder(settings.EMBEDDER)


def grader_for(
    project: Project,
    rubric: Rubric,
    used: Sequence[Term],
    training_tasks: Sequence[Task],
    embed: "Embed | None" = None,
) -> Grader:
    """A grader for the terms in `used`. Only `training_tasks` shape the reward model."""
    judged = any(isinstance(term, JudgeTerm | RankTerm) for term in used)
    reward_model, training_tasks = None, [it for it in training_tasks if not it.synthetic]
    if any(isinstance(term, LearnedTerm) for term in used) and any(
        it.reference for it in training_tasks
    ):
        from learning.rewards.learned import RewardModel

        reward_model = RewardModel.fit(embed or new_embedder(), training_tasks)
    judge = judge_for(project) if judged else None
    return Grader(rubric, judge, reward_model, signing_secret(project))


def grader_as_in_training(project: Project, rubric: Rubric, used: Sequence[Term]) -> Grader:
    """Its learned term is fitted on what a run would have, episodes included."""
    learned = any(isinstance(term, LearnedTerm) for term in used)
    sources = project.preferences.training_sources
    tasks = all_tasks(project, Split.TRAIN, sources).tasks if learned else []
    return grader_for(project, rubric, used, tasks)
