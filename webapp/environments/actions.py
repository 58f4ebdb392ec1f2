from django.db import transaction

from learning.environment.settings import EpisodeSettings
from learning.errors import UserError
from learning.serving.addresses import check_url
from learning.types.tool_calls import uses_tools
from webapp.deployments.models import candidate_named
from webapp.environments.models import Playthrough, Setup, Survey, Tool
from webapp.environments.requests import PlayRequest, ToolRequest
from webapp.environments.seen import agent_traces
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.projects.sealing import seal
from webapp.traces.lookups import find
from webapp.traces.models import Source
from webapp.traces.verdicts import verdicts_on

_PLAYTHROUGHS_KEPT, _LOOKED_THROUGH = 20, 500


@transaction.atomic
def set_settings(*, project: Project, settings: EpisodeSettings, actor: str) -> None:
    project.lock()
    stored = settings.model_dump()
    Setup.objects.update_or_create(project=project, defaults={"stored_settings": stored})
    audit(project, actor, "environment.set", **stored)


@transaction.atomic
def set_tool(*, project: Project, asked: ToolRequest, actor: str) -> Tool:
    """An empty key keeps the stored one, but never for another address."""
    project.lock()
    check_url(asked.url)
    tool = project.tools.filter(name=asked.name).first() or Tool(project=project)
    if asked.api_key or asked.url != tool.url:
        tool.sealed_key = seal(asked.api_key)
    said = asked.model_dump(exclude={"api_key"})
    for name, value in said.items():
        setattr(tool, name, value)
    tool.save()
    audit(project, actor, "tool.set", **said)
    return tool


@transaction.atomic
def start_survey(*, project: Project, simulate: bool) -> Survey:
    project.lock()
    project.surveys.all().delete()
    (job := project.surveys.create(simulate=simulate)).send()
    return job


@transaction.atomic
def start_playthrough(*, project: Project, asked: PlayRequest, actor: str) -> Playthrough:
    project.lock()
    if asked.trace_id:
        trace, named = find(project, asked.trace_id)
    else:
        trace, named = next(agent_traces(project.traces.all(), _LOOKED_THROUGH), None), None
    if trace is None or not uses_tools(trace.conversation):
        raise UserError(f"There is no conversation with tools {asked.trace_id}".strip() + ".")
    turns = [turn for turn in trace.conversation.turns if turn]
    choices = (
        asked.turn,
        named,
        verdicts_on(trace, Source.values).first_wrong_turn or None,
        *turns,
    )
    if (turn := next((it for it in choices if it is not None), 0)) not in turns:
        raise UserError(f"Message {turn} is not a reply: this conversation's are at {turns}.")
    job = project.playthroughs.create(
        candidate=candidate_named(project, asked.candidate) if asked.candidate else None,
        trace_id=trace.external_id,
        turn=turn,
    )
    for too_old in project.playthroughs.order_by("-pk")[_PLAYTHROUGHS_KEPT:]:
        too_old.delete()
    audit(project, actor, "episode.play", trace=trace.external_id, turn=turn)
    job.send()
    return job
