from django.db import transaction

from learning.errors import UserError
from learning.types.tool_calls import uses_tools
from webapp.deployments.models import candidate_named
from webapp.environments.observed_tools import agent_traces
from webapp.playground.models import FidelityCheck, PlaygroundEpisode
from webapp.playground.requests import PlayRequest
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.lookups import find
from webapp.traces.models import Source
from webapp.traces.verdicts import verdicts_on

_EPISODES_KEPT = 20
_LOOKED_THROUGH = 500


@transaction.atomic
def start_fidelity_check(*, project: Project, simulate: bool) -> FidelityCheck:
    project.lock()
    project.fidelity_checks.all().delete()
    (job := project.fidelity_checks.create(simulate=simulate)).send()
    return job


@transaction.atomic
def start_episode(*, project: Project, asked: PlayRequest, actor: str) -> PlaygroundEpisode:
    project.lock()
    if asked.trace_id:
        trace, named = find(project, asked.trace_id)
    else:
        trace = next(agent_traces(project.traces.all(), _LOOKED_THROUGH), None)
        named = None
    if trace is None or not uses_tools(trace.conversation):
        raise UserError(f"There is no conversation with tools {asked.trace_id}".strip() + ".")
    turns = [turn for turn in trace.conversation.turns if turn]
    choices = (
        asked.turn,
        named,
        verdicts_on(trace, Source.values).first_wrong_turn or None,
        *turns,
    )
    if (turn := next((choice for choice in choices if choice is not None), 0)) not in turns:
        raise UserError(f"Message {turn} is not a reply: this conversation's are at {turns}.")
    job = project.playground_episodes.create(
        candidate=candidate_named(project, asked.candidate) if asked.candidate else None,
        trace_id=trace.external_id,
        turn=turn,
    )
    for too_old in project.playground_episodes.order_by("-pk")[_EPISODES_KEPT:]:
        too_old.delete()
    audit(project, actor, "episode.play", trace=trace.external_id, turn=turn)
    job.send()
    return job
