"""Makes one call of its several reports: a repeat, a second SDK's span, the gateway's record."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from learning.formats.native import CallRecord
from learning.joining.exchange import Exchange
from learning.joining.merging import settings_of_duplicates, with_details_of


def merge_duplicates(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """Of two equally good reports the first holds. A hollow one with no twin is dropped."""
    merged: list[Exchange] = []
    by_clue = defaultdict[tuple[str, ...], list[int]](list)
    for exchange in sorted(exchanges, key=lambda it: it.hollow):
        clues = _clues(exchange)
        suspects = () if exchange.stored else (n for clue in clues for n in by_clue[clue])
        twin = next((n for n in suspects if _are_twins(merged[n], exchange)), None)
        if twin is not None:
            merged[twin] = _merge(merged[twin], exchange)
        elif exchange.hollow:
            continue
        else:
            twin = len(merged)
            merged.append(exchange)
        for clue in clues:
            by_clue[clue].append(twin)
    return merged


def _clues(exchange: Exchange) -> list[tuple[str, ...]]:
    call = exchange.call
    clues = [
        ("span", call.thread, call.span or call.parent_span),
        ("key", call.key),
        ("reply", call.id),
        ("said", exchange.marks[-1], call.thread),
        *(("key", alias) for alias in call.aliases),
    ]
    return [clue for clue in clues if clue[-1]]


def _are_twins(known: Exchange, new: Exchange) -> bool:
    one = known.call
    other = new.call
    same_thread = bool(one.thread) and one.thread == other.thread
    same_words = known.marks[-1] == new.marks[-1]
    if one.span and same_thread and one.span == other.span:
        return True
    if one.id and other.id and one.id != other.id:
        return False
    same_reply = bool(one.id and other.id)
    if bool(one.candidate) != bool(other.candidate):
        # The gateway's ids are unique, and `traceparent` names the span that called it.
        served, traced = (one, other) if one.candidate else (other, one)
        called = bool(traced.span) and served.parent_span == traced.span
        return same_reply or (same_thread and not served.span and (called or same_words))
    if not same_words:
        return False
    if other.key in (one.key, *one.aliases):
        return True
    # Caches and small servers repeat reply ids, so an id alone proves nothing.
    if same_reply:
        return same_thread or not (one.span and other.span)
    return same_thread and _overlap(one, other)


def _overlap(one: CallRecord, other: CallRecord) -> bool:
    if not (one.timestamp and other.timestamp):
        return False
    earlier = one if one.timestamp <= other.timestamp else other
    return abs(one.timestamp - other.timestamp) <= timedelta(milliseconds=earlier.latency_ms or 0)


def _merge(known: Exchange, new: Exchange) -> Exchange:
    def worth(it: Exchange) -> tuple[object, ...]:
        call = it.call
        size = len(it.record.messages)
        timed = call.latency_ms is not None
        return bool(call.candidate), not it.hollow, size, not call.incomplete, timed, bool(call.id)

    tied = worth(new) == worth(known) and bool(new.call.span) and new.call.span < known.call.span
    best, other = (new, known) if worth(new) > worth(known) or tied else (known, new)
    missing = {
        name: value
        for name in ("id", "model", "latency_ms", "timestamp", "follows")
        if getattr(best.call, name) in (None, "") and (value := getattr(other.call, name))
    }
    if other.call.span and not best.call.span or not best.call.thread:
        missing |= {name: getattr(other.call, name) for name in ("thread", "span", "parent_span")}
    missing["request_settings"] = settings_of_duplicates(best.call, other.call)
    names = {other.call.key, *other.call.aliases, *best.call.aliases} - {best.call.key}
    call = best.call.model_copy(
        update=missing | {"usage": other.call.usage | best.call.usage, "aliases": sorted(names)}
    )
    return Exchange(
        with_details_of(best.record, [other.record]),
        call,
        best.marks,
        stored=known.stored,
        remembered=best.remembered,
        absorbed=[*(known.absorbed or [known]), new],
    )
