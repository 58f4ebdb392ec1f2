"""Makes one call of its several reports: a repeat, a second SDK's span, the gateway's record."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from learning.formats.native import CallRecord
from learning.joining.exchange import Exchange
from learning.joining.merging import merge_details, settings_of_duplicates

_IndexKey = tuple[str, ...]

# The better report of a call takes these fields from the other, where it lacks them.
_FILLABLE_FIELDS = ("id", "model", "latency_ms", "timestamp", "follows")


def merge_duplicates(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """Merge the reports of each call into one exchange.

    Of two equally good reports, the first wins. A report without messages is left out, unless
    another report of its call has them.
    """
    merged: list[Exchange] = []
    positions_by_key: dict[_IndexKey, list[int]] = defaultdict(list)

    # Reports without messages come last, so that their duplicates are known by then.
    for exchange in sorted(exchanges, key=lambda exchange: exchange.without_messages):
        keys = _index_keys(exchange)
        position = _find_duplicate(exchange, keys, merged, positions_by_key)
        if position is not None:
            merged[position] = _merge(merged[position], exchange)
        elif exchange.without_messages:
            continue
        else:
            position = len(merged)
            merged.append(exchange)

        for key in keys:
            positions_by_key[key].append(position)
    return merged


def _index_keys(exchange: Exchange) -> list[_IndexKey]:
    """Return the keys of which two reports must share one to be compared at all."""
    call = exchange.call
    keys: list[_IndexKey] = [
        ("span", call.thread, call.span or call.parent_span),
        ("key", call.key),
        ("reply", call.id),
        ("messages", exchange.prefix_hashes[-1], call.thread),
    ]
    for alias in call.aliases:
        keys.append(("key", alias))
    # A key whose last part is empty would match unrelated calls.
    return [key for key in keys if key[-1]]


def _find_duplicate(
    exchange: Exchange,
    keys: list[_IndexKey],
    merged: list[Exchange],
    positions_by_key: dict[_IndexKey, list[int]],
) -> int | None:
    """Return the position in `merged` of another report of the same call."""
    if exchange.stored:
        # Stored calls were compared with each other when they arrived.
        return None
    for key in keys:
        for position in positions_by_key[key]:
            if _are_duplicates(merged[position], exchange):
                return position
    return None


def _are_duplicates(known: Exchange, new: Exchange) -> bool:
    """Tell whether two reports are of one call, and not of two calls with the same messages."""
    one = known.call
    other = new.call
    same_thread = bool(one.thread) and one.thread == other.thread
    same_messages = known.prefix_hashes[-1] == new.prefix_hashes[-1]

    if one.span and same_thread and one.span == other.span:
        return True
    if one.id and other.id and one.id != other.id:
        return False
    same_reply_id = bool(one.id and other.id)

    # Only the gateway's record of a call names a candidate.
    if bool(one.candidate) != bool(other.candidate):
        if same_reply_id:
            # The gateway's ids are unique.
            return True
        if not same_thread:
            return False
        if one.candidate:
            return _traces_gateway_call(one, traced=other, same_messages=same_messages)
        return _traces_gateway_call(other, traced=one, same_messages=same_messages)

    if not same_messages:
        return False
    if other.key == one.key or other.key in one.aliases:
        return True
    if same_reply_id:
        # Caches and small servers repeat reply ids, so an id alone proves nothing.
        return same_thread or not (one.span and other.span)
    return same_thread and _overlap_in_time(one, other)


def _traces_gateway_call(served: CallRecord, *, traced: CallRecord, same_messages: bool) -> bool:
    """Tell whether an SDK's report is of a call that the gateway served in the same thread."""
    if served.span:
        # The gateway's record has been merged with its span already.
        return False
    if same_messages:
        return True
    # The `traceparent` header names the span that called the gateway.
    return bool(traced.span) and served.parent_span == traced.span


def _overlap_in_time(one: CallRecord, other: CallRecord) -> bool:
    """Tell whether the later call began before the earlier one ended, as nested spans do."""
    if not (one.timestamp and other.timestamp):
        return False
    earlier = one if one.timestamp <= other.timestamp else other
    duration = timedelta(milliseconds=earlier.latency_ms or 0)
    return abs(one.timestamp - other.timestamp) <= duration


def _merge(known: Exchange, new: Exchange) -> Exchange:
    """Keep the better of two reports, and add what only the other one says."""
    if _is_better(new, known):
        best = new
        other = known
    else:
        best = known
        other = new

    earlier_reports = known.merged_from or [known]
    return Exchange(
        record=merge_details(best.record, [other.record]),
        call=_merge_calls(best.call, other.call),
        prefix_hashes=best.prefix_hashes,
        stored=known.stored,
        stored_history=best.stored_history,
        merged_from=[*earlier_reports, new],
    )


def _is_better(new: Exchange, known: Exchange) -> bool:
    new_quality = _quality(new)
    known_quality = _quality(known)
    if new_quality != known_quality:
        return new_quality > known_quality
    # The lower span id wins a tie, so that the order of arrival does not decide.
    if not new.call.span:
        return False
    return new.call.span < known.call.span


def _quality(exchange: Exchange) -> tuple[int, ...]:
    """Rank a report. Each item counts only where those before it are equal."""
    call = exchange.call
    return (
        bool(call.candidate),
        not exchange.without_messages,
        len(exchange.record.messages),
        not call.incomplete,
        call.latency_ms is not None,
        bool(call.id),
    )


def _merge_calls(best: CallRecord, other: CallRecord) -> CallRecord:
    """Fill in what the better report lacks, and keep the other one's key as an alias."""
    changes: dict[str, Any] = {}
    for name in _FILLABLE_FIELDS:
        is_missing = getattr(best, name) in (None, "")
        other_value = getattr(other, name)
        if is_missing and other_value:
            changes[name] = other_value

    # These three ids make sense only together.
    if (other.span and not best.span) or not best.thread:
        changes["thread"] = other.thread
        changes["span"] = other.span
        changes["parent_span"] = other.parent_span

    aliases = {other.key, *other.aliases, *best.aliases}
    aliases.discard(best.key)
    changes["aliases"] = sorted(aliases)
    changes["usage"] = other.usage | best.usage
    changes["request_settings"] = settings_of_duplicates(best, other)
    return best.model_copy(update=changes)
