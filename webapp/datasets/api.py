"""The routes that read traces. They are here because they add each proposed wrong turn."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from django.http import Http404
from ninja import Router

from learning.errors import UserError
from webapp.datasets.models import Proposal
from webapp.datasets.proposals import current_proposals
from webapp.projects.access import KeyRequest
from webapp.projects.models import Project
from webapp.traces import search
from webapp.traces.api import FILTER_DESCRIPTION
from webapp.traces.export import export_trace, loaded
from webapp.traces.filters import read_filter
from webapp.traces.lookups import find, first_in_thread, linked_traces
from webapp.traces.models import Trace

router = Router(tags=["traces"])

_MAX_PAGE = 1000


_AT_ONCE = 100


def _described(project: Project, traces: Iterable[Trace]) -> list[dict[str, Any]]:
    """Return traces as an export has them, with any proposal. That is no part of an export."""
    described = []
    remaining = iter(traces)
    while some := list(islice(remaining, _AT_ONCE)):
        proposals = current_proposals(project, some)
        described += [export_trace(trace) | _proposal(proposals.get(trace.pk)) for trace in some]
    return described


def _proposal(proposal: Proposal | None) -> dict[str, Any]:
    if proposal is None or (proposal.turn is None and not proposal.judge_error):
        return {}
    passing = proposal.passing if proposal.turn is not None else None
    fields = {
        "turn": proposal.turn,
        "reason": proposal.reason or None,
        "judge": proposal.judge or None,
        "passing_trace_id": passing.external_id if passing else None,
        "judge_error": proposal.judge_error or None,
    }
    return {"proposed_wrong_turn": fields}


@router.get("/traces", openapi_extra=FILTER_DESCRIPTION)
def list_traces(request: KeyRequest, limit: int = 50, cursor: str = "") -> dict[str, Any]:
    if limit < 1:
        raise UserError("The limit must be at least 1.")
    project = request.auth.project
    wanted = read_filter(dict(request.GET.lists()))
    found, next_cursor = search.page_of(project, wanted, cursor, min(limit, _MAX_PAGE))
    return {"items": _described(project, loaded(project, found)), "next_cursor": next_cursor}


@router.get("/traces/{path:trace_id}")
def get_trace(request: KeyRequest, trace_id: str) -> dict[str, Any]:
    """`linked` lists the other conversations of the same request, if there are any.

    `proposed_wrong_turn` is a model's guess at where a failed conversation went wrong.
    """
    project = request.auth.project
    trace = find(project, trace_id)[0] or first_in_thread(project, trace_id)
    if trace is None:
        raise Http404
    linked = [other.external_id for other in linked_traces(trace)]
    return _described(project, [trace])[0] | ({"linked": linked} if linked else {})
