"""The tasks and the grader of a job that asks a candidate."""

from collections.abc import Sequence

from learning.rewards.grader import Grader
from learning.rewards.terms import GROUP_TERMS
from learning.types import Task
from webapp.datasets.gathering import gather
from webapp.evals.models import CandidateJob
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Split


def gather_job_tasks(job: CandidateJob, split: Split = Split.TRAIN) -> list[Task]:
    """Return the project's tasks in a split that a job may learn from."""
    return gather(job.project, split).tasks


def build_job_grader(job: CandidateJob, tasks: Sequence[Task]) -> Grader:
    """Build the job's grader, with its learned term fitted on `tasks`.

    It has no audit term, so that those can still judge what comes of the job.
    """
    rubric = job.rubric_version.rubric
    terms = [
        term for term in rubric.terms if term.role != "audit" and not isinstance(term, GROUP_TERMS)
    ]
    training_rubric = rubric.model_copy(update={"terms": terms})
    return build_grader(job.project, training_rubric, fitted_on=tasks)
