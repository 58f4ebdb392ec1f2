"""Gives a rubric the judge and the reward model that its terms need."""

from collections.abc import Sequence

from django.conf import settings

from learning.conversation import Task
from learning.rewards.judge import Judge
from learning.rewards.rubric import Grader
from learning.rewards.terms import JudgeTerm, LearnedTerm, Rubric, Term
from webapp.deployments.models import champion_of
from webapp.projects.models import Project


def judge_for(project: Project) -> Judge:
    """The operator's judge, or else the project's base model with no adapter."""
    if settings.JUDGE_URL:
        return Judge(settings.JUDGE_URL, settings.JUDGE_MODEL, settings.JUDGE_API_KEY)
    champion = champion_of(project)
    return Judge(champion.url(), champion.model, champion.endpoint.api_key)


def grader_for(
    project: Project, rubric: Rubric, used: Sequence[Term], training_tasks: Sequence[Task]
) -> Grader:
    """A grader for the terms in `used`. Only `training_tasks` shape the reward model."""
    judge = judge_for(project) if any(isinstance(term, JudgeTerm) for term in used) else None
    reward_model = None
    if any(isinstance(term, LearnedTerm) for term in used):
        # These load torch, which a worker should hold only when it must.
        from learning.rewards.embedder import Embedder
        from learning.rewards.learned import RewardModel

        reward_model = RewardModel.fit(Embedder(settings.EMBEDDER), training_tasks)
    return Grader(rubric, judge, reward_model)
