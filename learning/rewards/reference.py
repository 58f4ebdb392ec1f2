"""Agreement with a task's reference."""

import re
from collections import Counter

from learning.rewards.score import Score
from learning.rewards.terms import ReferenceTerm
from learning.types import Task
from learning.types.tool_calls import calls_in


def score_against_labels(term: ReferenceTerm, task: Task, reply: str) -> Score:
    """An episode must also act as the labels say: the right words alone earn nothing."""
    if played := task.played:
        made = [call.key for call in calls_in(played.messages)]
        if missing := Counter(task.wanted_calls) - Counter(made):
            return Score(0.0, f"It did not call {next(iter(missing))[:200]}.")
        extra = Counter(played.writes) - Counter(task.wanted_calls)
        if wrong := [it for it in extra if _is_wrong_write(task, it)]:
            return Score(0.0, f"It should not have called {wrong[0][:200]}.")
        # Replay has no result for a corrected call, so no reply could follow it.
        stopped_right = played.ending == "unrecorded" and not extra
        if task.wanted_calls and (task.reference is None or stopped_right):
            return Score(1.0)
    return score_reference(term, task.reference, reply)


def _is_wrong_write(task: Task, key: str) -> bool:
    new = task.no_new_writes and all(key != it.key for it in calls_in(task.recorded or ()))
    return new or task.no_other_writes or key in task.unwanted_calls


def score_reference(term: ReferenceTerm, reference: str | None, reply: str) -> Score:
    if reference is None:
        return Score()
    if reply.strip() == reference.strip():
        return Score(1.0)
    if term.match == "exact":
        return Score(0.0)
    if term.match == "contains":
        whole_words = rf"(?<!\w){re.escape(reference.strip())}(?!\w)"
        return Score(float(bool(re.search(whole_words, reply, re.IGNORECASE))))
    return Score(word_overlap(reply, reference))


def word_overlap(one: str, other: str) -> float:
    ours, theirs = (Counter(re.findall(r"\w+|\S", text.casefold())) for text in (one, other))
    return 2 * (ours & theirs).total() / total if (total := ours.total() + theirs.total()) else 1.0
