"""Finds traces by their calls' ids, and finds those that a new call may belong with."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from hashlib import blake2b

from django.db import connection

from learning.formats.native import UNNAMED_CALL, CallRecord, TraceRecord
from learning.joining.exchange import Exchange, marks_of
from learning.types.json_values import storable_text
from webapp.projects.models import Project
from webapp.traces.models import Lookup, Trace
from webapp.traces.records import record_of

_AT_ONCE = 2000
_MAX_LINKED = 100
_MOST_IN_A_SESSION = 16
_SPARE = 3
_CALLED = ("end", "call")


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
        for name in (call.key, *call.aliases):
            # An id that several calls share is their conversation's.
            names[name] = None if call.names_trace or name in names else call.turn
    names.setdefault(record.id, None)
    names |= {call.id: call.turn for call in record.calls}
    names.pop("", None)
    return names


def keys_of(project: Project, record: TraceRecord) -> set[int]:
    """Part of the stored format."""
    clues = {f"id {name}" for name in names_of(record) if name != record.id}
    clues |= {f"thread {call.thread}" for call in record.calls if call.thread}
    if is_joined(record):
        scope = _scope(record)
        called = {call.turn for call in record.calls}
        for turn, mark in zip(record.conversation.turns, marks_of(record.messages), strict=True):
            kind = "end" if turn == record.calls[-1].turn else "call" if turn in called else "gap"
            clues.add(f"{kind} {mark} {scope}")
        follows = {call.follows for call in record.calls} - {""}
        clues |= {f"after {reply}" for reply in follows - {UNNAMED_CALL}}
        if follows and record.session_id:
            clues.add(f"session {record.session_id}")
    return {_key(project, clue) for clue in clues}


def _scope(record: TraceRecord) -> str:
    return f"{record.user_id}\x00{record.session_id}\x00{record.group}"


def relatives(project: Project, exchanges: list[Exchange]) -> set[int]:
    """The traces that may hold these calls' earlier or later calls."""
    # The nearest earlier call is enough. One that ends a trace comes before one that was continued.
    earlier = [
        [f"{kind} {mark} {_scope(it.record)}" for mark in it.marks[-2::-1] for kind in _CALLED]
        for it in exchanges
    ]
    wanted = Counter(
        f"gap {exchange.marks[-1]} {_scope(exchange.record)}" for exchange in exchanges
    )
    wanted.update(f"after {exchange.call.id}" for exchange in exchanges if exchange.call.id)
    for session in {
        exchange.record.session_id for exchange in exchanges if exchange.call.follows
    } - {""}:
        wanted[f"session {session}"] = _MOST_IN_A_SESSION
    clues = [*wanted, *(clue for chain in earlier for clue in chain)]
    found = _by_clue(project, clues, len(exchanges) + _MOST_IN_A_SESSION)
    wanted.update(next((clue for clue in chain if clue in found), "") for chain in earlier)
    return {pk for clue, count in wanted.items() for pk in found.get(clue, [])[-count - _SPARE :]}


def ids_in(call: CallRecord) -> set[str]:
    return {call.key, call.id, call.follows} - {"", UNNAMED_CALL}


def traces_by_clue(project: Project, clues: Iterable[str], most: int) -> set[int]:
    return {pk for pks in _by_clue(project, clues, most).values() for pk in pks}


def _by_clue(project: Project, clues: Iterable[str], most: int) -> dict[str, list[int]]:
    """The newest `most` for each clue: thousands of conversations may open in the same words."""
    named = {_key(project, clue): clue for clue in set(clues)}
    keys = list(named)
    found = defaultdict[int, list[int]](list)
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
            present = Lookup.objects.filter(key__in=some).values_list("key", flat=True).distinct()
            rows = [row for key in present for row in newest.filter(key=key)[:most]]
        for key, trace in rows:
            found[key].append(trace)
    return {named[key]: sorted(traces)[-most:] for key, traces in found.items()}


def traces_by_id(project: Project, ids: Collection[str]) -> set[int]:
    named = project.traces.filter(external_id__in=ids).values_list("pk", flat=True)
    return traces_by_clue(project, (f"id {name}" for name in ids), 4).union(named)


def linked_traces(trace: Trace) -> list[Trace]:
    """The other conversations of the same request, such as a sub-agent's. The first comes first."""
    threads = (f"thread {call.thread}" for call in trace.calls.all() if call.thread)
    others = traces_by_clue(trace.project, threads, _MAX_LINKED) - {trace.pk}
    found = trace.project.traces.filter(pk__in=sorted(others)[:_MAX_LINKED])
    return list(found.defer("messages", "tools", "metadata").order_by("timestamp", "external_id"))


def first_in_thread(project: Project, thread: str) -> Trace | None:
    pks = traces_by_clue(project, [f"thread {storable_text(thread)}"], _MAX_LINKED)
    return project.traces.filter(pk__in=pks).order_by("timestamp", "external_id").first()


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
