"""The strings by which a trace is found, and by which a new call looks for its conversation.

Each trace has rows in the `Lookup` table, which are hashes of these lookup strings. The strings and
their hashes are part of the stored format.

    id ID               an id of one of its calls
    thread THREAD       the OpenTelemetry, Langfuse or LiteLLM trace of one of its calls
    end HASH SCOPE      its messages up to its last call's reply
    call HASH SCOPE     its messages up to an earlier call's reply
    gap HASH SCOPE      its messages up to a reply whose call has not arrived
    after ID            a reply that one of its calls follows, whose history the provider supplied
    session SESSION     the session of such a call
    row KEY             a table's row that it was imported from

SCOPE is the trace's group, with the user and session that its calls had named by that reply. For a
gap, they are those of the next call.
"""

from collections import Counter

from learning.formats.native import UNNAMED_CALL, CallRecord, TraceRecord
from learning.joining.exchange import Exchange, prefix_hashes_of, user_and_session_of

MAX_TRACES_IN_SESSION = 16


def is_made_of_calls(record: TraceRecord) -> bool:
    """Say whether a trace is made of calls alone, and so can be taken apart and joined again."""
    calls = record.calls
    if not calls:
        return False
    return (
        calls[-1].turn == len(record.messages) - 1
        and all(call.key for call in calls)
        and (record.id == calls[0].key or record.id in calls[0].aliases)
    )


def turns_by_external_id(record: TraceRecord) -> dict[str, int | None]:
    """Return each id that a trace answers to, with the turn that it names, if it names one."""
    turns: dict[str, int | None] = {}
    for call in record.calls:
        for external_id in (call.key, *call.aliases):
            # An id that several calls share is their conversation's.
            if call.names_trace or external_id in turns:
                turns[external_id] = None
            else:
                turns[external_id] = call.turn
    turns.setdefault(record.id, None)
    for call in record.calls:
        turns[call.id] = call.turn
    turns.pop("", None)
    return turns


def ids_in(call: CallRecord) -> set[str]:
    """Return the ids by which a call may name a stored trace."""
    return {call.key, call.id, call.follows} - {"", UNNAMED_CALL}


def strings_of(record: TraceRecord) -> set[str]:
    """Return the lookup strings of a trace."""
    strings = set()
    for external_id in turns_by_external_id(record):
        if external_id != record.id:
            strings.add(f"id {external_id}")
    for call in record.calls:
        if call.thread:
            strings.add(f"thread {call.thread}")
    if is_made_of_calls(record):
        strings |= _strings_for_joining(record)
    return strings


def _strings_for_joining(record: TraceRecord) -> set[str]:
    """Return the lookup strings by which a conversation's other calls will find it."""
    strings = set()
    prefix_hashes = prefix_hashes_of(record.messages)
    turns = zip(record.conversation.turns, prefix_hashes, strict=True)
    user_so_far = ""
    session_so_far = ""
    for call in record.calls:
        user_id, session_id = user_and_session_of(call, record)
        user_so_far = user_so_far or user_id
        session_so_far = session_so_far or session_id
        for turn, prefix_hash in turns:
            if turn == call.turn:
                kind = "end" if call is record.calls[-1] else "call"
                scope = _scope(user_so_far, session_so_far, record.group)
                strings.add(f"{kind} {prefix_hash} {scope}")
                break
            strings.add(f"gap {prefix_hash} {_scope(user_id, session_id, record.group)}")

    for call in record.calls:
        if not call.follows:
            continue
        if call.follows != UNNAMED_CALL:
            strings.add(f"after {call.follows}")
        if record.session_id:
            strings.add(f"session {record.session_id}")
    return strings


def _scope(user_id: str, session_id: str, group: str) -> str:
    return f"{user_id}\x00{session_id}\x00{group}"


def scope_of(record: TraceRecord) -> str:
    """Return the SCOPE of a single call's lookup strings."""
    return _scope(record.user_id, record.session_id, record.group)


def strings_for_later_calls(exchanges: list[Exchange]) -> Counter[str]:
    """Return the lookup strings of traces that may continue these calls, with how many to load."""
    traces_needed = Counter[str]()
    for exchange in exchanges:
        record = exchange.record
        traces_needed[f"gap {exchange.prefix_hashes[-1]} {scope_of(record)}"] += 1
        if exchange.call.id:
            traces_needed[f"after {exchange.call.id}"] += 1
        if exchange.call.follows and record.session_id:
            traces_needed[f"session {record.session_id}"] = MAX_TRACES_IN_SESSION
    return traces_needed


def strings_for_earlier_calls(exchange: Exchange) -> list[str]:
    """Return the lookup strings of the calls that this one may continue, the nearest first."""
    scope = scope_of(exchange.record)
    strings = []
    for prefix_hash in reversed(exchange.prefix_hashes[:-1]):
        # A call that ends a trace comes before one that has already been continued.
        strings.append(f"end {prefix_hash} {scope}")
        strings.append(f"call {prefix_hash} {scope}")
    return strings
