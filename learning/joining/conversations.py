"""Lines calls up: one continues another if its messages begin with all of the other's."""

from collections import defaultdict
from dataclasses import dataclass

from learning.formats.native import CallRecord, TraceRecord
from learning.joining.chained import with_histories
from learning.joining.exchange import Exchange
from learning.joining.merging import with_details_of


@dataclass(eq=False)
class Joined:
    record: TraceRecord
    members: list[Exchange]
    """In the order of the record's calls."""


def join(exchanges: list[Exchange]) -> list[Joined]:
    """Where two calls continue the same one, the later is a trace of its own."""
    whole = with_histories(exchanges)
    threads = {(it.call.thread, it.marks[-1]) for it in whole.values() if it.call.thread}

    def precedence(exchange: Exchange) -> tuple[object, ...]:
        call = whole[exchange]
        at_home = any((call.call.thread, mark) in threads for mark in reversed(call.marks[:-1]))
        return len(call.marks), not at_home, call.order

    chains: list[list[Exchange]] = []
    ending_in = defaultdict[str, list[list[Exchange]]](list)
    for exchange in sorted(exchanges, key=precedence):
        call = whole[exchange]
        chain = None
        for mark in reversed(call.marks[:-1]):
            fits = [(_kinship(whole[it[-1]], call), it) for it in ending_in.get(mark, ())]
            kinship, best = max(fits, key=lambda fit: fit[0], default=(0, None))
            if kinship and best:
                ending_in[mark].remove(chain := best)
                break
        if chain is None:
            chains.append(chain := [])
        chain.append(exchange)
        ending_in[call.marks[-1]].append(chain)
    return [Joined(_merge([whole[it] for it in chain]), chain) for chain in chains]


def _kinship(earlier: Exchange, later: Exchange) -> int:
    """Many conversations open with the same words. 0 where these two cannot be one."""
    if earlier.record.group != later.record.group:
        return 0
    if earlier.call.id and later.call.follows == earlier.call.id:
        return 3
    pairs = zip(earlier.people, later.people, strict=True)
    if earlier.call.thread and earlier.call.thread == later.call.thread:
        return 0 if any(one and other and one != other for one, other in pairs) else 2
    return int(earlier.people == later.people)


def _merge(chain: list[Exchange]) -> TraceRecord:
    head, *rest = (it.record for it in chain)
    messages = list(head.messages)
    for record in rest:
        # From the call that wrote it, a reply has its reasoning, which an echo lacks.
        messages += record.messages[len(messages) :]
    fields = {
        "id": chain[0].call.key,
        "messages": messages,
        "calls": [_with_own_details(it, alone=not rest) for it in chain],
        "incomplete": any(it.record.incomplete for it in chain),
        "labels": [],
        "scores": {},
    }
    return (with_details_of(head, rest) if rest else head).model_copy(update=fields)


def _with_own_details(exchange: Exchange, alone: bool) -> CallRecord:
    """So that they leave with the call, if it turns out to belong to another conversation."""
    call = exchange.call
    record = exchange.record
    own = (None, None) if alone else (record.tags or None, record.metadata or None)
    if own == (call.tags, call.metadata):
        return call
    return call.model_copy(update={"tags": own[0], "metadata": own[1]})
