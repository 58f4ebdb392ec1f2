"""From sampled replies and played episodes to graded groups."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from learning.environments.episode import EnvironmentFailure, Episode, Turn, gist
from learning.rewards.check import breaks_schema
from learning.rewards.grader import Grader
from learning.training.groups import Group, ScoredRollout, TokenisedTask
from learning.types import Answer, Reply, RequestSettings, Rollout, Trajectory


@dataclass(frozen=True)
class ParsedRollout:
    rollout: Rollout
    reply: Reply
    played: Trajectory | None = None
    turns: tuple[Turn, ...] = ()

    @classmethod
    def of(cls, played: Trajectory, turns: Sequence[Turn], count: int = 1) -> "ParsedRollout":
        rollout = Rollout(
            tuple(token for turn in turns for token in turn.rollout.tokens),
            tuple(logprob for turn in turns for logprob in turn.rollout.logprobs),
            played.ending != "limit",
            count,
            min(turn.rollout.policy_version for turn in turns),
        )
        return cls(rollout, Reply(played.reply), played, tuple(turns))


@dataclass(frozen=True)
class UnscoredGroup:
    """At one task."""

    item: TokenisedTask
    made: list[ParsedRollout]
    dropped: list[EnvironmentFailure] = field(default_factory=list)

    @classmethod
    def of(cls, item: TokenisedTask, episodes: Sequence[Episode]) -> "UnscoredGroup":
        """Equal episodes become one attempt, with their count."""
        alike = defaultdict[object, list[Episode]](list)
        for it in episodes:
            if it.turns and not it.failure:
                sampled = tuple(turn.rollout.tokens for turn in it.turns)
                alike[sampled, gist(it.added), it.ending].append(it)
        made = [
            ParsedRollout.of(same[0].played, same[0].turns, len(same)) for same in alike.values()
        ]
        return cls(item, made, [episode.failure for episode in episodes if episode.failure])

    @property
    def answers(self) -> list[Answer]:
        return [Answer(self.item.task, attempt.reply, attempt.played) for attempt in self.made]


def graded(grader: Grader, attempts: Sequence[UnscoredGroup]) -> list[Group]:
    grades = iter(grader.grade([answer for own in attempts for answer in own.answers]))

    def member(attempt: ParsedRollout, settings: RequestSettings) -> ScoredRollout:
        return ScoredRollout(
            attempt.rollout,
            attempt.reply,
            next(grades),
            played=attempt.played,
            turns=attempt.turns,
            breaks_schema=breaks_schema(attempt.reply, settings),
        )

    return [
        Group(
            own.item,
            [member(attempt, own.item.task.prompt.settings) for attempt in own.made],
            own.dropped,
        )
        for own in attempts
    ]
