"""The list of recent sessions, and the page that shows one session's conversations in order."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review.message_pages import page_of
from webapp.review.shown_labels import standing_rows
from webapp.traces.filters import read_filter
from webapp.traces.models import Label, Source, Trace
from webapp.traces.search import matching_pks

_TRACES_SEARCHED = 5000
_SESSIONS_LISTED = 100
_MAX_CONVERSATIONS = 2000
_CONVERSATIONS_PER_PAGE = 10


@dataclass(frozen=True)
class _Session:
    latest: Trace
    traces: int


@dataclass(frozen=True)
class _Conversation:
    """The first page of one of a session's traces."""

    number: int
    trace: Trace
    rows: list[dict[str, Any]]
    labels: list[Label]
    """End users' feedback on the whole conversation. That on a reply is in its row."""
    goes_on: bool


@project_view(Role.VIEWER)
def session_list(request: PageRequest) -> HttpResponse:
    """List the sessions of the latest traces."""
    traces = request.project.traces
    recent = traces.order_by("-pk").values_list("timestamp", "pk", "session_id")[:_TRACES_SEARCHED]
    counts = Counter[str]()
    latest_pks: dict[str, int] = {}
    for _, pk, session_id in sorted(recent, reverse=True):
        if session_id:
            counts[session_id] += 1
            latest_pks.setdefault(session_id, pk)

    listed = traces.filter(pk__in=list(latest_pks.values())[:_SESSIONS_LISTED])
    listed = listed.defer("messages", "tools", "metadata").order_by("-timestamp", "-pk")
    context = {
        "sessions": [_Session(trace, counts[trace.session_id]) for trace in listed],
        "traces_searched": _TRACES_SEARCHED,
    }
    return render(request, "review/sessions.html", context)


@project_view(Role.VIEWER)
def session_page(request: PageRequest) -> HttpResponse:
    """Show the conversations of the session whose id is in the address, in order of time."""
    project = request.project
    trace_filter = read_filter({"session": request.GET.getlist("id")})
    pks = []
    if trace_filter.session:
        pks = list(islice(matching_pks(project, trace_filter), _MAX_CONVERSATIONS))

    oldest_first = project.traces.filter(pk__in=pks).order_by("timestamp", "pk")
    paginator = Paginator(list(oldest_first.values_list("pk", flat=True)), _CONVERSATIONS_PER_PAGE)
    page = paginator.get_page(request.GET.get("page"))
    traces = oldest_first.filter(pk__in=list(page)).prefetch_related("calls", "labels")
    context = {
        "session_id": trace_filter.session,
        "page": page,
        "is_capped": len(pks) == _MAX_CONVERSATIONS,
        "conversations": [
            _conversation(number, trace) for number, trace in enumerate(traces, page.start_index())
        ],
    }
    return render(request, "review/session.html", context)


def _conversation(number: int, trace: Trace) -> _Conversation:
    # Other labels are left to the conversation's page, which knows who may see them.
    feedback = standing_rows(label for label in trace.labels.all() if label.source == Source.USER)
    number_by_turn = {turn: place for place, turn in enumerate(trace.conversation.turns, 1)}
    call_by_turn = {call.turn: call for call in trace.calls.all()}

    first_page = page_of(trace.messages, asked="")
    rows = first_page.rows()
    for row in rows:
        turn = row["position"]
        row["number"] = number_by_turn.get(turn)
        row["call"] = call_by_turn.get(turn)
        row["labels"] = [label for label in feedback if label.turn == turn]
    return _Conversation(
        number=number,
        trace=trace,
        rows=rows,
        labels=[label for label in feedback if label.turn is None],
        goes_on=first_page.count > 1,
    )
