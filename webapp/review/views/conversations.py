"""A conversation's own page, on which it is read and flagged."""

import uuid
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.types.tool_calls import uses_tools
from webapp.core.template_filters import unbiasing
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.review import answering, withdrawing
from webapp.review.assignment import reserved_item
from webapp.review.blindness import blind_trace_ids, give_up_blind_review, shown_while_blind
from webapp.review.forms import flagging_context, read_flag
from webapp.review.shown_labels import as_shown
from webapp.review.wrong_turns import proposal_for
from webapp.traces.labels import add_label
from webapp.traces.lookups import linked_traces
from webapp.traces.models import Label, Source, Trace, Verdict

_UNDO_TIME = timedelta(minutes=15)


def _latest_own_flag(request: PageRequest, trace: Trace) -> Label | None:
    """Return the flag that the key U withdraws. An older one has only its own button."""
    recent = trace.labels.filter(created_at__gt=timezone.now() - _UNDO_TIME)
    return recent.filter(source=Source.REVIEWER, author=request.user.username).last()


def _page(request: PageRequest, trace: Trace, **refusal: Any) -> HttpResponse:
    """Render the page. After a refused flag, `refusal` has the error and what was typed."""
    username = request.user.username
    all_labels = [as_shown(trace, label) for label in Label.history.filter(trace=trace)]
    labels = unbiasing(all_labels, request)
    item = reserved_item(trace, username)
    is_blind = bool(blind_trace_ids(request, [trace.pk]))
    if is_blind:
        labels = shown_while_blind(labels, username)

    # A proposal would give away a verdict that is hidden.
    shows_failure = any(label.verdict == Verdict.BAD and not label.withdrawn for label in labels)
    proposal = None
    if not is_blind and (item or shows_failure):
        proposal = proposal_for(trace)

    asked_page = request.POST.get("page") or request.GET.get("page", "")
    context = flagging_context(trace, proposal, asked_page=asked_page)
    for row in context["turns"]:
        row["labels"] = [label for label in labels if label.turn == row["position"]]
    hidden = set(all_labels) - set(labels)
    turns = set(trace.conversation.turns)
    context |= {
        "pager_url": reverse("conversation", args=[request.project, trace.pk]) + "?",
        "conversation_labels": [label for label in labels if label.turn not in turns],
        "has_hidden_labels": len(labels) < len(all_labels),
        "linked_traces": linked_traces(trace),
        "form_id": uuid.uuid4().hex,
        "undoable_flag": _latest_own_flag(request, trace),
        "withdrawable_ids": {
            label.pk
            for label in labels
            if withdrawing.may_withdraw(label, username, is_admin=request.can_admin)
        },
        "can_reveal": is_blind and any(label.source == Source.REVIEWER for label in hidden),
        "has_tools": uses_tools(trace.conversation),
    }
    status = 400 if refusal else 200
    return render(request, "review/conversation.html", context | refusal, status=status)


def _back_to_page(request: PageRequest, trace: Trace) -> HttpResponse:
    """Redirect to the page of the conversation from which a form was sent."""
    url = reverse("conversation", args=[request.project, trace.pk])
    page = number_in(request.POST.get("page", ""))
    return redirect(f"{url}?page={page}" if page else url)


@project_view(Role.VIEWER)
def conversation(request: PageRequest, pk: int) -> HttpResponse:
    trace = get_object_or_404(request.project.traces, pk=pk)
    return _page(request, trace)


@project_view(Role.REVIEWER)
@require_POST
def flag(request: PageRequest, pk: int) -> HttpResponse:
    """Add a reviewer's label. If a queue has reserved the trace for them, it answers that item."""
    trace = get_object_or_404(request.project.traces, pk=pk)
    try:
        record = read_flag(trace, request.POST)
    except UserError as error:
        return _page(request, trace, error=str(error), typed=request.POST.dict())

    # The same form with the same answer is one label, however often it is sent.
    form_id = request.POST.get("form_id") or uuid.uuid4()
    submission = f"{form_id} {trace.pk} {record.model_dump_json()}"
    record.id = uuid.uuid5(uuid.NAMESPACE_OID, submission).hex
    record.author = request.user.username

    item = reserved_item(trace, record.author)
    if item:
        answering.answer(item=item, record=record)
    else:
        add_label(trace=trace, record=record)
    messages.success(request, f"Flagged {record.verdict}.")
    return _back_to_page(request, trace)


@project_view(Role.REVIEWER)
@require_POST
def undo_flag(request: PageRequest, pk: int) -> HttpResponse:
    """Withdraw one of the reviewer's own flags or, for an admin, anyone's label."""
    trace = get_object_or_404(request.project.traces, pk=pk)
    username = request.user.username
    label_by_id = {str(label.pk): label for label in Label.history.filter(trace=trace)}
    label = label_by_id.get(request.POST.get("label", ""))
    if label and withdrawing.may_withdraw(label, username, is_admin=request.can_admin):
        withdrawing.withdraw(label=label, actor=username)
        messages.success(request, "Withdrawn. The label stays in the history.")
    else:
        messages.error(request, "Only your own flag can be withdrawn here: add one to overrule it.")
    return _back_to_page(request, trace)


@project_view(Role.REVIEWER)
@require_POST
def reveal(request: PageRequest, pk: int) -> HttpResponse:
    """Show the others' verdicts, at the price of not reviewing this trace blind."""
    trace = get_object_or_404(request.project.traces, pk=pk)
    give_up_blind_review(trace=trace, reviewer=request.user.username)
    return _back_to_page(request, trace)
