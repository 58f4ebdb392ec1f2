"""Model-written failures for the tests of problems, which embed them with the real embedder."""

import itertools

from tests.webapp.helpers import store, trace
from webapp.problems.models import FixJob, ProblemSearch
from webapp.problems.schedule import start_search
from webapp.projects.models import Project
from webapp.traces.models import Call

REFUND = [
    "Promised a refund that the policy forbids.",
    "It refunded a final-sale item, against policy.",
    "No refund is allowed here, and it gave one.",
    "Offered a refund outside the policy.",
    "This refund was not permitted.",
    "A refund was granted against the rules.",
]
SPANISH = [
    "Answered in Spanish, not English.",
    "The language is Spanish.",
    "Spanish is the wrong language here.",
    "It switched to Spanish.",
    "Should be English and is Spanish.",
]
_numbers = itertools.count()


def send(project, labels, question="Where is it?", reply="It ships.", served_by="", **fields):
    """Store a conversation for each label. None gives one with no label."""
    records = [
        trace(f"{question} {next(_numbers)}", reply, labels=[label] if label else [], split="train")
        | fields
        for label in labels
    ]
    traces = store(project, *records)
    if served_by:
        Call.objects.filter(trace__in=traces).delete()
        Call.objects.bulk_create(Call(trace=row, turn=2, candidate=served_by) for row in traces)
    return traces


def bad(notes, source="reviewer", **fields):
    return [{"verdict": "bad", "note": note, "source": source} | fields for note in notes]


def good(count, source="user", **fields):
    return [{"verdict": "good", "source": source} | fields] * count


def search(project):
    """Run a search, and return the project's problems, the oldest first."""
    job = start_search(project=Project.objects.get(pk=project.pk))
    ProblemSearch.perform(job.pk)
    job.refresh_from_db()
    assert job.state == "done", job.error
    return list(project.problems.all())


def fix(api, problem):
    """Press "Fix this", run its job, and return what the API then says of the fix."""
    assert api.post(f"/problems/{problem.pk}/fix").json()["state"] == "fixing"
    FixJob.perform(problem.fix_jobs.get().pk)
    problem.refresh_from_db()
    return api.get(f"/problems/{problem.pk}").json()["fix"]


def notes_of(problem):
    return sorted(problem.failures.values_list("label__note", flat=True))
