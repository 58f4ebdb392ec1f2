"""Periodic work for review."""

from webapp.core.periodic import periodic
from webapp.projects.models import Project
from webapp.review.proposing import start_if_due


@periodic
def start_due_proposals() -> None:
    """Start the job that proposes first wrong turns, in each project that needs it."""
    for project in Project.objects.all():
        start_if_due(project=project)
