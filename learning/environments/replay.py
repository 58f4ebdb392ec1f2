"""Recorded results of tool calls."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from learning.rewards.check import words_of
from learning.types import Message, Task, Trajectory, text_of
from learning.types.tool_calls import RecordedCall, ToolCall, answered_calls, call_id

_MAX_CALLS_COMPARED = 2000


def recorded_calls_in(
    messages: Sequence[Message], is_read_only: Callable[[str], bool]
) -> list[RecordedCall]:
    """Return each call in a conversation that has a result, in order."""
    recorded_calls = []
    writes = 0
    for _, call, result_position in answered_calls(messages):
        is_last = result_position == len(messages) - 1
        recorded_calls.append(RecordedCall(call, messages[result_position], writes, is_last))
        if not is_read_only(call.name):
            writes += 1
    return recorded_calls


def whole_conversation(task: Task) -> list[Message]:
    """Return the task's prompt with everything that was recorded after it."""
    return task.prompt.conversation.messages


def recorded_trajectory(task: Task) -> Trajectory:
    """Return what production did, up to the reply that `task.recorded_reply` holds."""
    last_reply = task.recorded_reply.content
    messages = []
    for message in task.prompt.continuation:
        messages.append(message)
        is_reply = message["role"] == "assistant" and not message.get("tool_calls")
        if is_reply and text_of(message).strip() == last_reply:
            break
    return Trajectory(tuple(messages), writes=task.reference.wanted_calls)


def labelled_trajectory(task: Task) -> Trajectory:
    """Return the right episode, as far as the labels tell.

    That is production's episode, or else one turn with the calls that the labels ask for.
    """
    reference = task.reference
    has_labelled_calls = reference.wanted_calls or reference.unwanted_calls
    if reference.no_other_writes or not has_labelled_calls:
        return recorded_trajectory(task)
    if not reference.wanted_calls:
        return Trajectory(())

    calls = [
        ToolCall.from_key(key).as_openai_call(call_id(0, number))
        for number, key in enumerate(reference.wanted_calls)
    ]
    turn: Message = {"role": "assistant", "tool_calls": calls}
    return Trajectory((turn,))


def _argument_values(call: ToolCall) -> set[str]:
    """Return the values of a call's arguments as text, with each item of a list on its own."""
    if not isinstance(call.arguments, dict):
        return set()

    values = set[str]()
    for value in call.arguments.values():
        if isinstance(value, list):
            values.update(str(item) for item in value)
        else:
            values.add(str(value))
    return values


class Recordings:
    """Finds the recorded result that answers a call.

    Every episode may reuse the results of `tasks`, so only training tasks belong there.
    """

    def __init__(self, tasks: Iterable[Task], is_read_only: Callable[[str], bool]) -> None:
        self._is_read_only = is_read_only
        self._shared_by_key: dict[str, RecordedCall] = {}
        self._by_tool = defaultdict[str, dict[str, RecordedCall]](dict)
        self._by_task: dict[str, list[RecordedCall]] = {}

        task_by_trace = {task.trace_id or task.id: task for task in tasks if task.episode}
        for task in task_by_trace.values():
            for recorded in recorded_calls_in(whole_conversation(task), is_read_only):
                call = recorded.call
                self._by_tool[call.name][call.key] = recorded
                if is_read_only(call.name) and not recorded.writes_before:
                    self._shared_by_key[call.key] = recorded

    def own_result(
        self, task: Task, call: ToolCall, earlier_calls: Sequence[ToolCall]
    ) -> RecordedCall | None:
        """Return the result that the task's own conversation recorded for this call."""
        if task.id not in self._by_task:
            self._by_task[task.id] = recorded_calls_in(whole_conversation(task), self._is_read_only)
        matches = [recorded for recorded in self._by_task[task.id] if recorded.call.key == call.key]
        if self._is_read_only(call.name):
            return self._choose_read(matches, call, earlier_calls)

        # A recorded write answers only once.
        times_made = sum(1 for earlier in earlier_calls if earlier.key == call.key)
        return matches[times_made] if times_made < len(matches) else None

    def _choose_read(
        self, matches: list[RecordedCall], call: ToolCall, earlier_calls: Sequence[ToolCall]
    ) -> RecordedCall | None:
        """Return the read from the latest state that the episode has reached.

        A result that was recorded after more writes than the episode has made is never used.
        """
        writes = 0
        reads_since_write = 0
        for earlier in earlier_calls:
            if not self._is_read_only(earlier.name):
                writes += 1
                reads_since_write = 0
            elif earlier.key == call.key:
                reads_since_write += 1

        reachable = [match for match in matches if match.writes_before <= writes]
        if not reachable:
            return None
        latest_state = max(match.writes_before for match in reachable)
        reads = [match for match in reachable if match.writes_before == latest_state]
        return reads[min(reads_since_write, len(reads) - 1)]

    def shared_result(
        self, call: ToolCall, earlier_calls: Sequence[ToolCall] = ()
    ) -> RecordedCall | None:
        """Return the result of the same read-only call in another conversation.

        There is none if the episode may have changed that record: after `cancel(id=7)`,
        `get(id=7)` is not reused. Any write may have changed what a call with no arguments reads.
        """
        values = _argument_values(call)
        for earlier in earlier_calls:
            if self._is_read_only(earlier.name):
                continue
            if not values or values & _argument_values(earlier):
                return None
        return self._shared_by_key.get(call.key)

    def similar(self, call: ToolCall, count: int) -> list[RecordedCall]:
        """Return the recorded calls of the same tool that share the most words with this one."""
        words = set(words_of(call.key))

        def jaccard_index(other: RecordedCall) -> float:
            other_words = set(words_of(other.call.key))
            return len(words & other_words) / max(len(words | other_words), 1)

        same_tool = list(self._by_tool.get(call.name, {}).values())
        latest = same_tool[-_MAX_CALLS_COMPARED:]
        return sorted(latest, key=jaccard_index, reverse=True)[:count]
