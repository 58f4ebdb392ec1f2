"""Recorded results of tool calls."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from learning.rewards.check import words_of
from learning.types import Message, Task, Trajectory, text_of
from learning.types.tool_calls import RecordedCall, ToolCall, answered_calls, call_id

_SIMILAR_FROM = 2000


def recorded_in(
    messages: Sequence[Message], is_read_only: Callable[[str], bool]
) -> list[RecordedCall]:
    found = []
    writes = 0
    for _, call, position in answered_calls(messages):
        found.append(RecordedCall(call, messages[position], writes, position == len(messages) - 1))
        writes += not is_read_only(call.name)
    return found


def whole_conversation(task: Task) -> list[Message]:
    return task.prompt.conversation.messages


def as_it_was(task: Task) -> Trajectory:
    """What production did, up to the reply that `task.recorded_reply` holds."""
    recorded = task.prompt.continuation
    last_reply = task.recorded_reply.content
    replies = (
        position + 1
        for position, it in enumerate(recorded)
        if it["role"] == "assistant"
        and not it.get("tool_calls")
        and text_of(it).strip() == last_reply
    )
    return Trajectory(tuple(recorded[: next(replies, None)]), writes=task.reference.wanted_calls)


def as_it_should_be(task: Task) -> Trajectory:
    """As far as the labels tell: production's episode, or else the calls that they ask for."""
    if task.reference.no_other_writes or not (
        task.reference.wanted_calls or task.reference.unwanted_calls
    ):
        return as_it_was(task)
    calls = [
        ToolCall.from_key(key).written(call_id(0, n))
        for n, key in enumerate(task.reference.wanted_calls)
    ]
    return Trajectory(({"role": "assistant", "tool_calls": calls},) if calls else ())


def _values(call: ToolCall) -> set[str]:
    values = call.arguments.values() if isinstance(call.arguments, dict) else ()
    return {str(it) for own in values for it in (own if isinstance(own, list) else [own])}


class Recordings:
    """What other conversations may borrow. Only training conversations belong here."""

    def __init__(self, tasks: Iterable[Task], is_read_only: Callable[[str], bool]) -> None:
        self._is_read_only = is_read_only
        self._shared: dict[str, RecordedCall] = {}
        self._by_tool = defaultdict[str, dict[str, RecordedCall]](dict)
        self._own: dict[str, list[RecordedCall]] = {}
        for task in {task.trace_id or task.id: task for task in tasks if task.episode}.values():
            for it in recorded_in(whole_conversation(task), is_read_only):
                self._by_tool[it.call.name][it.call.key] = it
                if is_read_only(it.call.name) and not it.writes_before:
                    self._shared[it.call.key] = it

    def own(self, task: Task, call: ToolCall, earlier: Sequence[ToolCall]) -> RecordedCall | None:
        """From the task's own conversation. `earlier` are the calls before this one."""
        if task.id not in self._own:
            self._own[task.id] = recorded_in(whole_conversation(task), self._is_read_only)
        same = [it for it in self._own[task.id] if it.call.key == call.key]
        if not self._is_read_only(call.name):
            repeats = sum(it.key == call.key for it in earlier)
            return same[repeats] if repeats < len(same) else None
        writes = repeats = 0
        for it in earlier:
            wrote = not self._is_read_only(it.name)
            writes = writes + wrote
            repeats = 0 if wrote else repeats + (it.key == call.key)
        # The latest state that the episode has reached, and never one after a write that it lacks.
        reached = max((it.writes_before for it in same if it.writes_before <= writes), default=-1)
        same = [it for it in same if it.writes_before == reached]
        return same[min(repeats, len(same) - 1)] if same else None

    def borrowed(self, call: ToolCall, earlier: Sequence[ToolCall] = ()) -> RecordedCall | None:
        """None after a write that may have changed it: one that names something that it names."""
        named = _values(call)
        writes = (it for it in earlier if not self._is_read_only(it.name))
        stale = any(not named or named & _values(write) for write in writes)
        return None if stale else self._shared.get(call.key)

    def similar(self, call: ToolCall, count: int) -> list[RecordedCall]:
        words = set(words_of(call.key))

        def distance(other: RecordedCall) -> float:
            theirs = set(words_of(other.call.key))
            return -len(words & theirs) / max(len(words | theirs), 1)

        latest = [*self._by_tool.get(call.name, {}).values()][-_SIMILAR_FROM:]
        return sorted(latest, key=distance)[:count]
