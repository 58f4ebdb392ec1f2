"""Scores reference terms: how well an answer agrees with its task's reference."""

import re
from collections.abc import Callable, Sequence

from learning.rewards.judge_client import Judge
from learning.rewards.meaning import Entailment, ReplyAndReference, same_call, score_by_meaning
from learning.rewards.overlap import word_overlap
from learning.rewards.score import Score
from learning.rewards.terms import ReferenceTerm
from learning.types import Answer, Task, Trajectory
from learning.types.tool_calls import ToolCall, calls_in

_LONGEST_CALL_SHOWN = 200


def score_references(
    term: ReferenceTerm, answers: Sequence[Answer], judge: Judge | None, entailment: Entailment
) -> list[Score]:
    """Score each answer.

    Tool calls are compared by meaning under any `match`, since the other ways read only text.
    """
    scores: dict[int, Score] = {}
    comparisons: dict[int, ReplyAndReference] = {}
    for position, answer in enumerate(answers):
        task = answer.task
        if answer.trajectory:
            action_score = _score_actions(term, task, answer.trajectory)
            if action_score is not None:
                scores[position] = action_score
                continue

        reference = task.reference.reply
        reply = answer.reply
        if reference is None:
            scores[position] = Score()
        elif term.match == "meaning" or reference.calls or reply.calls:
            comparisons[position] = ReplyAndReference(task.prompt, reference, reply)
        else:
            scores[position] = score_text(term, reference.content, reply.content)

    meaning_scores = score_by_meaning(
        list(comparisons.values()), judge=judge, entailment=entailment
    )
    scores.update(zip(comparisons, meaning_scores, strict=True))
    return [scores[position] for position in range(len(answers))]


def score_text(term: ReferenceTerm, reference: str, reply: str) -> Score:
    """Compare two texts exactly, by whole words, or by their overlap, as `term.match` says."""
    if reply.strip() == reference.strip():
        return Score(1.0)
    if term.match == "exact":
        return Score(0.0)
    if term.match == "contains":
        whole_words = rf"(?<!\w){re.escape(reference.strip())}(?!\w)"
        match = re.search(whole_words, reply, re.IGNORECASE)
        return Score(1.0 if match else 0.0)
    return Score(word_overlap(reply, reference))


def _score_actions(term: ReferenceTerm, task: Task, trajectory: Trajectory) -> Score | None:
    """Check that an episode acts as the labels say. Return None where its last reply decides."""

    def is_same(one: ToolCall, other: ToolCall) -> bool:
        if term.match == "meaning":
            return same_call(one, other, task.prompt.tools)
        return one == other

    wanted_calls = [ToolCall.from_key(key) for key in task.reference.wanted_calls]
    missing_calls = _unmatched(wanted_calls, calls_in(trajectory.messages), is_same)
    if missing_calls:
        return Score(0.0, f"It did not call {_describe(missing_calls[0])}.")

    writes = [ToolCall.from_key(key) for key in trajectory.writes]
    extra_writes = _unmatched(writes, wanted_calls, is_same)
    for call in extra_writes:
        if _is_wrong_write(task, call):
            return Score(0.0, f"It should not have called {_describe(call)}.")

    if not wanted_calls:
        return None
    # Replay has no result for a corrected call, so no reply could follow it.
    stopped_rightly = trajectory.ending == "unrecorded" and not extra_writes
    if task.reference.reply is None or stopped_rightly:
        return Score(1.0)
    return None


def _unmatched(
    calls: Sequence[ToolCall],
    others: Sequence[ToolCall],
    is_same: Callable[[ToolCall, ToolCall], bool],
) -> list[ToolCall]:
    """Return the calls that are left when each of the others has cancelled one."""
    remaining = list(calls)
    for other in others:
        for call in remaining:
            if is_same(call, other):
                remaining.remove(call)
                break
    return remaining


def _is_wrong_write(task: Task, call: ToolCall) -> bool:
    reference = task.reference
    if reference.no_other_writes or call.key in reference.unwanted_calls:
        return True
    return reference.no_new_writes and call not in calls_in(task.prompt.continuation)


def _describe(call: ToolCall) -> str:
    return call.key[:_LONGEST_CALL_SHOWN]
