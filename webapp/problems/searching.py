"""The job that finds a project's problems, and follows them."""

from contextlib import suppress

from learning.problems.clustering import MIN_CONVERSATIONS
from webapp.core.jobs import JobLost, State
from webapp.problems import grouping, naming
from webapp.problems.labels import RecentLabels
from webapp.problems.measuring import Measurer
from webapp.problems.models import SHAPING, ProblemSearch
from webapp.problems.schedule import fingerprint


def run_search(job: ProblemSearch) -> None:
    """Bring the problems up to date with the labels. Each step can be repeated."""
    project = job.project
    # This is read first, so that whatever arrives during the job makes another one due.
    seen = fingerprint(project)
    labels = RecentLabels(project)

    with suppress(JobLost):
        grouping.record_failures(job, labels)
        seen = seen._replace(failures=fingerprint(project).failures)

        judge_error = ""
        may_recur = project.failures.filter(SHAPING).count() >= MIN_CONVERSATIONS
        if may_recur or project.problems.exists():
            grouping.embed_failures(job)
            grouping.group_failures(job, labels)
            naming.name_by_keywords(job)
            Measurer(job, labels).run()
            # A slow judge comes last, so that it holds up nothing else.
            judge_error = naming.name_by_judge(job)
        job.end(State.DONE, judge_error, fingerprint=list(seen))
