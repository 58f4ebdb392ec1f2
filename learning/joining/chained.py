"""Restores the history of calls that held only their new messages, as stateful APIs allow.

Such a call follows an earlier one, its predecessor, whose messages the provider supplied. The
predecessor is known by the first of these that applies:

- The call names its reply, as `previous_response_id` does.
- The call opens with the result of one of its tool calls.
- It is the same agent's latest call in the session, and the token counts agree.
"""

from dataclasses import replace
from typing import cast

from learning.formats.native import UNNAMED_CALL
from learning.formats.parts import Json
from learning.joining.exchange import (
    Exchange,
    leading_system_messages,
    message_fingerprint,
    prefix_hashes_of,
)
from learning.types import Message, text_of

# A tokeniser seldom packs more characters than this into a token.
_MAX_CHARACTERS_PER_TOKEN = 8


def restore_histories(exchanges: list[Exchange]) -> dict[Exchange, Exchange]:
    """Map each call to the same call with its whole conversation."""
    predecessors = _find_predecessors(exchanges)
    restored: dict[Exchange, Exchange] = {}
    for exchange in exchanges:
        # Walk back to a call that is restored already, or until the ids run in a circle.
        pending: dict[Exchange, None] = {}
        link: Exchange | None = exchange
        while link and link not in restored and link not in pending:
            pending[link] = None
            link = predecessors.get(link)

        for link in reversed(pending):
            predecessor = predecessors.get(link)
            if predecessor and predecessor in restored:
                restored[link] = _with_history_of(restored[predecessor], link)
            else:
                restored[link] = _without_predecessor(link)
    return restored


def _find_predecessors(exchanges: list[Exchange]) -> dict[Exchange, Exchange]:
    """Map each call that follows another to that other call."""
    ordered = sorted(exchanges, key=lambda exchange: exchange.sort_key)
    by_reply_id = {exchange.call.id: exchange for exchange in ordered if exchange.call.id}
    # These two hold the latest call so far, so that no call finds a later one.
    by_tool_call: dict[tuple[str, str], Exchange] = {}
    by_agent: dict[tuple[str, ...], Exchange] = {}

    predecessors = {}
    for exchange in ordered:
        scopes = _scopes_of(exchange)
        agent = _agent_of(exchange)

        if _names_its_predecessor(exchange):
            predecessor = _named_predecessor(exchange, by_reply_id)
        elif _holds_earlier_turns(exchange):
            predecessor = None
        elif (tool_call_id := _answered_tool_call_id(exchange)) is not None:
            predecessor = _caller_of(tool_call_id, scopes, by_tool_call)
        elif agent in by_agent and _token_counts_agree(by_agent[agent], exchange):
            predecessor = by_agent[agent]
        else:
            predecessor = None

        if predecessor:
            predecessors[exchange] = predecessor
        if agent:
            by_agent[agent] = exchange
        reply = exchange.record.messages[-1]
        for tool_call in reply.get("tool_calls") or []:
            for scope in scopes:
                by_tool_call[scope, str(tool_call.get("id"))] = exchange
    return predecessors


def _names_its_predecessor(exchange: Exchange) -> bool:
    return exchange.call.follows not in ("", UNNAMED_CALL)


def _named_predecessor(exchange: Exchange, by_reply_id: dict[str, Exchange]) -> Exchange | None:
    """Return the call that this one names, if it is known and its messages are needed."""
    predecessor = by_reply_id.get(exchange.call.follows)
    if predecessor is None:
        return None

    # Some instrumentation records the history as well.
    history_hashes = exchange.prefix_hashes[:-1]
    if predecessor.prefix_hashes[-1] in history_hashes:
        return None
    return predecessor


def _holds_earlier_turns(exchange: Exchange) -> bool:
    return len(exchange.prefix_hashes) > 1


def _scopes_of(exchange: Exchange) -> list[str]:
    """Return the call's thread and session, within which the id of a tool call is looked up."""
    scopes = (exchange.call.thread, exchange.record.session_id)
    return [scope for scope in scopes if scope]


