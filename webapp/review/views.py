import uuid
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.conversation import is_plain_text
from learning.errors import UserError
from learning.formats.errors import RecordError
from learning.formats.native import LabelRecord, read_as
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review.queue import next_to_review
from webapp.traces.labels import add_label
from webapp.traces.lookups import linked_traces
from webapp.traces.models import Source, Trace


def _page(
    request: PageRequest, trace: Trace, refused: dict[str, Any] | None = None
) -> HttpResponse:
    labels, calls = list(trace.labels.all()), {call.turn: call for call in trace.calls.all()}

    def review_of(turn: int | None) -> dict[str, Any]:
        return {
            "turn": turn,
            "labels": [label for label in labels if label.turn == turn],
            "refused": refused if refused and refused["turn"] == turn else None,
        }

    rows = [
        {"message": message, "plain": is_plain_text(message), "call": calls.get(position)}
        | review_of(position)
        for position, message in enumerate(trace.messages)
    ]
    context = {
        "trace": trace,
        "rows": rows,
        "linked": linked_traces(trace),
        "whole": review_of(None) if len(trace.conversation.turns) > 1 else None,
        "form_id": uuid.uuid4().hex,
    }
    return render(request, "review/conversation.html", context, status=400 if refused else 200)


def _go_to_next(request: PageRequest, after: Trace | None) -> HttpResponse:
    if trace := next_to_review(request.project, after):
        return redirect("conversation", request.project, trace.pk)
    messages.success(request, "No conversation is waiting for a review.")
    return redirect("traces", request.project)


@project_view(Role.VIEWER)
def conversation(request: PageRequest, pk: int) -> HttpResponse:
    return _page(request, get_object_or_404(request.project.traces, pk=pk))


@project_view(Role.REVIEWER)
def next_conversation(request: PageRequest) -> HttpResponse:
    after = request.GET.get("after", "")
    skipped = (
        request.project.traces.filter(pk=int(after[:18])).first() if after.isdecimal() else None
    )
    return _go_to_next(request, skipped)


@project_view(Role.REVIEWER)
@require_POST
def flag(request: PageRequest, pk: int) -> HttpResponse:
    trace = get_object_or_404(request.project.traces, pk=pk)
    typed = {
        name: request.POST.get(name, "").replace("\r\n", "\n").strip() or None
        for name in ("turn", "verdict", "note", "correction")
    }
    try:
        record = read_as(LabelRecord, typed | {"source": Source.REVIEWER.value})
    except RecordError as error:
        raise UserError(str(error)) from error
    # The same form with the same answer is one label, however often it is sent.
    answer = f"{request.POST.get('form_id') or uuid.uuid4()} {trace.pk} {record.model_dump_json()}"
    record.id = uuid.uuid5(uuid.NAMESPACE_OID, answer).hex
    if record.verdict == "good" and record.correction:
        problem = "A good reply needs no correction: clear it, or choose Bad."
        return _page(request, trace, record.model_dump() | {"error": problem})
    record.author = request.user.username
    add_label(trace=trace, record=record)
    messages.success(request, f"Flagged {record.verdict}.")
    if len(trace.conversation.turns) > 1 and record.turn is not None:
        return redirect("conversation", request.project, trace.pk)
    return _go_to_next(request, trace)
