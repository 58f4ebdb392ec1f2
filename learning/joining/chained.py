"""Restores the history of calls that held only their new messages, as stateful APIs allow."""

from dataclasses import replace
from typing import cast

from learning.formats.native import UNNAMED_CALL
from learning.joining.exchange import Exchange, gist, instructions_of, marks_of
from learning.types import Message, text_of

# A tokeniser seldom packs more characters than this into a token.
_CHARACTERS_A_TOKEN = 8


def with_histories(exchanges: list[Exchange]) -> dict[Exchange, Exchange]:
    """Each call, and the same call with its whole conversation."""
    before = _predecessors(exchanges)
    whole = dict[Exchange, Exchange]()
    for exchange in exchanges:
        waiting: dict[Exchange, None] = {}
        link: Exchange | None = exchange
        while link and link not in whole and link not in waiting:
            waiting[link] = None
            link = before.get(link)
        for link in reversed(waiting):
            earlier = whole.get(before[link]) if link in before else None
            whole[link] = _after(earlier, link) if earlier else _alone(link)
    return whole


def _lacks_history(exchange: Exchange) -> bool:
    named = exchange.call.follows not in ("", UNNAMED_CALL)
    if len(exchange.marks) > 1:
        return named and not exchange.call.span
    return named or _answered_call(exchange) is not None


def _answered_call(exchange: Exchange) -> str | None:
    """The tool call whose result opens this call."""
    messages = exchange.record.messages
    opening = messages[len(instructions_of(messages))]
    return str(opening.get("tool_call_id")) if opening["role"] == "tool" else None


def _predecessors(exchanges: list[Exchange]) -> dict[Exchange, Exchange]:
    ordered = sorted(exchanges, key=lambda it: it.order)
    before = {}
    by_reply = {it.call.id: it for it in ordered if it.call.id}
    latest: dict[tuple[str, ...], Exchange] = {}
    for exchange in ordered:
        call = exchange.call
        record = exchange.record
        places = [place for place in (call.thread, record.session_id) if place]
        agent = None
        if call.follows and record.session_id:
            agent = ("agent", *exchange.people, *map(gist, instructions_of(record.messages)))
        if call.follows not in ("", UNNAMED_CALL):
            earlier = by_reply.get(call.follows)
            # Some instrumentation records the history as well.
            earlier = None if earlier and earlier.marks[-1] in exchange.marks[:-1] else earlier
        elif len(exchange.marks) > 1:
            earlier = None
        elif (answered := _answered_call(exchange)) is not None:
            earlier = next((latest[it] for p in places if (it := (p, answered)) in latest), None)
        else:
            earlier = latest.get(agent) if agent else None
            earlier = earlier if earlier and _continues(earlier, exchange) else None
        if earlier:
            before[exchange] = earlier
        if agent:
            latest[agent] = exchange
        for asked in record.messages[-1].get("tool_calls") or []:
            latest |= {(place, str(asked.get("id"))): exchange for place in places}
    return before


def _continues(earlier: Exchange, later: Exchange) -> bool:
    """With no id to say so, the token counts show whether the provider supplied the history."""
    reply = earlier.record.messages[-1]
    if reply.get("tool_calls"):
        return False
    was, now = (it.call.usage.get("prompt_tokens") for it in (earlier, later))
    if not (isinstance(was, int) and isinstance(now, int)):
        return True
    held = later.record.messages
    added = [reply, *held[len(instructions_of(held)) : -1]]
    return now > was + sum(len(text_of(cast(Message, m))) for m in added) // _CHARACTERS_A_TOKEN


def _after(earlier: Exchange, later: Exchange) -> Exchange:
    history = earlier.record.messages
    new = later.record.messages
    if instructions_of(new) == instructions_of(history):
        new = new[len(instructions_of(new)) :]
    fields = {
        "messages": history + new,
        "user_id": later.record.user_id or earlier.record.user_id,
        "session_id": later.record.session_id or earlier.record.session_id,
        "incomplete": earlier.record.incomplete or later.call.incomplete,
    }
    return replace(
        later,
        record=later.record.model_copy(update=fields),
        call=later.call.model_copy(update={"start": len(history), "turn": len(history + new) - 1}),
        marks=earlier.marks + marks_of(new, earlier.marks[-1]),
    )


def _alone(exchange: Exchange) -> Exchange:
    if kept := exchange.remembered:
        record = exchange.record.model_copy(update={"messages": kept.messages})
        return replace(exchange, record=record, marks=marks_of(kept.messages))
    incomplete = exchange.call.incomplete or _lacks_history(exchange)
    if exchange.record.incomplete == incomplete:
        return exchange
    return replace(exchange, record=exchange.record.model_copy(update={"incomplete": incomplete}))
