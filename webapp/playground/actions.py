"""Starts the playground's jobs."""

from django.db import transaction

from learning.errors import UserError
from learning.types.tool_calls import uses_tools
from webapp.deployments.models import candidate_named
from webapp.environments.observed_tools import traces_with_tools
from webapp.playground.models import FidelityCheck, PlaygroundEpisode
from webapp.playground.requests import PlayRequest
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.lookups import find_trace
from webapp.traces.models import Source, Trace
from webapp.traces.verdicts import verdicts_on

_EPISODES_KEPT = 20
_TRACES_SEARCHED = 500


@transaction.atomic
def start_fidelity_check(*, project: Project, simulate: bool) -> FidelityCheck:
    """Queue a fidelity check in the place of the project's earlier one."""
    project.lock()
    project.fidelity_checks.all().delete()
    job = project.fidelity_checks.create(simulate=simulate)
    job.send()
    return job


@transaction.atomic
def start_episode(*, project: Project, asked: PlayRequest, actor: str) -> PlaygroundEpisode:
    """Queue one episode, and delete the oldest ones."""
    project.lock()
    if asked.trace_id:
        # The id may be that of one call, which names a turn of its conversation.
        trace, named_turn = find_trace(project, asked.trace_id)
    else:
        trace = next(traces_with_tools(project.traces.all(), _TRACES_SEARCHED), None)
        named_turn = None
    if trace is None or not uses_tools(trace.conversation):
        raise UserError(f"There is no conversation with tools {asked.trace_id}".strip() + ".")

    turn = _starting_turn(trace, named_turn if asked.turn is None else asked.turn)
    job = project.playground_episodes.create(
        candidate=candidate_named(project, asked.candidate) if asked.candidate else None,
        trace_id=trace.external_id,
        turn=turn,
    )
    for old_episode in project.playground_episodes.order_by("-pk")[_EPISODES_KEPT:]:
        old_episode.delete()

    audit(project, actor, "episode.play", trace=trace.external_id, turn=turn)
    job.send()
    return job


def _starting_turn(trace: Trace, turn: int | None) -> int:
    """Return the turn that was asked for, or else the first wrong one, or else the first."""
    # A reply that opens the conversation has no prompt to start from.
    turns = [position for position in trace.conversation.turns if position > 0]
    if turn is None:
        first_turn = turns[0] if turns else 0
        turn = verdicts_on(trace, Source.values).first_wrong_turn or first_turn
    if turn not in turns:
        raise UserError(f"Message {turn} is not a reply: this conversation's are at {turns}.")
    return turn
