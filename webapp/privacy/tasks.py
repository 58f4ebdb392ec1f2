from webapp.core.periodic import periodic
from webapp.privacy.actions import expire_when_due
from webapp.projects.models import Project


@periodic
def apply_retention() -> None:
    for project in Project.objects.exclude(retention_days=None):
        expire_when_due(project=project)
