from typing import Any

from django import forms
from django.http import QueryDict

from learning.errors import UserError
from learning.formats.errors import RecordError
from learning.formats.native import LabelRecord, read_as
from webapp.projects.models import Project
from webapp.review.chat import chat_rows
from webapp.review.models import Queue
from webapp.review.tool_forms import read_call, tools_of
from webapp.traces.models import Source, Trace

_USUAL_REASONS = ("wrong facts", "wrong action", "against policy", "incomplete", "tone", "format")
_LABELS_SEARCHED, _MOST_REASONS = 500, 30


class QueueForm(forms.ModelForm):  # type: ignore[type-arg]
    random_percent = forms.IntegerField(
        label="Drawn at random, %",
        min_value=5,
        max_value=100,
        initial=20,
        help_text="Only this share gives unbiased figures.",
    )
    overlap_percent = forms.IntegerField(
        label="Given to a second reviewer, %",
        min_value=0,
        max_value=100,
        initial=0,
        help_text="Neither sees the other's answer, which measures their agreement.",
    )

    class Meta:
        model = Queue
        fields = ["name", "priority", "random_percent", "overlap_percent"]


def read_flag(trace: Trace, form: QueryDict) -> LabelRecord:
    typed: dict[str, Any] = {
        name: form.get(name, "").replace("\r\n", "\n").strip() or None
        for name in ("turn", "verdict", "reason", "note", "correction")
    }
    if tool := form.get("tool"):
        typed["corrected_call"] = read_call(trace.conversation, tool, form)
    try:
        record = read_as(LabelRecord, typed | {"source": Source.REVIEWER.value})
    except RecordError as error:
        raise UserError(str(error)) from error
    corrected, turns = record.correction or record.corrected_call, trace.conversation.turns
    if corrected and record.verdict == "good":
        raise UserError("A good reply needs no correction: clear it, or choose Bad.")
    if corrected and record.turn is None and len(turns) > 1:
        raise UserError("Choose the reply that this corrects.")
    if record.turn not in (None, *turns):
        raise UserError("That reply is no longer in the conversation: load the page again.")
    return record


def _reasons(project: Project) -> list[str]:
    labels = project.labels.filter(source=Source.REVIEWER).order_by("-pk")
    recent = filter(None, labels.values_list("reason", flat=True)[:_LABELS_SEARCHED])
    return list(dict.fromkeys([*recent, *_USUAL_REASONS]))[:_MOST_REASONS]


def flagging_context(trace: Trace) -> dict[str, Any]:
    """For the templates _chat.html and _panel.html."""
    calls, rows = {call.turn: call for call in trace.calls.all()}, chat_rows(trace.messages)
    turns = [row for row in rows if row["message"]["role"] == "assistant"]
    for number, row in enumerate(turns, 1):
        row |= {"number": number, "call": calls.get(row["position"])}
    return {
        "trace": trace,
        "rows": rows,
        "turns": turns,
        "tools": list(tools_of(trace.conversation).items()),
        "reasons": _reasons(trace.project),
    }