def _agent_of(exchange: Exchange) -> tuple[str, ...]:
    """Identify the agent behind a stateful call by its user, session and system prompt.

    The result is empty for a call that is not stateful, or that has no session.
    """
    record = exchange.record
    if not (exchange.call.follows and record.session_id):
        return ()
    system_prompt = [
        message_fingerprint(message) for message in leading_system_messages(record.messages)
    ]
    return (record.user_id, record.session_id, *system_prompt)


def _answered_tool_call_id(exchange: Exchange) -> str | None:
    """Return the id of the tool call whose result opens this call, if a result opens it."""
    messages = exchange.record.messages
    first_message = messages[len(leading_system_messages(messages))]
    if first_message["role"] != "tool":
        return None
    return str(first_message.get("tool_call_id"))


def _caller_of(
    tool_call_id: str,
    scopes: list[str],
    by_tool_call: dict[tuple[str, str], Exchange],
) -> Exchange | None:
    """Return the call whose reply made this tool call, in the first scope that has one."""
    for scope in scopes:
        if caller := by_tool_call.get((scope, tool_call_id)):
            return caller
    return None


def _token_counts_agree(earlier: Exchange, later: Exchange) -> bool:
    """Tell whether the later prompt grew as it would if the provider supplied the history."""
    reply = earlier.record.messages[-1]
    if reply.get("tool_calls"):
        # A call that went on from there would open with the tool's result.
        return False

    earlier_tokens = earlier.call.usage.get("prompt_tokens")
    later_tokens = later.call.usage.get("prompt_tokens")
    if not (isinstance(earlier_tokens, int) and isinstance(later_tokens, int)):
        return True

    messages = later.record.messages
    start = len(leading_system_messages(messages))
    new_inputs = messages[start:-1]
    return later_tokens > earlier_tokens + _min_tokens_of([reply, *new_inputs])


def _min_tokens_of(messages: list[Json]) -> int:
    """Return the fewest tokens that the messages' text could take."""
    characters = sum(len(text_of(cast(Message, message))) for message in messages)
    return characters // _MAX_CHARACTERS_PER_TOKEN


def _with_history_of(earlier: Exchange, later: Exchange) -> Exchange:
    """Return the later call with the earlier one's messages before its own."""
    history = earlier.record.messages
    new_messages = later.record.messages
    system_messages = leading_system_messages(new_messages)
    if system_messages == leading_system_messages(history):
        new_messages = new_messages[len(system_messages) :]
    messages = history + new_messages

    record = later.record.model_copy(
        update={
            "messages": messages,
            "user_id": later.record.user_id or earlier.record.user_id,
            "session_id": later.record.session_id or earlier.record.session_id,
            "incomplete": earlier.record.incomplete or later.call.incomplete,
        }
    )
    positions = {"start": len(history), "turn": len(messages) - 1}
    call = later.call.model_copy(update=positions)
    new_hashes = prefix_hashes_of(new_messages, after=earlier.prefix_hashes[-1])
    return replace(
        later, record=record, call=call, prefix_hashes=earlier.prefix_hashes + new_hashes
    )


def _without_predecessor(exchange: Exchange) -> Exchange:
    """Give a call the history that it was stored with, or else mark whether it lacks one."""
    if exchange.stored_history:
        messages = exchange.stored_history.messages
        record = exchange.record.model_copy(update={"messages": messages})
        return replace(exchange, record=record, prefix_hashes=prefix_hashes_of(messages))

    incomplete = exchange.call.incomplete or _lacks_history(exchange)
    if exchange.record.incomplete == incomplete:
        return exchange
    record = exchange.record.model_copy(update={"incomplete": incomplete})
    return replace(exchange, record=record)


def _lacks_history(exchange: Exchange) -> bool:
    """Tell whether a call with no known predecessor shows that it had one."""
    if _holds_earlier_turns(exchange):
        # In a span, earlier turns are the history that the instrumentation recorded.
        return _names_its_predecessor(exchange) and not exchange.call.span
    return _names_its_predecessor(exchange) or _answered_tool_call_id(exchange) is not None
