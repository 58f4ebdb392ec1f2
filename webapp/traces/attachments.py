"""Stores what comes along with a batch of records: labels, scores and the records as sent."""

from dataclasses import replace
from typing import Any

from learning.formats.entries import TraceEntry
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.claims import claim
from webapp.traces.drafts import TraceDraft
from webapp.traces.labels import (
    attach_label,
    build_label,
    has_early_labels,
    label_row,
    says_the_same,
)
from webapp.traces.lookup_strings import turns_by_external_id
from webapp.traces.models import Label, Score
from webapp.traces.originals import NewOriginal, store_originals
from webapp.traces.receipts import RecordResult


class Attachments:
    """The labels, scores and originals of one batch of records."""

    def __init__(self, project: Project, entries: list[TraceEntry]) -> None:
        self._project = project
        self._labels: dict[TraceEntry, list[Label]] = {}
        label_ids = set()
        for entry in entries:
            for label_record in entry.record.labels:
                label = build_label(project, entry.record.id, label_record)
                self._labels.setdefault(entry, []).append(label)
                label_ids.add(label.external_id)

        self._labels_by_id: dict[str, Label] = {}
        self._trace_ids: dict[str, str] = {}
        if label_ids:
            claim(f"label {label_id}" for label_id in label_ids)
            stored = Label.history.filter(project=project, external_id__in=label_ids)
            self._labels_by_id = {label.external_id: label for label in stored}
            self._trace_ids = dict(stored.values_list("external_id", "trace__external_id"))

    def refusals(self) -> dict[TraceEntry, RecordResult]:
        """Return a refusal for each record that has a label that cannot be stored.

        Call this before storing the traces, since a record is stored whole or not at all.
        """
        refusals = {}
        first_with_id = dict(self._labels_by_id)
        for entry, labels in self._labels.items():
            for label in labels:
                first = first_with_id.setdefault(label.external_id, label)
                if entry.should_join and first.pk and label.turn is not None:
                    # The stored label's turn has moved if the call's history came apart from it.
                    label.turn = first.turn
                error = self._label_error(label, first, entry)
                if error:
                    refusals[entry] = RecordResult("refused", error=error)
        return refusals

    def _label_error(self, label: Label, first: Label, entry: TraceEntry) -> str:
        """Return what is wrong with a label, given the first label that had its id."""
        stored_trace_id = self._trace_ids.get(label.external_id)
        same_trace = label.target in (first.target, stored_trace_id)
        if not (same_trace and says_the_same(first, label)):
            return f"The feedback id {label.external_id} already says something else."
        if first is label:
            return _turn_error(label, entry)
        return ""

    def store(self, results: dict[TraceEntry, RecordResult]) -> None:
        """Store the attachments of each record that has become part of a trace."""
        if not results:
            return
        self._attach_early_labels(results)

        label_rows: list[dict[str, Any]] = []
        originals = []
        scores: dict[tuple[int, str], Score] = {}
        for entry, result in results.items():
            draft = result.draft
            if draft is None:
                continue

            new_label_rows = []
            if entry in self._labels:
                new_label_rows = self._new_label_rows(entry, draft, result.shift)
                label_rows += new_label_rows
                results[entry] = replace(result, new_labels=len(new_label_rows))

            for name, value in entry.record.scores.items():
                score = Score(project=self._project, trace_id=draft.pk, name=name, value=value)
                scores.setdefault((draft.pk, name), score)

            if entry.raw and (result.adds_information or new_label_rows):
                originals.append(NewOriginal(entry.raw, entry.record.id, draft))

        database.insert(Label, label_rows)
        store_originals(self._project, originals)
        Score.objects.bulk_create(scores.values(), ignore_conflicts=True)

    def _new_label_rows(
        self, entry: TraceEntry, draft: TraceDraft, shift: int
    ) -> list[dict[str, Any]]:
        """Return the rows of a record's new labels, with their turns as they are in the trace."""
        rows = []
        for label in self._labels[entry]:
            first = self._labels_by_id.setdefault(label.external_id, label)
            if first is not label:
                continue
            turns = entry.record.conversation.turns
            if label.turn is None and len(turns) == 1:
                label.turn = turns[0]
            if label.turn is not None:
                label.turn += shift
            attach_label(label, draft.pk, draft.record)
            rows.append(label_row(label))
        return rows

    def _attach_early_labels(self, results: dict[TraceEntry, RecordResult]) -> None:
        """Attach the feedback that arrived before these traces did."""
        if not has_early_labels(self._project):
            return

        drafts = {result.draft for result in results.values() if result.draft}
        targets = {}
        for draft in drafts:
            for external_id, turn in turns_by_external_id(draft.record).items():
                targets[external_id] = (draft, turn)

        for label in self._project.labels.filter(trace=None, target__in=targets):
            draft, turn = targets[label.target]
            if label.turn is None:
                label.turn = turn
            attach_label(label, draft.pk, draft.record)
            label.save()


def _turn_error(label: Label, entry: TraceEntry) -> str:
    """Return an error if the label names a message that is not the assistant's."""
    messages = entry.record.messages
    if label.turn is None or label.turn >= len(messages):
        return ""
    if messages[label.turn]["role"] == "assistant":
        return ""
    turns = entry.record.conversation.turns
    return f"A label names message {label.turn}, but the assistant's turns are {turns}."
