"""Finds the rollout groups whose replies a draft would order differently."""

from itertools import combinations

from learning.rewards.grader import Grader
from learning.types import Answer, Prompt, Reference, Reply, Task
from webapp.rubrics.findings import RankingReversal
from webapp.rubrics.models import RolloutGroup

_LONGEST_QUESTION = 200
_LONGEST_REPLY = 300


def find_reversal(group: RolloutGroup, *, saved: Grader, draft: Grader) -> RankingReversal | None:
    """Return the first two replies that the draft orders differently from the saved rubric."""
    sample = group.sample
    reference = None if sample.reference is None else Reply.from_text(sample.reference)
    prompt = Prompt.of(group.messages)
    task = Task(str(group.pk), prompt, Reference(reference))

    answers = [Answer(task, Reply.from_text(reply)) for reply in sample.replies]
    saved_grades = saved.grade(answers)
    draft_grades = draft.grade(answers)

    for first, second in combinations(range(len(answers)), 2):
        saved_lead = saved_grades[first].lead_over(saved_grades[second])
        draft_lead = draft_grades[first].lead_over(draft_grades[second])
        if saved_lead is None or draft_lead is None or saved_lead == draft_lead:
            continue

        if draft_lead > saved_lead:
            moves_up = sample.replies[first]
            moves_down = sample.replies[second]
        else:
            moves_up = sample.replies[second]
            moves_down = sample.replies[first]
        return RankingReversal(
            trace_id=sample.trace_id,
            question=task.prompt.query[-_LONGEST_QUESTION:],
            moves_up=moves_up[:_LONGEST_REPLY],
            moves_down=moves_down[:_LONGEST_REPLY],
        )
    return None
