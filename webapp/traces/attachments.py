"""Stores what comes along with a batch of records: labels, scores and the records as sent."""

from typing import Any

from learning.formats.entries import Found
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.labels import attach, build_label, says_the_same
from webapp.traces.lookups import names_of
from webapp.traces.models import Label, Original, Score
from webapp.traces.receipts import RecordResult

_LABEL_COLUMNS = [field.attname for field in Label._meta.concrete_fields if not field.primary_key]


class Attachments:
    def __init__(self, project: Project, entries: list[Found]) -> None:
        self._project = project
        self._labels = {
            entry: [build_label(project, entry.record.id, label) for label in entry.record.labels]
            for entry in entries
            if entry.record.labels
        }
        ids = {label.external_id for labels in self._labels.values() for label in labels}
        stored = Label.history.filter(project=project, external_id__in=ids)
        self._known = {label.external_id: label for label in stored}
        self._trace_of = dict(stored.values_list("external_id", "trace__external_id"))

    def refusals(self) -> dict[Found, RecordResult]:
        """Ask before storing the traces, since a record is stored whole or not at all."""
        refusals = {}
        claimed = dict(self._known)
        for entry, labels in self._labels.items():
            for label in labels:
                first = claimed.setdefault(label.external_id, label)
                here = label.target in (first.target, self._trace_of.get(label.external_id))
                if entry.joins and first.pk and label.turn is not None:
                    # Its turn has moved if the call's history came apart from it.
                    label.turn = first.turn
                if not (here and says_the_same(first, label)):
                    error = f"The feedback id {label.external_id} already says something else."
                    refusals[entry] = RecordResult("refused", error=error)
                elif first is label and (error := _misplaced(label, entry)):
                    refusals[entry] = RecordResult("refused", error=error)
        return refusals

    def store(self, outcomes: dict[Found, RecordResult]) -> None:
        project = self._project
        labels = list[dict[str, Any]]()
        originals = []
        scores: dict[tuple[int, str], Score] = {}
        self._attach_early_labels(outcomes)
        for entry, outcome in outcomes.items():
            if (draft := outcome.draft) is None:
                continue
            before = len(labels)
            for label in self._labels.get(entry, ()):
                if self._known.setdefault(label.external_id, label) is label:
                    turns = entry.record.conversation.turns
                    if label.turn is None and len(turns) == 1:
                        label.turn = turns[0]
                    if label.turn is not None:
                        label.turn += outcome.shift
                    attach(label, draft.pk, draft.record)
                    labels.append({name: getattr(label, name) for name in _LABEL_COLUMNS})
            for name, value in entry.record.scores.items():
                score = Score(project=project, trace_id=draft.pk, name=name, value=value)
                scores.setdefault((draft.pk, name), score)
            if entry.raw and (outcome.news or len(labels) > before):
                place = {"project_id": project.pk, "trace_id": draft.pk, "key": entry.record.id}
                originals.append(Original.pack(entry.raw) | place | {"fragment": False})
        database.insert(Label, labels)
        database.insert(Original, originals)
        Score.objects.bulk_create(scores.values(), ignore_conflicts=True)

    def _attach_early_labels(self, outcomes: dict[Found, RecordResult]) -> None:
        early = self._project.labels.filter(trace=None)
        if not early.exists():
            return
        drafts = {outcome.draft for outcome in outcomes.values() if outcome.draft}
        named = {
            name: (draft, turn) for draft in drafts for name, turn in names_of(draft.record).items()
        }
        for label in early.filter(target__in=named):
            draft, turn = named[label.target]
            label.turn = turn if label.turn is None else label.turn
            attach(label, draft.pk, draft.record)
            label.save()


def _misplaced(label: Label, entry: Found) -> str:
    messages = entry.record.messages
    said = messages[label.turn : label.turn + 1] if label.turn is not None else []
    if said and said[0]["role"] != "assistant":
        turns = entry.record.conversation.turns
        return f"A label names message {label.turn}, but the assistant's turns are {turns}."
    return ""
