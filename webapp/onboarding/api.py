"""The API's routes that list and create projects, which take a key for the installation."""

from datetime import datetime

from ninja import Router
from ninja.errors import HttpError
from pydantic import Field

from learning.types.json_values import storable_text
from learning.types.records import Record
from webapp.core.requests import Plain, StrictRequest
from webapp.onboarding.actions import start_project
from webapp.projects.access import InstallationKeyAuth, InstallationRequest
from webapp.projects.api import issue_key
from webapp.projects.models import Project
from webapp.projects.requests import NewKeyRequest
from webapp.projects.responses import NewKeyResponse

router = Router(tags=["installation"], auth=InstallationKeyAuth())


class ProjectRequest(StrictRequest):
    """A new project. It names no server, since a project's first one skips the address guard."""

    name: Plain = Field(description="Up to 60 letters, digits, hyphens and underscores.")
    base_model: Plain = Field("", max_length=500, description="Empty: the installation's default.")


class ProjectResponse(Record):
    name: str
    created_at: datetime


class NewProjectResponse(ProjectResponse):
    api_key: str = Field(description="A key with every scope, which cannot be looked up later.")


class ProjectList(Record):
    items: list[ProjectResponse]


@router.get("/projects", response=ProjectList)
def list_projects(request: InstallationRequest) -> ProjectList:
    """List the installation's projects by name."""
    items = [
        ProjectResponse(name=project.name, created_at=project.created_at)
        for project in Project.objects.order_by("name")
    ]
    return ProjectList(items=items)


@router.post("/projects", response=NewProjectResponse)
def post_project(request: InstallationRequest, body: ProjectRequest) -> NewProjectResponse:
    """Create a project, with its first champion, rubric and key."""
    project, secret = start_project(
        name=body.name, base_model=body.base_model, actor=request.auth.actor
    )
    return NewProjectResponse(name=project.name, created_at=project.created_at, api_key=secret)


@router.post("/projects/{project}/keys", response=NewKeyResponse)
def post_project_key(
    request: InstallationRequest, project: str, body: NewKeyRequest
) -> NewKeyResponse:
    """Create a key for a project. That project's audit log records it."""
    found = Project.objects.filter(name=storable_text(project)).first()
    if found is None:
        raise HttpError(404, "There is no project of that name.")
    return issue_key(found, body, request.auth.actor)
