"""Agreement with a task's reference."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from learning.rewards.judge_client import Judge
from learning.rewards.meaning import Entailment, ReplyAndReference, same_call, score_by_meaning
from learning.rewards.overlap import word_overlap
from learning.rewards.score import Score
from learning.rewards.terms import ReferenceTerm
from learning.types import Answer, Task, Trajectory
from learning.types.tool_calls import ToolCall, calls_in


def score_references(
    term: ReferenceTerm, answers: Sequence[Answer], judge: Judge | None, entailment: Entailment
) -> list[Score]:
    """Tool calls are compared by meaning under any `match`, since the others read only text."""
    scores: dict[int, Score] = {}
    comparisons: dict[int, ReplyAndReference] = {}
    for position, answer in enumerate(answers):
        reference = answer.task.reference.reply
        if answer.trajectory and (score := _score_actions(term, answer.task, answer.trajectory)):
            scores[position] = score
        elif reference is None:
            scores[position] = Score()
        elif term.match == "meaning" or reference.calls or answer.reply.calls:
            comparisons[position] = ReplyAndReference(answer.task.prompt, reference, answer.reply)
        else:
            scores[position] = score_text(term, reference.content, answer.reply.content)
    compared = score_by_meaning([*comparisons.values()], judge=judge, entailment=entailment)
    scores.update(zip(comparisons, compared, strict=True))
    return [scores[position] for position in range(len(answers))]


def _score_actions(term: ReferenceTerm, task: Task, trajectory: Trajectory) -> Score | None:
    """An episode must act as the labels say. Return None where its last reply decides."""
    reference = task.reference
    same = (
        partial(same_call, tools=task.prompt.tools) if term.match == "meaning" else ToolCall.__eq__
    )
    wanted = [ToolCall.from_key(key) for key in reference.wanted_calls]
    if missing := _unmatched(wanted, calls_in(trajectory.messages), same):
        return Score(0.0, f"It did not call {missing[0].key[:200]}.")
    extra = _unmatched([ToolCall.from_key(key) for key in trajectory.writes], wanted, same)
    if wrong := [call for call in extra if _is_wrong_write(task, call)]:
        return Score(0.0, f"It should not have called {wrong[0].key[:200]}.")
    # Replay has no result for a corrected call, so no reply could follow it.
    stopped_right = trajectory.ending == "unrecorded" and not extra
    return Score(1.0) if wanted and (reference.reply is None or stopped_right) else None


def _unmatched(
    calls: Sequence[ToolCall],
    others: Sequence[ToolCall],
    same: Callable[[ToolCall, ToolCall], bool],
) -> list[ToolCall]:
    """Return the calls that are left when each of the others has cancelled one."""
    left = list(calls)
    for other in others:
        if match := next((call for call in left if same(call, other)), None):
            left.remove(match)
    return left


def _is_wrong_write(task: Task, call: ToolCall) -> bool:
    reference = task.reference
    new = reference.no_new_writes and call not in calls_in(task.prompt.continuation)
    return new or reference.no_other_writes or call.key in reference.unwanted_calls


def score_text(term: ReferenceTerm, reference: str, reply: str) -> Score:
    """Compare two texts exactly, by whole words, or by their overlap, as `term.match` says."""
    if reply.strip() == reference.strip():
        return Score(1.0)
    if term.match == "exact":
        return Score(0.0)
    if term.match == "contains":
        whole_words = rf"(?<!\w){re.escape(reference.strip())}(?!\w)"
        return Score(float(bool(re.search(whole_words, reply, re.IGNORECASE))))
    return Score(word_overlap(reply, reference))
