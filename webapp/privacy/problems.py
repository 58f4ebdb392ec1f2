"""Erases what problems have taken from conversations. Their failures go with their traces."""

from collections.abc import Set
from functools import partial
from typing import Any

from learning.types.records import DELETED
from webapp.privacy.mentions import Mentions
from webapp.privacy.short_writes import SMALL_ROWS_PER_WRITE, delete_rows, rewrite, short_write
from webapp.problems.models import NamedBy
from webapp.problems.schedule import restart_search
from webapp.projects.models import Project


def remove_drafts(project: Project, trace_ids: Set[str]) -> None:
    """Remove the terms that were drafted from any of these traces."""
    rewrite(project, project.problems.all(), "stored_term", partial(_unless_from, trace_ids))


def _unless_from(trace_ids: Set[str], stored_term: dict[str, Any]) -> dict[str, Any]:
    return stored_term if trace_ids.isdisjoint(stored_term["drafted_from"]) else {}


def forget_emptied_names(project: Project) -> None:
    """Blank the names of problems whose failures have all expired. The next search removes them."""
    with short_write(project):
        project.problems.filter(failures=None).update(name="", named_by="")


def forget_names(project: Project, mentions: Mentions) -> None:
    """Have the problems named anew, since keywords and a judge's names may be an erased user's."""
    blanked_notes = project.failures.filter(has_note=True, label__note=DELETED)
    delete_rows(project, blanked_notes, SMALL_ROWS_PER_WRITE)
    with short_write(project):
        problems = project.problems.all()
        naming_user = [problem.pk for problem in problems if mentions.in_prose(problem.name)]
        unsafe = problems.exclude(named_by=NamedBy.PERSON) | problems.filter(pk__in=naming_user)
        unsafe.update(name="", named_by="")
        if project.problem_searches.exists():
            restart_search(project=project)
