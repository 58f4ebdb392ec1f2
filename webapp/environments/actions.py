"""Changes to a project's environment."""

from django.db import transaction

from learning.clients.address_guard import check_url
from learning.environments.settings import EpisodeSettings
from webapp.core.encryption import encrypt
from webapp.environments.models import Setup, Tool
from webapp.environments.requests import ToolRequest
from webapp.projects.actions import audit
from webapp.projects.models import Project


@transaction.atomic
def set_settings(*, project: Project, settings: EpisodeSettings, actor: str) -> None:
    project.lock()
    stored = settings.model_dump()
    Setup.objects.update_or_create(project=project, defaults={"stored_settings": stored})
    audit(project, actor, "environment.set", **stored)


@transaction.atomic
def set_tool(*, project: Project, asked: ToolRequest, actor: str) -> Tool:
    """Set how a tool is answered. An empty key keeps the stored one, unless the address changes."""
    project.lock()
    check_url(asked.url)
    tool = project.tools.filter(name=asked.name).first() or Tool(project=project)
    if asked.api_key or asked.url != tool.url:
        tool.encrypted_key = encrypt(asked.api_key)

    public_fields = asked.model_dump(exclude={"api_key"})
    for name, value in public_fields.items():
        setattr(tool, name, value)
    tool.save()
    audit(project, actor, "tool.set", **public_fields)
    return tool
