from webapp.projects.models import Project
from webapp.traces.models import Source, Trace


def next_to_review(project: Project, after: Trace | None = None) -> Trace | None:
    """The newest trace, older than `after` if there is one, that no reviewer has labelled."""
    waiting = project.traces.exclude(labels__source=Source.REVIEWER).order_by("-pk")
    return (after and waiting.filter(pk__lt=after.pk).first()) or waiting.first()
