"""Finds traces by their calls' ids, and finds those that a new call may belong with."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b

from django.db import connection

from learning.formats.json_values import storable_text
from learning.formats.native import UNNAMED_CALL, CallRecord, TraceRecord
from learning.joining.exchange import Exchange, marks_of
from webapp.projects.models import Project
from webapp.traces.models import Lookup, Trace
from webapp.traces.records import record_of

_AT_ONCE = 2000
_MAX_LINKED = 100


def is_joined(record: TraceRecord) -> bool:
    """Whether the trace is made of calls alone, and so can be taken apart and joined again."""
    calls = record.calls
    return (
        bool(calls)
        and calls[-1].turn == len(record.messages) - 1
        and all(call.key for call in calls)
        and record.id in (calls[0].key, *calls[0].aliases)
    )


def names_of(record: TraceRecord) -> dict[str, int | None]:
    """Each id that the trace answers to, with the turn that it names."""
    names: dict[str, int | None] = {}
    for call in record.calls:
        # A record in our own form is a conversation, and a verdict on that is on no one turn.
        turn = call.turn if call.id or call.span or call.usage else None
        names |= dict.fromkeys([call.key, *call.aliases], turn)
    names[record.id] = None
    names |= {call.id: call.turn for call in record.calls}
    names.pop("", None)
    return names


def keys_of(project: Project, record: TraceRecord) -> set[int]:
    """Part of the stored format."""
    clues = {f"id {name}" for name in names_of(record) if name != record.id}
    clues |= {f"thread {call.thread}" for call in record.calls if call.thread}
    if is_joined(record):
        people = f"{record.user_id}\x00{record.session_id}"
        marks = dict(zip(record.conversation.turns, marks_of(record.messages), strict=True))
        clues |= {f"call {marks[call.turn]} {people}" for call in record.calls}
        clues |= {f"past {mark} {people}" for mark in list(marks.values())[:-1]}
        follows = {call.follows for call in record.calls} - {""}
        clues |= {f"after {reply}" for reply in follows - {UNNAMED_CALL}}
        if follows and record.session_id:
            clues.add(f"session {record.session_id}")
    return {_key(project, clue) for clue in clues}


def clues_to_relatives(exchange: Exchange) -> Iterator[str]:
    """What the traces of this call's earlier and later calls are stored under."""
    people, call = "\x00".join(exchange.people), exchange.call
    yield from (f"call {mark} {people}" for mark in exchange.marks[:-1])
    yield f"past {exchange.marks[-1]} {people}"
    if call.id:
        yield f"after {call.id}"
    if call.follows and exchange.record.session_id:
        yield f"session {exchange.record.session_id}"


def ids_in(call: CallRecord) -> set[str]:
    return {call.key, call.id, call.follows} - {"", UNNAMED_CALL}


def traces_by_clue(project: Project, clues: Iterable[str], most: int) -> set[int]:
    """The newest `most` for each clue: thousands of conversations may open in the same words."""
    keys, found = list({_key(project, clue) for clue in clues}), defaultdict[int, list[int]](list)
    for start in range(0, len(keys), _AT_ONCE):
        some = keys[start : start + _AT_ONCE]
        # Building this with the ORM takes longer than running it.
        with connection.cursor() as cursor:
            cursor.execute(
                f"SELECT key, trace_id FROM {Lookup._meta.db_table} "
                f"WHERE key IN ({','.join(map(str, some))}) LIMIT {5 * _AT_ONCE}"
            )
            rows = cursor.fetchall()
        if len(rows) == 5 * _AT_ONCE:
            newest = Lookup.objects.order_by("-trace").values_list("key", "trace")
            rows = [row for key in some for row in newest.filter(key=key)[:most]]
        for key, trace in rows:
            found[key].append(trace)
    return {trace for traces in found.values() for trace in sorted(traces)[-most:]}


def traces_by_id(project: Project, ids: Collection[str]) -> set[int]:
    named = project.traces.filter(external_id__in=ids).values_list("pk", flat=True)
    return traces_by_clue(project, (f"id {name}" for name in ids), 4).union(named)


def linked_traces(trace: Trace) -> list[Trace]:
    """The other conversations of the same request, such as a sub-agent's. The first comes first."""
    threads = (f"thread {call.thread}" for call in trace.calls.all() if call.thread)
    others = traces_by_clue(trace.project, threads, _MAX_LINKED) - {trace.pk}
    found = trace.project.traces.filter(pk__in=sorted(others)[:_MAX_LINKED])
    return list(found.defer("messages", "tools", "metadata").order_by("timestamp", "external_id"))


def find(project: Project, external_id: str) -> tuple[Trace | None, int | None]:
    """The trace that an id names and, for a call's id, the turn."""
    name = storable_text(external_id)
    suspects = project.traces.filter(pk__in=traces_by_id(project, [name])).prefetch_related("calls")
    for trace in sorted(suspects, key=lambda it: (it.external_id != name, -it.pk)):
        if name in (names := names_of(record_of(trace))):
            return trace, names[name]
    return None, None


def _key(project: Project, clue: str) -> int:
    hashed = blake2b(f"{project.pk} {clue}".encode(), digest_size=8).digest()
    return int.from_bytes(hashed, signed=True)
