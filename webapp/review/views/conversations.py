import uuid
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.types.tool_calls import uses_tools
from webapp.filters import unbiasing
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import answering
from webapp.review.dealing import item_in_hand
from webapp.review.forms import flagging_context, read_flag
from webapp.traces.labels import add_label
from webapp.traces.lookups import linked_traces
from webapp.traces.models import Label, Source, Trace


def _page(request: PageRequest, trace: Trace, **refusal: Any) -> HttpResponse:
    context, history = flagging_context(trace), list(Label.history.filter(trace=trace))
    labels = unbiasing(history, request)
    if item_in_hand(trace, name := request.user.username):
        labels = [label for label in labels if label.source == Source.USER or label.author == name]
    for row in context["turns"]:
        row["labels"] = [label for label in labels if label.turn == row["position"]]
    context |= {
        "whole": [label for label in labels if label.turn not in trace.conversation.turns],
        "hidden": len(history) - len(labels),
        "linked": linked_traces(trace),
        "form_id": uuid.uuid4().hex,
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
    record.id, record.author = uuid.uuid5(uuid.NAMESPACE_OID, answer).hex, request.user.username
    if item := item_in_hand(trace, record.author):
        answering.answer(item=item, record=record)
    else:
        add_label(trace=trace, record=record)
    messages.success(request, f"Flagged {record.verdict}.")
    return redirect("conversation", request.project, trace.pk)
