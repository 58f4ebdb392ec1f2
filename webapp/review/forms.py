"""The form for a new queue, and the form with which a reviewer flags a conversation."""

from typing import Any

from django import forms
from django.http import QueryDict

from learning.datasets.unchanged_corrections import without_repeats
from learning.errors import RecordError, UserError
from learning.formats.native import LabelRecord
from learning.formats.validation import read_as
from learning.types import Conversation, Reply
from webapp.core.long_text import is_shown_whole
from webapp.datasets.models import Proposal
from webapp.projects.models import Project
from webapp.review.json_forms import json_forms
from webapp.review.known_tools import tools_for
from webapp.review.message_pages import page_of
from webapp.review.models import Priority, Queue
from webapp.review.tool_forms import checked_call, tools_to_show, typed_call
from webapp.traces.label_limits import check_label_size
from webapp.traces.models import Source, Trace, Verdict

_USUAL_REASONS = ("wrong facts", "wrong action", "against policy", "incomplete", "tone", "format")
_LABELS_SEARCHED = 500
_MAX_REASONS = 30
_LONGEST_REASON = 60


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
        super().clean()
        # Failures are not a fair sample, and their reviewers see each other's verdicts.
        if self.cleaned_data.get("priority") == Priority.WRONG_TURN:
            self.cleaned_data.update(random_percent=0, overlap_percent=0)


def read_flag(trace: Trace, form: QueryDict) -> LabelRecord:
    """Return the label that a reviewer's form gives. Raise UserError if it makes no sense."""
    fields: dict[str, Any] = {"source": Source.REVIEWER.value}
    for name in ("turn", "verdict", "reason", "note", "correction"):
        text = form.get(name, "").replace("\r\n", "\n").strip()
        fields[name] = text or None

    typed_correction = _text_or_fields(trace, fields["turn"], fields["correction"] or "", form)

    proposed_turn = form.get("accept")
    if proposed_turn:
        has_correction = typed_correction or form.get("tool")
        if has_correction and fields["turn"] not in (None, proposed_turn):
            raise UserError(
                "This correction is for another reply than the proposed one: press Bad."
            )
        fields["turn"] = proposed_turn
        fields["verdict"] = Verdict.BAD.value

    if fields["verdict"] not in Verdict.values:
        raise UserError("Choose Good or Bad.")
    if len(fields["reason"] or "") > _LONGEST_REASON:
        raise UserError(
            f"A reason has up to {_LONGEST_REASON} characters: put the rest in the note."
        )

    fields |= _read_correction(trace, fields["turn"], typed_correction, form)
    try:
        record = read_as(LabelRecord, fields)
    except RecordError as error:
        raise UserError(str(error)) from error
    check_flag(record, trace.conversation)
    return record


def _text_or_fields(trace: Trace, turn: str | None, text: str, form: QueryDict) -> str:
    """Return the correction that was typed as text, or made by editing a JSON reply's fields."""
    position = _chosen_turn(trace.conversation, turn)
    json_form = json_forms(trace, [position]).get(position) if position is not None else None
    edited = json_form.read(form) if json_form else ""
    if json_form is None or not edited:
        return text

    recorded = Reply.of(trace.messages[json_form.turn])
    changed_text, _ = without_repeats(recorded, text, None, trace.tools)
    if changed_text:
        raise UserError("Both the fields and the text are corrected: clear the text, to keep them.")
    return edited


def check_flag(record: LabelRecord, conversation: Conversation) -> None:
    """Raise UserError if a label contradicts itself, is too large, or does not fit."""
    check_label_size(record.model_dump())
    has_correction = record.correction or record.corrected_call
    if has_correction and record.verdict == "good":
        raise UserError("A good reply needs no correction: clear it, or choose Bad.")
    if has_correction and record.turn is None and len(conversation.turns) > 1:
        raise UserError("Choose the reply that this corrects.")
    if record.turn is not None and record.turn not in conversation.turns:
        raise UserError("That reply is no longer in the conversation: load the page again.")


def _read_correction(trace: Trace, turn: str | None, text: str, form: QueryDict) -> dict[str, Any]:
    """Return the correction's fields, without what only repeats the chosen reply."""
    tool = form.get("tool")
    tools = tools_for(trace) if tool else {}
    call = typed_call(tools, tool, form) if tool else None

    # This comes before the schema is checked, since the recorded call may not fit the schema.
    conversation = trace.conversation
    position = _chosen_turn(conversation, turn)
    if position is not None:
        recorded = Reply.of(conversation.messages[position])
        text, call = without_repeats(recorded, text, call, conversation.tools)
    return {
        "correction": text or None,
        "corrected_call": checked_call(tools, call) if call else None,
    }


def _chosen_turn(conversation: Conversation, typed_turn: str | None) -> int | None:
    """Return the position of the reply that the form names, or of the only reply."""
    turns = conversation.turns
    if len(turns) == 1:
        return turns[0]
    return next((turn for turn in turns if str(turn) == typed_turn), None)


def _suggested_reasons(project: Project) -> list[str]:
    """Return the reasons that reviewers gave lately, and then the usual ones."""
    labels = project.labels.filter(source=Source.REVIEWER).order_by("-pk")
    recent = labels.values_list("reason", flat=True)[:_LABELS_SEARCHED]
    reasons = [reason for reason in recent if reason]
    reasons.extend(_USUAL_REASONS)
    return list(dict.fromkeys(reasons))[:_MAX_REASONS]


def flagging_context(
    trace: Trace, proposal: Proposal | None = None, *, asked_page: str = ""
) -> dict[str, Any]:
    """Return the context of the templates _chat.html and _panel.html.

    A long conversation opens at the page with the proposed turn, unless another is asked for.
    """
    proposed_turn = proposal.turn if proposal else None
    page = page_of(trace.messages, asked_page, otherwise_at=proposed_turn or 0)
    number_by_turn = {turn: number for number, turn in enumerate(trace.conversation.turns, 1)}
    call_by_turn = {call.turn: call for call in trace.calls.all()}
    rows = page.rows()
    reply_rows = [row for row in rows if row["position"] in number_by_turn]
    proposed_row = None
    for row in reply_rows:
        row["number"] = number_by_turn[row["position"]]
        reply = Reply.of(row["message"])
        # Text with no call would say that no call was due, so a call's text is not offered.
        is_offered = not reply.calls and is_shown_whole(reply.content)
        row["starting_text"] = reply.content if is_offered else ""
        row["call"] = call_by_turn.get(row["position"])
        if row["position"] == proposed_turn:
            proposed_row = row

    shown_turns = [row["position"] for row in reply_rows]
    return {
        "trace": trace,
        "page": page,
        "rows": rows,
        "turns": reply_rows,
        "turn_count": len(number_by_turn),
        "tools": tools_to_show(tools_for(trace)),
        "json_forms": list(json_forms(trace, shown_turns).values()),
        "reasons": _suggested_reasons(trace.project),
        "proposal": proposal,
        "has_proposed_turn": proposed_turn in number_by_turn,
        "proposed": proposed_row,
    }
