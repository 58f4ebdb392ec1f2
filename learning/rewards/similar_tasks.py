"""Finds labelled training tasks that are like a given one, to show a judge what reviewers want."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learning.rewards.reward_model.types import Embed
from learning.rewards.truncation import cut_middle
from learning.types import Task

_MOST_SEARCHED = 2000
_MOST_SHOWN = 3
_MOST_NOTES = 2
_LONGEST_TEXT = 500
_LEAST_SIMILARITY = 0.3

Precedent = dict[str, str | list[str]]
"""A labelled task as a judge reads it."""


class SimilarTasks:
    """An index of the latest tasks that have a reference or a note. It embeds them at first use."""

    def __init__(self, embed: Embed, training_tasks: Sequence[Task]) -> None:
        """Pass only tasks of the training split, since what a judge is shown shapes the reward."""
        labelled = [
            task
            for task in training_tasks
            if (task.reference.text or task.reference.notes) and not task.synthetic
        ]
        self._embed = embed
        self._tasks = labelled[-_MOST_SEARCHED:]

    @cached_property
    def _vectors(self) -> NDArray[Any]:
        return self._embed([task.prompt.query for task in self._tasks])

    def precedents_for(self, tasks: Sequence[Task]) -> list[list[Precedent]]:
        """Return a few labelled tasks for each of these, the most similar first."""
        if not self._tasks or not tasks:
            return [[] for _ in tasks]

        vectors = self._embed([task.prompt.query for task in tasks])
        similarities = vectors @ self._vectors.T
        return [self._nearest(task, row) for task, row in zip(tasks, similarities, strict=True)]

    def _nearest(self, task: Task, similarities: NDArray[Any]) -> list[Precedent]:
        # A conversation's turns are all alike, so each gives one task, and the task's own none.
        conversations = {task.trace_id or task.id}
        precedents: list[Precedent] = []
        for position in np.argsort(-similarities, kind="stable"):
            if len(precedents) == _MOST_SHOWN or similarities[position] < _LEAST_SIMILARITY:
                break

            other = self._tasks[position]
            conversation = other.trace_id or other.id
            if conversation not in conversations:
                conversations.add(conversation)
                precedents.append(_precedent(other))
        return precedents


def _precedent(task: Task) -> Precedent:
    reference = task.reference
    precedent: Precedent = {"request": task.prompt.query[-_LONGEST_TEXT:]}
    if reference.text:
        precedent["good_reply"] = cut_middle(reference.text, _LONGEST_TEXT)
    if not reference.notes:
        return precedent

    # A note is usually about the reply that was flagged bad.
    if reference.bad_replies:
        precedent["bad_reply"] = cut_middle(reference.bad_replies[-1].text, _LONGEST_TEXT)
    notes = reference.notes[-_MOST_NOTES:]
    precedent["reviewer_notes"] = [cut_middle(note, _LONGEST_TEXT) for note in notes]
    return precedent
