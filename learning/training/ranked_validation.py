"""Validates a rubric whose reward is a ranking, which gives a single reply no score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from learning.rewards.grader import Grader
from learning.rewards.terms import Rubric
from learning.training.config import TrainingConfig
from learning.training.groups import Group, ScoredRollout
from learning.training.grpo import is_complete
from learning.training.scoring import UnscoredGroup, raise_if_most_failed, score_groups

TIE = 0.5
"""The score of a policy that is as good as the starting one."""


@dataclass
class ComparisonWithStart:
    """Has the rubric compare each validation reply with the starting policy's."""

    grader: Grader
    config: TrainingConfig
    sample: Callable[[], list[UnscoredGroup]]
    """Samples one reply to each validation task, from the present policy."""
    sample_at_start: Callable[[], list[UnscoredGroup]]
    """Does the same from the policy as it was when GRPO began."""

    @cached_property
    def _starting_groups(self) -> list[UnscoredGroup]:
        return self.sample_at_start()

    def win_rate(self) -> float | None:
        """Return the share of tasks on which the policy does better. A tie counts as a half."""
        outcomes = []
        pairs = []
        for present, start in zip(self.sample(), self._starting_groups, strict=True):
            if not present.rollouts or not start.rollouts:
                # Otherwise a policy that leaves the recordings would be judged on the few
                # episodes in which it does not.
                if _left_recordings(present) or _left_recordings(start):
                    lead = _left_recordings(start) - _left_recordings(present)
                    outcomes.append(TIE + lead / 2)
                continue
            [new] = present.rollouts
            [old] = start.rollouts
            if (new.reply, new.trajectory) == (old.reply, old.trajectory):
                outcomes.append(TIE)
            else:
                pairs.append(replace(present, rollouts=[new, old]))

        groups = score_groups(self._grader_of_pairs(), pairs)
        raise_if_most_failed(groups)
        outcomes += self._outcomes(groups)
        return fmean(outcomes) if outcomes else None

    def _grader_of_pairs(self) -> Grader:
        """Return the grader without its audit terms and the judge's similar tasks.

        Neither belongs in validation, and both would cost tokens.
        """
        terms = [term for term in self.grader.rubric.terms if term.role != "audit"]
        judge = self.grader.judge
        if judge:
            judge = replace(judge, similar_tasks=None)
        return replace(self.grader, rubric=Rubric(terms=terms), judge=judge)

    def _outcomes(self, groups: Sequence[Group]) -> list[float]:
        """Return 1, a half or 0 for each pair. One that could not be scored is left out."""
        outcomes = []
        for group in groups:
            new, old = group.rollouts
            lead = self._lead(new, old)
            if lead is not None:
                outcomes.append(TIE + lead / 2)
            elif not new.grade.errors and not old.grade.errors:
                outcomes.append(TIE)
        return outcomes

    def _lead(self, new: ScoredRollout, old: ScoredRollout) -> int | None:
        """Compare as training does, which ranks a reply that was cut off lower."""
        completeness = is_complete(new, self.config) - is_complete(old, self.config)
        if completeness and new.grade.vetoed == old.grade.vetoed:
            return completeness
        return new.grade.lead_over(old.grade)


def _left_recordings(group: UnscoredGroup) -> bool:
    """Say whether the episode was dropped because replay could not follow it."""
    return any(failure.unrecorded for failure in group.dropped)
