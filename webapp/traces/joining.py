"""Stores model calls: the traces that they touch are taken apart, and joined again with them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from learning.formats.entries import Context, Found
from learning.joining.conversations import Joined, join
from learning.joining.deduplication import merge_duplicates
from learning.joining.exchange import Exchange, exchanges_in
from learning.types import digest
from webapp.projects.models import Project
from webapp.traces import lookups
from webapp.traces.contexts import inherit_people, store_contexts
from webapp.traces.drafts import Draft, delete_traces, load_drafts, save_drafts
from webapp.traces.models import Trace
from webapp.traces.moving import Place, move_belongings
from webapp.traces.named import agree, contradiction
from webapp.traces.receipts import RecordResult

_MOST_IN_A_THREAD = 256
_MOST_UNDER_A_SPAN = 10_000


def store_calls(
    project: Project, entries: list[Found], hollow: Collection[Found], contexts: list[Context]
) -> dict[Found, RecordResult]:
    """Leaves out a record whose id names a trace that is not made of calls."""
    if not (entries or contexts):
        return {}
    return _Rejoining(project).store(entries, hollow, contexts)


class _Rejoining:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._loaded: dict[int, Draft] = {}
        self._home: dict[Exchange, Draft] = {}
        self._outcomes: dict[Found, RecordResult] = {}

    def store(
        self, entries: list[Found], hollow: Collection[Found], contexts: list[Context]
    ) -> dict[Found, RecordResult]:
        project = self._project
        calls = [entry.record.calls[0] for entry in entries]
        threads = {f"thread {call.thread}" for call in calls if call.thread}
        described = {f"thread {thread}" for thread in store_contexts(project, contexts)}
        stored = self._load(
            lookups.traces_by_id(project, {name for call in calls for name in lookups.ids_in(call)})
            | lookups.traces_by_clue(project, threads, _MOST_IN_A_THREAD)
            | lookups.traces_by_clue(project, described, _MOST_UNDER_A_SPAN)
        )
        new = {Exchange.of(it.record, it in hollow): it for it in self._admitted(entries, stored)}
        exchanges = merge_duplicates([*stored, *new])
        informed = inherit_people(project, exchanges)
        touched = [
            exchange
            for exchange in exchanges
            if exchange.absorbed or not exchange.stored or exchange in informed
        ]
        exchanges += self._load(lookups.relatives(project, touched))

        arrival = {exchange: position for position, exchange in enumerate(exchanges)}
        traces = sorted(join(exchanges), key=lambda joined: arrival[joined.members[0]])
        places = self._save(traces)
        for member in exchanges:
            self._report(member, new, places)
        waiting = (entry for exchange, entry in new.items() if exchange not in places)
        return self._outcomes | dict.fromkeys(waiting, RecordResult("waiting"))

    def _load(self, pks: set[int]) -> list[Exchange]:
        exchanges = []
        for draft in load_drafts(self._project, pks - self._loaded.keys()):
            self._loaded[draft.pk] = draft
            if lookups.is_joined(draft.record):
                found = exchanges_in(draft.record)
                self._home |= dict.fromkeys(found, draft)
                exchanges += found
        return exchanges

    def _admitted(self, entries: list[Found], stored: list[Exchange]) -> Iterable[Found]:
        """Several calls may share a sender's id, as long as they are one conversation."""
        records = [draft.record for draft in self._loaded.values()]
        others = {
            n
            for record in records
            if not lookups.is_joined(record)
            for n in lookups.names_of(record)
        }
        known = defaultdict(list)
        for exchange in stored:
            known[exchange.call.key].append(exchange)
        for entry in entries:
            record = entry.record
            call = entry.record.calls[0]
            rivals = [it for it in known[record.id] if not it.call.follows]
            if record.id in others:
                continue
            if not (
                call.span or call.follows or all(agree(rival.record, record) for rival in rivals)
            ):
                self._outcomes[entry] = contradiction(record)
                continue
            known[record.id].append(Exchange(record, call, []))
            yield entry

    def _save(self, traces: list[Joined]) -> dict[Exchange, Place]:
        drafts = self._drafts_for(traces)
        places = {
            report: Place(draft, call.turn)
            for joined, draft in drafts.items()
            for member, call in zip(joined.members, joined.record.calls, strict=True)
            for report in member.absorbed or [member]
        }
        emptied = [draft.pk for draft in set(self._home.values()) - set(drafts.values())]
        for pk in emptied:
            # Its id may be about to name the trace that takes its calls.
            Trace.objects.filter(pk=pk).update(external_id=f"\x7f{pk}")
        save_drafts(self._project, drafts.values())
        moves = defaultdict(list)
        for exchange, home in self._home.items():
            moves[home].append((exchange.call, places[exchange]))
        move_belongings(moves)
        if emptied:
            delete_traces(project=self._project, pks=emptied)
        return places

    def _drafts_for(self, traces: list[Joined]) -> dict[Joined, Draft]:
        """A trace keeps its row, and so its page's address, for as long as it can."""
        rows: dict[Joined, Draft] = {}
        claimed = set[Draft]()
        for heads_only in (True, False):
            for joined in traces:
                reports = [it for member in joined.members for it in member.absorbed or [member]]
                for report in reports:
                    home = self._home.get(report)
                    if home is None or home in claimed or joined in rows:
                        continue
                    if not heads_only or report.call is home.record.calls[0]:
                        rows[joined] = home
                        claimed.add(home)
        emptied = set(self._home.values()) - claimed
        holders = {it.record.id: it for it in self._loaded.values() if it not in emptied}
        drafts = {joined: rows.get(joined) or Draft(joined.record) for joined in traces}
        for joined, draft in drafts.items():
            record = joined.record
            if holders.setdefault(record.id, draft) is not draft:
                head = record.calls[0]
                record.id = f"{record.id[:160]}-{digest([record.messages, head.id])}"
                aliases = sorted({*head.aliases, record.id})
                record.calls[0] = head.model_copy(update={"aliases": aliases})
            draft.record = record
        return drafts

    def _report(
        self, member: Exchange, new: dict[Exchange, Found], places: dict[Exchange, Place]
    ) -> None:
        longest = 0
        keys = set[str]()
        for report in member.absorbed or [member]:
            size = len(report.record.messages)
            if entry := new.get(report):
                place = places[report]
                added = size > longest and not report.hollow
                self._outcomes[entry] = RecordResult(
                    "accepted" if added else "duplicate",
                    report.call.key,
                    draft=place.draft,
                    shift=place.turn - report.call.turn,
                    news=added or report.call.key not in keys,
                )
            longest = max(longest, size)
            keys = {*keys, report.call.key, *report.call.aliases}
