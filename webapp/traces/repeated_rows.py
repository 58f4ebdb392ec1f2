"""Recognises a table's rows when they are imported again, so that nothing is stored twice."""

from collections import defaultdict
from dataclasses import replace

from learning.formats.entries import RowIdentity, TraceEntry
from learning.formats.native import LabelRecord
from webapp.projects.models import Project
from webapp.traces.drafts import load_drafts, save_drafts
from webapp.traces.lookup_strings import turns_by_external_id
from webapp.traces.lookups import add_row_keys, traces_by_id, traces_by_row_key
from webapp.traces.models import Label
from webapp.traces.receipts import RecordResult
from webapp.traces.records import record_of

_DELETE_FIRST = "To import it with these columns, delete that trace first."


class RepeatedRows:
    """The rows among one batch of records."""

    def __init__(self, project: Project, entries: list[TraceEntry]) -> None:
        self._project = project
        self._rows = {entry: entry.row for entry in entries if entry.row}
        self._pks_by_key: dict[str, int] = {}
        self._stored_ids: dict[TraceEntry, str] = {}

    def recognise(self) -> dict[TraceEntry, RecordResult]:
        """Give each known row the id of its trace, and take off the labels that it only repeats.

        Return a refusal for each row that asks for another id than it was stored with.
        """
        if not self._rows:
            return {}
        self._find_stored_ids()

        refusals = {}
        for entry, stored_id in self._stored_ids.items():
            if self._rows[entry].has_own_id and stored_id != entry.record.id:
                error = f"It was imported before, with the id {stored_id}. {_DELETE_FIRST}"
                refusals[entry] = RecordResult("refused", error=error)
            else:
                entry.record.id = stored_id
        self._keep_new_labels()
        return refusals

    def remember(self, results: dict[TraceEntry, RecordResult]) -> None:
        """Store the keys by which these rows will be recognised, and explain a contradiction."""
        if not self._rows:
            return
        new_keys: dict[str, int] = {}
        for entry, row in self._rows.items():
            result = results[entry]
            if result.draft:
                for key in row.keys:
                    if key not in self._pks_by_key:
                        new_keys.setdefault(key, result.draft.pk)
            elif entry in self._stored_ids and not row.has_own_id:
                error = f"{result.error} The row was imported before. {_DELETE_FIRST}"
                results[entry] = replace(result, error=error)
        add_row_keys(self._project, new_keys)
        self._correct_times(results)

    def _correct_times(self, results: dict[TraceEntry, RecordResult]) -> None:
        """Give a known row's trace the time that another column, or order of dates, now gives."""
        times = {}
        for entry in self._stored_ids:
            draft = results[entry].draft
            if draft is None or self._rows[entry].has_own_id:
                continue
            if entry.record.timestamp not in (None, draft.record.timestamp):
                times[draft.pk] = entry.record.timestamp

        drafts = load_drafts(self._project, times)
        for draft in drafts:
            draft.record = draft.record.model_copy(update={"timestamp": times[draft.pk]})
        save_drafts(self._project, drafts)

    def _find_stored_ids(self) -> None:
        keys = [key for row in self._rows.values() for key in row.keys]
        self._pks_by_key = traces_by_row_key(self._project, keys)
        by_key = self._project.traces.filter(pk__in=set(self._pks_by_key.values()))
        ids_by_pk = dict(by_key.values_list("pk", "external_id"))

        ids = {entry.record.id for entry in self._rows}
        ids.update(other_id for row in self._rows.values() for other_id in row.other_ids)
        by_id = self._project.traces.filter(external_id__in=ids)
        known_ids = set(by_id.values_list("external_id", flat=True))

        for entry, row in self._rows.items():
            pks = [self._pks_by_key.get(key, 0) for key in row.keys]
            matches = [ids_by_pk[pk] for pk in pks if pk in ids_by_pk]
            matches += [other_id for other_id in row.other_ids if other_id in known_ids]
            if entry.record.id in known_ids:
                self._stored_ids[entry] = entry.record.id
            elif matches:
                self._stored_ids[entry] = matches[0]

    def _keep_new_labels(self) -> None:
        labelled = [entry for entry in self._rows if entry.record.labels]
        histories = _label_histories(self._project, {entry.record.id for entry in labelled})
        for entry in labelled:
            record = entry.record
            turns = record.conversation.turns
            history = histories.get(record.id, [])
            labels = [_if_new(label, self._rows[entry], turns, history) for label in record.labels]
            record.labels = [label for label in labels if label]


def _label_histories(project: Project, ids: set[str]) -> dict[str, list[Label]]:
    """Return all the labels that each trace has had, oldest first, by each id that it has had."""
    labels_by_pk = defaultdict[int, list[Label]](list)
    for label in Label.history.filter(trace__in=traces_by_id(project, ids)).order_by("pk"):
        if label.trace_id:
            labels_by_pk[label.trace_id].append(label)

    histories = {}
    for trace in project.traces.filter(pk__in=list(labels_by_pk)).prefetch_related("calls"):
        for external_id in turns_by_external_id(record_of(trace)):
            histories[external_id] = labels_by_pk[trace.pk]
    return histories


def _if_new(
    label: LabelRecord, row: RowIdentity, turns: list[int], history: list[Label]
) -> LabelRecord | None:
    """Return a row's label as it is to be stored, or None if the trace has had it already."""
    if _is_repeat(label, turns, history):
        return None
    exported = [stored for stored in history if stored.source == label.source]
    if not row.editor or not exported:
        return label
    edited = _as_edited(label, exported, row.editor)
    return None if _is_repeat(edited, turns, history) else edited


def _as_edited(label: LabelRecord, exported: list[Label], editor: str) -> LabelRecord:
    """Return a label that was changed in an exported sheet, as that of whoever changed it."""
    is_new_correction = not any(_holds(stored.correction, label.correction) for stored in exported)
    changes: dict[str, object] = {"source": editor}
    if is_new_correction:
        changes["verdict"] = "bad"
    # What another source wrote stays theirs, and a reply that is now good needs no correction.
    elif editor != label.source or label.verdict == "good":
        changes["correction"] = None
    if editor != label.source and any(_holds(stored.note, label.note) for stored in exported):
        changes["note"] = None
    return label.model_copy(update=changes)


def _is_repeat(label: LabelRecord, turns: list[int], history: list[Label]) -> bool:
    """Tell whether a label says nothing that its source has not said of the same turn.

    A new note is new only while its verdict stands, or it would bring that verdict back.
    """
    own = [stored for stored in history if stored.source == label.source]
    on_same_turn = [stored for stored in own if _is_on_same_turn(stored, label, turns)]
    standing = [stored for stored in on_same_turn if not stored.withdrawn]
    verdict_stands = bool(standing) and standing[-1].verdict == label.verdict
    return any(
        stored.verdict == label.verdict
        and _holds(stored.correction, label.correction)
        and (_holds(stored.note, label.note) or not verdict_stands)
        for stored in on_same_turn
    )


def _is_on_same_turn(stored: Label, label: LabelRecord, turns: list[int]) -> bool:
    if stored.turn == label.turn:
        return True
    if label.turn is None:
        return turns == [stored.turn]
    # A row's correction goes on its last reply if it names no turn.
    return stored.turn is None and label.turn == turns[-1] and bool(label.correction)


def _holds(stored_text: str, cell: str | None) -> bool:
    """Tell whether a cell is empty or has a stored text, whose spacing a sheet may have changed."""
    return not cell or cell.split() == stored_text.split()
