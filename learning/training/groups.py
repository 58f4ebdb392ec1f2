"""A task's rollouts with their grades, and how a step's groups are reported."""

from dataclasses import asdict, dataclass, field
from typing import Any

from learning.environment.episode import Failure, Turn
from learning.rewards.rubric import Grade
from learning.rewards.shortening import transcript
from learning.types import Rollout, Task, Trajectory

_MEMBERS_KEPT, _QUESTION_KEPT, _RESULT_KEPT = 64, 600, 400


@dataclass(frozen=True)
class Prompted:
    task: Task
    tokens: tuple[int, ...]


@dataclass
class Member:
    rollout: Rollout
    text: str
    grade: Grade
    advantage: float | None = None
    """None where it is not trained on."""
    played: Trajectory | None = None
    turns: tuple[Turn, ...] = ()
    """Of an episode. Its `rollout` has all their tokens in a row, and its `text` the last reply."""

    @property
    def shown(self) -> str:
        return transcript(self.played, _RESULT_KEPT) if self.played else self.text


@dataclass(frozen=True)
class Group:
    item: Prompted
    members: list[Member]
    dropped: list[Failure] = field(default_factory=list)
    """One for each episode that the environment failed."""

    def turns_of(self, member: Member) -> tuple[Turn, ...]:
        return member.turns or (Turn(self.item.tokens, member.rollout),)

    @property
    def teaches(self) -> bool:
        return any(member.advantage is not None for member in self.members)

    def record(self) -> dict[str, Any]:
        """As JSON. Of a very large group, the rollouts that weigh most in the update."""
        task = self.item.task
        weighty = sorted(
            self.members, key=lambda it: -it.rollout.count * (abs(it.advantage or 0) + 1e-6)
        )
        rollouts = [
            {
                "text": it.shown,
                "count": it.rollout.count,
                "finished": it.rollout.finished,
                "version": it.rollout.policy_version,
                "reward": it.grade.reward,
                "vetoed": it.grade.vetoed,
                "advantage": it.advantage,
                "scores": [{"term": name, **asdict(s)} for name, s in it.grade.scores.items()],
            }
            for it in sorted(weighty[:_MEMBERS_KEPT], key=lambda it: -(it.advantage or 0))
        ]
        return {
            "trace_id": task.trace_id,
            "question": task.query[-_QUESTION_KEPT:],
            "reference": task.reference,
            "distinct": len(self.members),
            "teaches": self.teaches,
            "synthetic": task.synthetic,
            "dropped": len(self.dropped),
            "rollouts": rollouts,
        }
