"""The API routes that read traces. They are here because they add each proposed wrong turn."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from django.http import Http404
from ninja import Router

from learning.errors import UserError
from webapp.datasets.models import Proposal
from webapp.datasets.proposals import current_proposals
from webapp.datasets.responses import ProposedWrongTurnResponse, TraceDetailResponse, TracePage
from webapp.projects.access import KeyRequest
from webapp.projects.models import Project
from webapp.traces import search
from webapp.traces.api import FILTER_DESCRIPTION
from webapp.traces.export import export_trace, load_traces
from webapp.traces.filters import read_filter
from webapp.traces.lookups import linked_traces, trace_or_thread
from webapp.traces.models import Trace

router = Router(tags=["traces"], exclude_unset=True, by_alias=True)

_MAX_PAGE_SIZE = 1000
_BATCH_SIZE = 100


@router.get("/traces", response=TracePage, openapi_extra=FILTER_DESCRIPTION)
def list_traces(request: KeyRequest, limit: int = 50, cursor: str = "") -> TracePage:
    """List the matching traces, newest first. For the next page, give `next_cursor` as `cursor`."""
    if limit < 1:
        raise UserError("The limit must be at least 1.")
    project = request.auth.project
    trace_filter = read_filter(dict(request.GET.lists()))
    pks, next_cursor = search.page_of(
        project,
        trace_filter,
        cursor=cursor,
        limit=min(limit, _MAX_PAGE_SIZE),
    )
    items = _export_with_proposals(project, load_traces(project, pks))
    return TracePage.model_validate({"items": items, "next_cursor": next_cursor})


@router.get("/traces/{path:trace_id}", response=TraceDetailResponse)
def get_trace(request: KeyRequest, trace_id: str) -> TraceDetailResponse:
    """Return the trace that has this id, or whose call or thread has it.

    `linked` lists the other conversations of the same request, if there are any.
    `proposed_wrong_turn` is a model's guess at where a failed conversation went wrong.
    """
    project = request.auth.project
    trace = trace_or_thread(project, trace_id)
    if trace is None:
        raise Http404

    [fields] = _export_with_proposals(project, [trace])
    linked_ids = [other.external_id for other in linked_traces(trace)]
    if linked_ids:
        fields["linked"] = linked_ids
    return TraceDetailResponse.model_validate(fields)


def _export_with_proposals(project: Project, traces: Iterable[Trace]) -> list[dict[str, Any]]:
    """Return traces as an export has them, and add any proposal, which is no part of an export."""
    exported = []
    remaining = iter(traces)
    while batch := list(islice(remaining, _BATCH_SIZE)):
        proposals = current_proposals(project, batch)
        for trace in batch:
            fields = export_trace(trace)
            proposal = proposals.get(trace.pk)
            if proposal and (proposal.turn is not None or proposal.judge_error):
                fields["proposed_wrong_turn"] = _proposal_response(proposal)
            exported.append(fields)
    return exported


def _proposal_response(proposal: Proposal) -> ProposedWrongTurnResponse:
    passing_trace_id = None
    if proposal.turn is not None and proposal.passing:
        passing_trace_id = proposal.passing.external_id
    return ProposedWrongTurnResponse(
        turn=proposal.turn,
        reason=proposal.reason or None,
        judge=proposal.judge or None,
        passing_trace_id=passing_trace_id,
        judge_error=proposal.judge_error or None,
    )
