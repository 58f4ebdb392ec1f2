from typing import Any

from django import forms
from django.http import QueryDict

from learning.datasets.unchanged_corrections import without_repeats
from learning.errors import RecordError, UserError
from learning.formats.native import LabelRecord, read_as
from learning.types import Conversation, Reply
from webapp.datasets.models import Proposal
from webapp.projects.models import Project
from webapp.review.models import Priority, Queue
from webapp.review.tool_forms import checked_call, tools_of, typed_call
from webapp.traces.chat_rows import chat_rows
from webapp.traces.models import Source, Trace, Verdict

_USUAL_REASONS = ("wrong facts", "wrong action", "against policy", "incomplete", "tone", "format")
_LABELS_SEARCHED = 500
_MOST_REASONS = 30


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

    def clean(self) -> None:
        """Failures are no fair sample, and their reviewers see each other's verdicts."""
        super().clean()
        if self.cleaned_data.get("priority") == Priority.WRONG_TURN:
            self.cleaned_data.update(random_percent=0, overlap_percent=0)


def read_flag(trace: Trace, form: QueryDict) -> LabelRecord:
    typed: dict[str, Any] = {
        name: form.get(name, "").replace("\r\n", "\n").strip() or None
        for name in ("turn", "verdict", "reason", "note", "correction")
    }
    if proposed := form.get("accept"):
        if typed["turn"] not in (None, proposed) and (typed["correction"] or form.get("tool")):
            raise UserError(
                "This correction is for another reply than the proposed one: press Bad."
            )
        typed |= {"turn": proposed, "verdict": Verdict.BAD.value}
    typed |= _read_correction(trace.conversation, typed["turn"], typed["correction"] or "", form)
    try:
        record = read_as(LabelRecord, typed | {"source": Source.REVIEWER.value})
    except RecordError as error:
        raise UserError(str(error)) from error
    corrected = record.correction or record.corrected_call
    turns = trace.conversation.turns
    if corrected and record.verdict == "good":
        raise UserError("A good reply needs no correction: clear it, or choose Bad.")
    if corrected and record.turn is None and len(turns) > 1:
        raise UserError("Choose the reply that this corrects.")
    if record.turn not in (None, *turns):
        raise UserError("That reply is no longer in the conversation: load the page again.")
    return record


def _read_correction(
    conversation: Conversation, turn: str | None, text: str, form: QueryDict
) -> dict[str, Any]:
    """Return the correction's fields, without what only repeats the chosen reply."""
    tool = form.get("tool")
    call = typed_call(conversation, tool, form) if tool else None
    turns = conversation.turns
    chosen = [own for own in turns if str(own) == turn or len(turns) == 1]
    # Before the schema is checked, since the recorded call may be wrong by not fitting it.
    if chosen:
        recorded = Reply.of(conversation.messages[chosen[0]])
        text, call = without_repeats(recorded, text, call, conversation.tools)
    return {
        "correction": text or None,
        "corrected_call": checked_call(conversation, call) if call else None,
    }


def _reasons(project: Project) -> list[str]:
    labels = project.labels.filter(source=Source.REVIEWER).order_by("-pk")
    recent = filter(None, labels.values_list("reason", flat=True)[:_LABELS_SEARCHED])
    return list(dict.fromkeys([*recent, *_USUAL_REASONS]))[:_MOST_REASONS]


def flagging_context(trace: Trace, proposal: Proposal | None = None) -> dict[str, Any]:
    """For the templates _chat.html and _panel.html."""
    calls = {call.turn: call for call in trace.calls.all()}
    rows = chat_rows(trace.messages)
    turns = [row for row in rows if row["message"]["role"] == "assistant"]
    for number, row in enumerate(turns, 1):
        row |= {"number": number, "call": calls.get(row["position"])}
    return {
        "trace": trace,
        "rows": rows,
        "turns": turns,
        "tools": list(tools_of(trace.conversation).items()),
        "reasons": _reasons(trace.project),
        "proposal": proposal,
        "proposed": next(
            (row for row in turns if proposal and row["position"] == proposal.turn), None
        ),
    }
