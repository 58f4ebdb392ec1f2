"""Lines calls up: one continues another if its messages begin with all of the other's."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from learning.formats.native import CallRecord, TraceRecord
from learning.joining.chained import restore_histories
from learning.joining.exchange import Exchange
from learning.joining.merging import merge_details

_NO_OWN_DETAILS = dict.fromkeys(("tags", "metadata", "own_user_id", "own_session_id"))


@dataclass(eq=False)
class _Chain:
    """Calls of which each continues the one before it."""

    exchanges: list[Exchange] = field(default_factory=list)
    user_id: str = ""
    """The first user that one of the calls named. The session is chosen in the same way."""
    session_id: str = ""


@dataclass(eq=False)
class JoinedTrace:
    """A conversation, and the calls that it was made from."""

    record: TraceRecord
    exchanges: list[Exchange]
    """The exchanges as they were given to `join`, in the order of the record's calls."""


class _Match(IntEnum):
    """How sure it is that two calls with the same history belong to one conversation."""

    NONE = 0
    SAME_USER_AND_SESSION = 1
    SAME_THREAD = 2
    NAMED_REPLY = 3


def join(exchanges: list[Exchange]) -> list[JoinedTrace]:
    """Join calls into conversations.

    Where two calls continue the same one, the later is a trace of its own.
    """
    restored = restore_histories(exchanges)

    chains: list[_Chain] = []
    chains_by_last_hash: dict[str, list[_Chain]] = defaultdict(list)
    for exchange in _in_joining_order(exchanges, restored):
        whole = restored[exchange]
        chain = _take_chain_to_continue(whole, chains_by_last_hash, restored)
        if chain is None:
            chain = _Chain()
            chains.append(chain)
        chain.exchanges.append(exchange)
        chain.user_id = chain.user_id or whole.record.user_id
        chain.session_id = chain.session_id or whole.record.session_id
        chains_by_last_hash[whole.prefix_hashes[-1]].append(chain)

    traces = []
    for chain in chains:
        record = _merge_chain([restored[exchange] for exchange in chain.exchanges])
        traces.append(JoinedTrace(record, chain.exchanges))
    return traces


def _in_joining_order(
    exchanges: list[Exchange],
    restored: dict[Exchange, Exchange],
) -> list[Exchange]:
    """Sort calls by their number of turns, so that each comes after those that it may continue.

    Among calls of one length, those that continue a call of their own thread choose first. The
    rest choose in the order of their times.
    """
    ends_in_threads = {
        (exchange.call.thread, exchange.prefix_hashes[-1])
        for exchange in restored.values()
        if exchange.call.thread
    }

    def sort_key(exchange: Exchange) -> tuple[object, ...]:
        whole = restored[exchange]
        continues_own_thread = any(
            (whole.call.thread, prefix_hash) in ends_in_threads
            for prefix_hash in reversed(whole.prefix_hashes[:-1])
        )
        return len(whole.prefix_hashes), not continues_own_thread, whole.sort_key

    return sorted(exchanges, key=sort_key)


def _take_chain_to_continue(
    exchange: Exchange,
    chains_by_last_hash: dict[str, list[_Chain]],
    restored: dict[Exchange, Exchange],
) -> _Chain | None:
    """Find the longest chain that the call continues, and remove it from `chains_by_last_hash`."""
    for prefix_hash in reversed(exchange.prefix_hashes[:-1]):
        best_chain = None
        best_match = _Match.NONE
        for chain in chains_by_last_hash.get(prefix_hash, ()):
            match = _match_of(chain, restored[chain.exchanges[-1]], exchange)
            if match > best_match:
                best_chain = chain
                best_match = match
        if best_chain:
            chains_by_last_hash[prefix_hash].remove(best_chain)
            return best_chain
    return None


def _match_of(chain: _Chain, earlier: Exchange, later: Exchange) -> _Match:
    """Compare a chain's last call with a later one by more than their messages.

    The user and session are the whole chain's, or a call that names none could link two users.
    """
    if earlier.record.group != later.record.group:
        return _Match.NONE
    if earlier.call.id and later.call.follows == earlier.call.id:
        return _Match.NAMED_REPLY

    user_and_session = (chain.user_id, chain.session_id)
    if earlier.call.thread and earlier.call.thread == later.call.thread:
        # Within a thread, one call may omit the user or session that the other names.
        for earlier_id, later_id in zip(user_and_session, later.user_and_session, strict=True):
            if earlier_id and later_id and earlier_id != later_id:
                return _Match.NONE
        return _Match.SAME_THREAD

    if user_and_session == later.user_and_session:
        return _Match.SAME_USER_AND_SESSION
    return _Match.NONE


def _merge_chain(chain: list[Exchange]) -> TraceRecord:
    """Make one trace of calls that continue each other."""
    first_record, *later_records = [exchange.record for exchange in chain]
    messages = list(first_record.messages)
    for record in later_records:
        # A reply is taken from the call that wrote it, because its later echoes lack the reasoning.
        messages += record.messages[len(messages) :]

    if later_records:
        trace = merge_details(first_record, later_records)
        calls = [with_own_details(exchange, trace) for exchange in chain]
    else:
        trace = first_record
        calls = [_with_details(chain[0].call, _NO_OWN_DETAILS)]

    return trace.model_copy(
        update={
            "id": chain[0].call.key,
            "messages": messages,
            "calls": calls,
            "incomplete": any(exchange.record.incomplete for exchange in chain),
            "labels": [],
            "scores": {},
        }
    )


def with_own_details(exchange: Exchange, trace: TraceRecord) -> CallRecord:
    """Note on a call the tags, metadata, user and session that it brought to a trace.

    It leaves with those and no others, if it turns out to belong to another conversation.
    """
    record = exchange.record
    details = {
        "tags": record.tags or None,
        "metadata": record.metadata or None,
        "own_user_id": None if record.user_id == trace.user_id else record.user_id,
        "own_session_id": None if record.session_id == trace.session_id else record.session_id,
    }
    return _with_details(exchange.call, details)


def _with_details(call: CallRecord, details: dict[str, Any]) -> CallRecord:
    """Return the call with these values in its fields. It is copied only if they differ."""
    if details.items() <= vars(call).items():
        return call
    return call.model_copy(update=details)
