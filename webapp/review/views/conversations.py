import uuid
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.types.tool_calls import uses_tools
from webapp.core.template_filters import unbiasing
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import answering
from webapp.review.assignment import item_in_hand
from webapp.review.forms import flagging_context, read_flag
from webapp.review.shown_labels import as_shown
from webapp.review.wrong_turns import proposal_for
from webapp.traces.labels import add_label
from webapp.traces.lookups import linked_traces
from webapp.traces.models import Label, Source, Trace, Verdict

_UNDO_TIME = timedelta(minutes=15)


def _own_recent_flags(request: PageRequest, trace: Trace) -> QuerySet[Label]:
    own = Label.history.filter(trace=trace, source=Source.REVIEWER, author=request.user.username)
    return own.filter(created_at__gt=timezone.now() - _UNDO_TIME)


def _page(request: PageRequest, trace: Trace, **refusal: Any) -> HttpResponse:
    name = request.user.username
    history = [as_shown(trace, label) for label in Label.history.filter(trace=trace)]
    labels = unbiasing(history, request)
    item = item_in_hand(trace, name)
    is_blind = item is not None and item.queue.is_blind
    if is_blind:
        labels = [label for label in labels if label.source == Source.USER or label.author == name]
    # A proposal would give away a verdict that is hidden.
    shows_failure = any(label.verdict == Verdict.BAD and not label.withdrawn for label in labels)
    proposal = proposal_for(trace) if (item or shows_failure) and not is_blind else None
    context = flagging_context(trace, proposal)
    for row in context["turns"]:
        row["labels"] = [label for label in labels if label.turn == row["position"]]
    context |= {
        "whole": [label for label in labels if label.turn not in trace.conversation.turns],
        "hidden": len(history) - len(labels),
        "linked": linked_traces(trace),
        "form_id": uuid.uuid4().hex,
        "undoable": _own_recent_flags(request, trace).filter(withdrawn=False).last(),
        "has_tools": uses_tools(trace.conversation),
    }
    status = 400 if refusal else 200
    return render(request, "review/conversation.html", context | refusal, status=status)


@project_view(Role.VIEWER)
def conversation(request: PageRequest, pk: int) -> HttpResponse:
    return _page(request, get_object_or_404(request.project.traces, pk=pk))


@project_view(Role.REVIEWER)
@require_POST
def flag(request: PageRequest, pk: int) -> HttpResponse:
    trace = get_object_or_404(request.project.traces, pk=pk)
    try:
        record = read_flag(trace, request.POST)
    except UserError as error:
        return _page(request, trace, error=str(error), typed=request.POST.dict())
    # The same form with the same answer is one label, however often it is sent.
    answer = f"{request.POST.get('form_id') or uuid.uuid4()} {trace.pk} {record.model_dump_json()}"
    record.id = uuid.uuid5(uuid.NAMESPACE_OID, answer).hex
    record.author = request.user.username
    if item := item_in_hand(trace, record.author):
        answering.answer(item=item, record=record)
    else:
        add_label(trace=trace, record=record)
    messages.success(request, f"Flagged {record.verdict}.")
    return redirect("conversation", request.project, trace.pk)


@project_view(Role.REVIEWER)
@require_POST
def undo_flag(request: PageRequest, pk: int) -> HttpResponse:
    trace = get_object_or_404(request.project.traces, pk=pk)
    flags = {str(label.pk): label for label in _own_recent_flags(request, trace)}
    if label := flags.get(request.POST.get("label", "")):
        answering.undo_flag(label=label)
        messages.success(request, "Undone. The flag stays in the history.")
    else:
        messages.error(request, "Only your own flag can be undone, for 15 minutes: flag it again.")
    return redirect("conversation", request.project, trace.pk)
