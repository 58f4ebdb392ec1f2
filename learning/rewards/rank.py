"""Scores rank terms: an LLM scores the replies of a group against each other.

Its scores cannot be compared across groups.
"""

from collections import defaultdict
from collections.abc import Sequence

from learning.rewards.group_question import GroupQuestion, ask_about_groups
from learning.rewards.judge import text_to_judge
from learning.rewards.judge_client import Judge
from learning.rewards.score import Score
from learning.rewards.terms import RankTerm
from learning.types import Answer, Reply, Task


def score_ranked(judge: Judge, term: RankTerm, answers: Sequence[Answer]) -> list[Score]:
    """Score each answer against the others to its task. A reply that is alone has no score."""
    texts = [text_to_judge(answer) for answer in answers]
    tasks = {}
    texts_by_task = defaultdict(set)
    for answer, text in zip(answers, texts, strict=True):
        tasks[answer.task.id] = answer.task
        texts_by_task[answer.task.id].add(text)

    task_ids = [task_id for task_id in tasks if len(texts_by_task[task_id]) > 1]
    questions = [
        GroupQuestion.of(judge, [term], tasks[task_id], texts_by_task[task_id])
        for task_id in task_ids
    ]
    verdicts_by_task = dict(zip(task_ids, ask_about_groups(judge, questions), strict=True))

    scores = []
    for answer, text in zip(answers, texts, strict=True):
        verdicts = verdicts_by_task.get(answer.task.id)
        scores.append(verdicts[term.name, text] if verdicts else Score())
    return scores


def compare_pairs(
    judge: Judge, term: RankTerm, pairs: Sequence[tuple[Task, Reply, Reply]]
) -> list[Score]:
    """Score each pair: above a half where the first reply ranks higher, and a half for a tie."""
    answers = []
    for task, first_reply, second_reply in pairs:
        answers.append(Answer(task, first_reply))
        answers.append(Answer(task, second_reply))
    scores = score_ranked(judge, term, answers)

    first_scores = scores[::2]
    second_scores = scores[1::2]
    comparisons = []
    for first, second in zip(first_scores, second_scores, strict=True):
        if first.value is None:
            comparisons.append(first)
        elif second.value is None:
            comparisons.append(second)
        else:
            lead = first.value - second.value
            comparisons.append(Score(0.5 + lead / 2, first.reason))
    return comparisons
