"""Accounts for each task of a plan, from which the run's coverage is measured."""

from collections.abc import Mapping, Sequence

from learning.datasets.coverage import Reason, TaskUsage
from learning.rewards.terms import (
    JudgeTerm,
    LearnedTerm,
    RankTerm,
    ReferenceTerm,
    Rubric,
    WebhookTerm,
)
from learning.types import SftExample, Task


def trains_on_term(rubric: Rubric, *kinds: type) -> bool:
    """Say whether a term of one of these kinds counts towards the reward."""
    return any(isinstance(term, kinds) and term.role != "audit" for term in rubric.terms)


def rubric_is_ranked(rubric: Rubric) -> bool:
    """Say whether a rank term has the role reward."""
    return any(isinstance(term, RankTerm) and term.role == "reward" for term in rubric.terms)


def task_usage(
    rubric: Rubric,
    *,
    all_tasks: Sequence[Task],
    sampled_tasks: Sequence[Task],
    examples: Sequence[SftExample],
    unfit: Mapping[str, Reason],
    reason_not_sampled: Reason,
    has_learned_term: bool,
) -> TaskUsage:
    """Return which tasks are used, whose labels matter, and why the others are left out.

    `unfit` gives, by id, the reasons of those that are too long or that the template refuses.
    """
    example_ids = {example.id for example in examples}
    used = example_ids | {task.id for task in sampled_tasks}

    labels_matter = example_ids | _ids_whose_labels_are_read(rubric, sampled_tasks)
    votes_matter = set()
    if has_learned_term and _learned_term_scores_any(rubric, sampled_tasks):
        # The learned term is fitted on the labels of all tasks, and not only of those sampled.
        votes_matter = {task.id for task in all_tasks if task.id not in unfit}
        labels_matter.update(votes_matter)

    reasons = {task.id: reason_not_sampled for task in all_tasks if task.id not in used}
    reasons.update(unfit)
    return TaskUsage(used, labels_matter, reasons, votes_matter)


def _ids_whose_labels_are_read(rubric: Rubric, tasks: Sequence[Task]) -> set[str]:
    """Return the tasks whose labels change their reward, or how often they are drawn."""
    has_judge = trains_on_term(rubric, JudgeTerm, RankTerm)
    compares_with_reference = trains_on_term(rubric, ReferenceTerm, WebhookTerm)

    ids = set()
    for task in tasks:
        reference = task.reference
        is_drawn_more = not task.episode and bool(reference.bad_replies or reference.failed)
        is_compared = compares_with_reference and reference.has_right_answer
        if has_judge or is_drawn_more or is_compared:
            ids.add(task.id)
    return ids


def _learned_term_scores_any(rubric: Rubric, tasks: Sequence[Task]) -> bool:
    terms = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    return any(term.scores(task) for term in terms for task in tasks)
