from django.db import transaction

from learning.rewards.terms import Rubric
from webapp.projects.actions import audit
from webapp.projects.errors import Conflict
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion


@transaction.atomic
def save_rubric(
    *, project: Project, rubric: Rubric, actor: str, based_on: int | None = None
) -> RubricVersion:
    """`based_on` is the latest version that the editor had seen."""
    project.lock()
    latest = project.rubric_versions.first()
    if latest and latest.rubric == rubric:
        return latest
    if latest and based_on not in (None, latest.number):
        raise Conflict(
            f"{latest.author} saved version {latest.number} while you were editing. Look at it "
            "first; saving again replaces it."
        )
    version = project.rubric_versions.create(
        number=latest.number + 1 if latest else 1,
        terms=rubric.model_dump(exclude_none=True)["terms"],
        author=actor,
    )
    audit(project, actor, "rubric.save", version=version.number)
    return version
