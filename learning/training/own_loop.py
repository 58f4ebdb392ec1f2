"""Training on episodes that the caller's own code plays, by sampling the policy turn by turn."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from learning.environments.episode import Turn
from learning.errors import UserError
from learning.models.policy import Policy
from learning.rewards.grader import Grade, Grader
from learning.rewards.score import Score
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample, Sampler
from learning.server.replies import choice
from learning.server.schemas import ChatRequest
from learning.training.config import TrainingConfig
from learning.training.groups import Group, ScoredRollout, TokenisedTask
from learning.training.metrics import check_scoring
from learning.training.rollout_collector import Batch
from learning.training.scoring import ParsedRollout, UnscoredGroup, graded
from learning.types import Message, Prompt, RequestSettings, Task, Trajectory

_LOOK_AGAIN_SECONDS = 0.05


@dataclass(frozen=True)
class SampledTurn:
    turn: Turn
    choice: dict[str, Any]
    """As the chat API gives it."""
    malformed: bool = False


@dataclass(frozen=True)
class ReturnedEpisode:
    last_request: list[Message]
    turns: list[SampledTurn]
    reward: float | None


@dataclass(frozen=True)
class ReturnedGroup:
    task: Task
    episodes: list[ReturnedEpisode]


class OwnLoopChannel(Protocol):
    def waiting_requests(self) -> dict[int, dict[str, Any]]: ...

    def answer(self, replies: Mapping[int, SampledTurn | str]) -> None:
        """A text is a refusal."""

    def groups_for(self, step: int) -> list[ReturnedGroup] | None: ...

    def has_left(self) -> bool: ...


@dataclass
class OwnLoop:
    """A source of rollouts."""

    caller: OwnLoopChannel
    policy: Policy
    sampler: Sampler
    grader: Grader
    config: TrainingConfig
    context_length: int
    """The model's, or that of the server that samples, if it is shorter."""

    def batch_for(self, step: int) -> Batch | None:
        """Answers the caller's requests until it sends this step's groups, or leaves."""
        with self.sampler.session() as sample:
            while True:
                # In this order, so that groups sent just before leaving are not lost.
                left = self.caller.has_left()
                if (returned := self.caller.groups_for(step)) is not None:
                    break
                if left:
                    return None
                if waiting := self.caller.waiting_requests():
                    self.caller.answer(self._replies(waiting, sample, step - 1))
                else:
                    time.sleep(_LOOK_AGAIN_SECONDS)
        groups = [*map(self._group, returned)]
        check_scoring(groups)
        return Batch(groups)

    def prefetch(self, step: int) -> None:
        """The caller sets the pace, so nothing can be sampled ahead."""

    def _replies(
        self, waiting: dict[int, dict[str, Any]], sample: Sample, version: int
    ) -> dict[int, SampledTurn | str]:
        replies = dict[int, SampledTurn | str]()
        asked = {}
        for name, body in waiting.items():
            settings = RequestSettings.of(body).with_thinking(self.config.thinking)
            switches = {"chat_template_kwargs": settings.chat_template_kwargs}
            request = ChatRequest(**body | (switches if settings.chat_template_kwargs else {}))
            try:
                prompt = self.policy.chat.prompt(body["messages"], request.tools, request.settings)
                asked[name] = (request, self._generation(name, prompt, request, version))
            except UserError as error:
                replies[name] = str(error)
        done = sample([generation for _, generation in asked.values()]) if asked else []
        for (name, (request, _)), generation in zip(asked.items(), done, strict=True):
            [rollout] = generation.rollouts
            chat = self.policy.chat
            reply = chat.parse(generation.prompt, rollout.tokens, request.tools, request.settings)
            turn = Turn(generation.prompt, rollout)
            replies[name] = SampledTurn(turn, choice(0, reply, rollout, request), reply.malformed)
        return replies

    def _generation(
        self, name: int, prompt: tuple[int, ...], request: ChatRequest, version: int
    ) -> Generation:
        if (room := self.context_length - len(prompt)) < 1:
            raise UserError(f"The prompt's {len(prompt)} tokens fill the model's context.")
        limit = request.max_completion_tokens or request.max_tokens or self.config.max_new_tokens
        rng = np.random.default_rng([self.config.seed, name])
        return Generation(prompt, min(limit or 1, room), rng=rng, policy_version=version)

    def _group(self, returned: ReturnedGroup) -> Group:
        item = TokenisedTask(returned.task, ())
        made = [_attempt(returned.task.prompt, episode) for episode in returned.episodes]
        attempts = UnscoredGroup(item, made)
        rewards = [episode.reward for episode in returned.episodes]
        if None in rewards:
            return graded(self.grader, [attempts])[0]
        grades = self._with_audits(attempts, rewards)
        rollouts = [
            ScoredRollout(it.rollout, it.reply, grade, None, it.played, it.turns)
            for it, grade in zip(made, grades, strict=True)
        ]
        return Group(item, rollouts)

    def _with_audits(self, attempts: UnscoredGroup, rewards: Sequence[float | None]) -> list[Grade]:
        """The caller's rewards take the rubric's place, but the watch still reads its audits."""
        columns = {
            term.name: self.grader.score(term, attempts.answers)
            if term.role == "audit"
            else [Score()] * len(rewards)
            for term in self.grader.rubric.terms
        }
        return [
            Grade({name: column[row] for name, column in columns.items()}, reward, vetoed=False)
            for row, reward in enumerate(rewards)
        ]


def _attempt(opening: Prompt, episode: ReturnedEpisode) -> ParsedRollout:
    turns = [turn.turn for turn in episode.turns]
    shared = len(opening.messages)
    last: Message = episode.turns[-1].choice["message"]
    played = Trajectory(
        (*episode.last_request[shared:], last),
        malformed=sum(turn.malformed for turn in episode.turns),
    )
    if not all(turn.rollout.finished for turn in turns):
        played = replace(played, ending="limit")
    return ParsedRollout.of(played, turns)
