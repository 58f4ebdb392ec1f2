"""Stores single model calls, joined into conversations.

The stored traces that the new calls touch are taken apart into calls. `learning.joining` joins the
old and the new calls again, and the differences are saved.
`appending` is a short cut for the usual case.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from learning.formats.entries import ContextEntry, TraceEntry
from learning.formats.native import TraceRecord
from learning.joining.conversations import JoinedTrace, join
from learning.joining.deduplication import merge_duplicates
from learning.joining.exchange import Exchange, split_into_exchanges
from learning.types import digest
from webapp.projects.models import Project
from webapp.traces import lookups
from webapp.traces.drafts import TraceDraft, delete_drafts, load_drafts, save_drafts
from webapp.traces.lookup_strings import ids_in, is_made_of_calls, turns_by_external_id
from webapp.traces.models import Trace
from webapp.traces.moving_attachments import CallPosition, move_attachments
from webapp.traces.receipts import RecordResult
from webapp.traces.span_contexts import inherit_user_and_session, traces_to_fill_in
from webapp.traces.whole_conversations import messages_agree, refuse_contradiction

_MAX_TRACES_IN_THREAD = 256
# With a digest after it, an id still fits its column.
_MAX_ID_PREFIX = 160


def store_calls(
    project: Project,
    entries: list[TraceEntry],
    without_messages: Collection[TraceEntry],
    contexts: list[ContextEntry],
) -> dict[TraceEntry, RecordResult]:
    """Store calls, apply the contexts that were just stored, and return what became of each call.

    A call whose id names a trace that is not made of calls is left out, and gets no result.
    """
    if not (entries or contexts):
        return {}
    return _CallBatch(project).store(entries, without_messages, contexts)


def _reports_of(exchange: Exchange) -> list[Exchange]:
    """Return the reports of one call that were merged into an exchange, or else the exchange."""
    return exchange.merged_from or [exchange]


class _CallBatch:
    """The state of storing one batch of calls."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._loaded_drafts: dict[int, TraceDraft] = {}
        # The trace that each stored call was taken from.
        self._old_drafts: dict[Exchange, TraceDraft] = {}
        self._results: dict[TraceEntry, RecordResult] = {}

    def store(
        self,
        entries: list[TraceEntry],
        without_messages: Collection[TraceEntry],
        contexts: list[ContextEntry],
    ) -> dict[TraceEntry, RecordResult]:
        stored_exchanges = self._load_named_traces(entries, contexts)
        new_entries = {}
        for entry in self._admit(entries, stored_exchanges):
            exchange = Exchange.of(entry.record, entry in without_messages)
            new_entries[exchange] = entry

        exchanges = merge_duplicates([*stored_exchanges, *new_entries])
        with_new_context = inherit_user_and_session(self._project, exchanges)
        changed = [
            exchange
            for exchange in exchanges
            if exchange.merged_from or not exchange.stored or exchange in with_new_context
        ]
        exchanges += self._load(lookups.traces_to_join_with(self._project, changed))

        arrival_order = {exchange: index for index, exchange in enumerate(exchanges)}
        conversations = sorted(
            join(exchanges), key=lambda joined: arrival_order[joined.exchanges[0]]
        )
        positions = self._save(conversations)

        for exchange in exchanges:
            self._record_results(exchange, new_entries, positions)
        for exchange, entry in new_entries.items():
            if exchange not in positions:
                self._results[entry] = RecordResult("waiting")
        return self._results

    def _load_named_traces(
        self, entries: list[TraceEntry], contexts: list[ContextEntry]
    ) -> list[Exchange]:
        """Load the traces that share an id or a thread with the batch."""
        project = self._project
        ids: set[str] = set()
        threads = set()
        for entry in entries:
            call = entry.record.calls[0]
            ids |= ids_in(call)
            if call.thread:
                threads.add(call.thread)

        pks = lookups.traces_by_id(project, ids)
        pks |= lookups.traces_in_threads(project, threads, _MAX_TRACES_IN_THREAD)
        pks |= traces_to_fill_in(project, contexts)
        return self._load(pks)

    def _load(self, pks: set[int]) -> list[Exchange]:
        """Load those of the traces that are not loaded yet, and return their calls."""
        exchanges = []
        unloaded_pks = pks - self._loaded_drafts.keys()
        for draft in load_drafts(self._project, unloaded_pks):
            self._loaded_drafts[draft.pk] = draft
            if not is_made_of_calls(draft.record):
                continue
            for exchange in split_into_exchanges(draft.record):
                self._old_drafts[exchange] = draft
                exchanges.append(exchange)
        return exchanges

    def _admit(
        self, entries: list[TraceEntry], stored_exchanges: list[Exchange]
    ) -> Iterator[TraceEntry]:
        """Yield the entries that can be joined, and refuse those that contradict their id.

        Several calls may share a sender's id, as long as they are one conversation.
        """
        whole_conversation_ids: set[str] = set()
        for draft in self._loaded_drafts.values():
            if not is_made_of_calls(draft.record):
                whole_conversation_ids.update(turns_by_external_id(draft.record))

        # A call that follows another has only part of its history, so it cannot be compared.
        records_by_id = defaultdict(list)
        for exchange in stored_exchanges:
            if not exchange.call.follows:
                records_by_id[exchange.call.key].append(exchange.record)

        for entry in entries:
            record = entry.record
            if record.id in whole_conversation_ids:
                continue
            call = record.calls[0]
            same_id = records_by_id[record.id]
            is_comparable = not (call.span or call.follows)
            if is_comparable and not all(messages_agree(other, record) for other in same_id):
                self._results[entry] = refuse_contradiction(record)
                continue
            if not call.follows:
                same_id.append(record)
            yield entry

    def _save(self, conversations: list[JoinedTrace]) -> dict[Exchange, CallPosition]:
        """Save the conversations in place of the loaded traces. Return where each call stands."""
        drafts = self._drafts_for(conversations)
        positions = {}
        for joined, draft in drafts.items():
            for exchange, call in zip(joined.exchanges, joined.record.calls, strict=True):
                position = CallPosition(draft, call.turn)
                for report in _reports_of(exchange):
                    positions[report] = position

        emptied_drafts = set(self._old_drafts.values()) - set(drafts.values())
        for draft in emptied_drafts:
            # This frees its id, which may be about to name the trace that takes its calls.
            Trace.objects.filter(pk=draft.pk).update(external_id=f"\x7f{draft.pk}")
        save_drafts(self._project, drafts.values())

        moves = defaultdict(list)
        for exchange, old_draft in self._old_drafts.items():
            moves[old_draft].append((exchange.call, positions[exchange]))
        move_attachments(moves)

        if emptied_drafts:
            delete_drafts(self._project, emptied_drafts)
        return positions

    def _drafts_for(self, conversations: list[JoinedTrace]) -> dict[JoinedTrace, TraceDraft]:
        """Return a draft for each conversation, with an id that no other trace has."""
        reused = self._reusable_drafts(conversations)
        emptied = set(self._old_drafts.values()) - set(reused.values())
        drafts_by_id = {
            draft.record.id: draft for draft in self._loaded_drafts.values() if draft not in emptied
        }

        drafts = {}
        for joined in conversations:
            record = joined.record
            draft = reused.get(joined) or TraceDraft(record)
            holder_of_id = drafts_by_id.setdefault(record.id, draft)
            if holder_of_id is not draft:
                _make_id_unique(record)
            draft.record = record
            drafts[joined] = draft
        return drafts

    def _reusable_drafts(self, conversations: list[JoinedTrace]) -> dict[JoinedTrace, TraceDraft]:
        """Choose the stored trace that each conversation is saved over, where there is one.

        A trace keeps its row, and so its page's address, for as long as it can. It goes to the
        conversation that has its first call, or failing that to one that has any of its calls.
        """
        reused: dict[JoinedTrace, TraceDraft] = {}
        taken: set[TraceDraft] = set()
        for first_calls_only in (True, False):
            for joined in conversations:
                if joined in reused:
                    continue
                for report, draft in self._stored_reports(joined):
                    is_first_call = report.call is draft.record.calls[0]
                    if draft not in taken and (is_first_call or not first_calls_only):
                        reused[joined] = draft
                        taken.add(draft)
                        break
        return reused

    def _stored_reports(self, joined: JoinedTrace) -> Iterator[tuple[Exchange, TraceDraft]]:
        """Yield each of a conversation's calls that was stored before, with its old trace."""
        for exchange in joined.exchanges:
            for report in _reports_of(exchange):
                if report in self._old_drafts:
                    yield report, self._old_drafts[report]

    def _record_results(
        self,
        exchange: Exchange,
        new_entries: dict[Exchange, TraceEntry],
        positions: dict[Exchange, CallPosition],
    ) -> None:
        """Record a result for each new report of a call. One that adds messages is accepted."""
        most_messages = 0
        known_ids: set[str] = set()
        for report in _reports_of(exchange):
            message_count = len(report.record.messages)
            entry = new_entries.get(report)
            if entry:
                position = positions[report]
                adds_messages = message_count > most_messages and not report.without_messages
                self._results[entry] = RecordResult(
                    "accepted" if adds_messages else "duplicate",
                    id=report.call.key,
                    draft=position.draft,
                    shift=position.turn - report.call.turn,
                    adds_information=adds_messages or report.call.key not in known_ids,
                )
            most_messages = max(most_messages, message_count)
            known_ids.add(report.call.key)
            known_ids.update(report.call.aliases)


def _make_id_unique(record: TraceRecord) -> None:
    """Add a digest to the id of a conversation whose own id names another trace."""
    first_call = record.calls[0]
    suffix = digest([record.messages, first_call.id])
    record.id = f"{record.id[:_MAX_ID_PREFIX]}-{suffix}"
    aliases = sorted({*first_call.aliases, record.id})
    record.calls[0] = first_call.model_copy(update={"aliases": aliases})
