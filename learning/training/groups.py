"""A task's rollouts with their grades, and how a step's groups are reported."""

from dataclasses import asdict, dataclass, field
from typing import Any

from learning.environments.episode import EnvironmentFailure, Turn
from learning.rewards.grader import Grade
from learning.rewards.truncation import transcript
from learning.types import Reply, Rollout, Task, Trajectory

_MEMBERS_KEPT = 64
_QUESTION_KEPT = 600
_RESULT_KEPT = 400
_REASONING_KEPT = 2000


@dataclass(frozen=True)
class TokenisedTask:
    task: Task
    tokens: tuple[int, ...]


@dataclass
class ScoredRollout:
    rollout: Rollout
    reply: Reply
    grade: Grade
    advantage: float | None = None
    """None where it is not trained on."""
    played: Trajectory | None = None
    turns: tuple[Turn, ...] = ()
    """An episode has several. Its `rollout` is all their tokens, and its `reply` the last."""

    breaks_schema: bool = False
    """Whether it is not the JSON that its request asks for, which production would enforce."""

    @property
    def text(self) -> str:
        return self.reply.text

    @property
    def shown(self) -> str:
        return transcript(self.played, _RESULT_KEPT) if self.played else self.text


@dataclass(frozen=True)
class Group:
    item: TokenisedTask
    rollouts: list[ScoredRollout]
    dropped: list[EnvironmentFailure] = field(default_factory=list)
    """One for each episode that the environment failed."""

    @property
    def teaches(self) -> bool:
        return any(member.advantage is not None for member in self.rollouts)

    def record(self) -> dict[str, Any]:
        """As JSON. Of a very large group, the rollouts that weigh most in the update."""
        task = self.item.task
        weighty = sorted(
            self.rollouts, key=lambda it: -it.rollout.count * (abs(it.advantage or 0) + 1e-6)
        )
        rollouts = [
            {
                "text": it.shown,
                "reasoning": it.reply.reasoning[:_REASONING_KEPT],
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
            "question": task.prompt.query[-_QUESTION_KEPT:],
            "reference": task.reference.text,
            "distinct": len(self.rollouts),
            "teaches": self.teaches,
            "synthetic": task.synthetic,
            "dropped": len(self.dropped),
            "rollouts": rollouts,
        }
