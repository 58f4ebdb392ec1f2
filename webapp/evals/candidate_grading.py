"""The tasks and the grader of a job that asks a candidate."""

from collections.abc import Sequence

from learning.rewards.grader import Grader
from learning.rewards.terms import RankTerm
from learning.types import Task
from webapp.datasets.gathering import gather
from webapp.evals.models import CandidateJob
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Split


def training_tasks(job: CandidateJob, split: Split = Split.TRAIN) -> list[Task]:
    return gather(job.project, split).tasks


def grader_of(job: CandidateJob, tasks: Sequence[Task]) -> Grader:
    """With no audit term, so that those can still judge what comes of it."""
    rubric = job.rubric_version.rubric
    terms = [
        term for term in rubric.terms if term.role != "audit" and not isinstance(term, RankTerm)
    ]
    return build_grader(job.project, rubric.model_copy(update={"terms": terms}), fitted_on=tasks)
