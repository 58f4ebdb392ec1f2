"""Periodic work for problems."""

from webapp.core.periodic import periodic
from webapp.problems.schedule import start_search_if_due
from webapp.projects.models import Project


@periodic
def start_due_searches() -> None:
    """Start the search for problems in each project that needs it."""
    for project in Project.objects.all():
        start_search_if_due(project=project)
