"""A source of rollouts for a user's own agent loop.

The user's code plays the episodes. It asks the trainer for each turn as it would ask a chat API,
and then sends the episodes back in groups, one step at a time.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from learning.environments.episode import Turn
from learning.errors import UserError
from learning.models.policy import Policy
from learning.rewards.grader import Grade, Grader
from learning.rewards.score import Score
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample, Sampler
from learning.server.replies import build_choice
from learning.server.schemas import ChatRequest
from learning.training.config import TrainingConfig
from learning.training.groups import Group, TokenisedTask
from learning.training.rollout_collector import Batch
from learning.training.scoring import (
    ParsedRollout,
    UnscoredGroup,
    raise_if_most_failed,
    score_groups,
)
from learning.types import Message, Prompt, RequestSettings, Task, Trajectory

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class SampledTurn:
    """The answer to one of the loop's chat requests."""

    turn: Turn
    choice: dict[str, Any]
    """The reply, as one choice of a chat completion."""
    malformed: bool = False


@dataclass(frozen=True)
class ReturnedEpisode:
    """An episode that the loop has played and sent back."""

    last_request: list[Message]
    """The messages of its last request, which hold all but its last reply."""
    turns: list[SampledTurn]
    reward: float | None
    """None if the rubric is to score it."""


@dataclass(frozen=True)
class ReturnedGroup:
    """The episodes that the loop has played for one task."""

    task: Task
    episodes: list[ReturnedEpisode]


class OwnLoopChannel(Protocol):
    """How the trainer and the user's loop reach each other."""

    def waiting_requests(self) -> dict[int, dict[str, Any]]:
        """Return the bodies of the chat requests that have no answer yet, by their ids."""

    def answer(self, replies: Mapping[int, SampledTurn | str]) -> None:
        """Answer requests by their ids, each with a turn or with the reason for refusing it."""

    def groups_for(self, step: int) -> list[ReturnedGroup] | None:
        """Return the groups that the loop has sent for this step, or None if it has not yet."""

    def has_left(self) -> bool:
        """Say whether the loop will send nothing more."""


@dataclass
class OwnLoop:
    """The `RolloutSource` whose batches come from the user's loop."""

    channel: OwnLoopChannel
    policy: Policy
    sampler: Sampler
    grader: Grader
    config: TrainingConfig
    context_length: int
    """The model's, or that of the server that samples, if it is shorter."""

    def batch_for(self, step: int) -> Batch | None:
        """Return the step's groups once the loop has sent them, or None if it leaves first."""
        with self.sampler.session() as sample:
            returned_groups = self._answer_until_groups_arrive(step, sample)
        if returned_groups is None:
            return None

        groups = self._score(returned_groups)
        raise_if_most_failed(groups)
        return Batch(groups)

    def note_advantages(self, groups: Sequence[Group]) -> None:
        """Do nothing, since the user's loop chooses its own tasks."""

    def prefetch(self, step: int) -> None:
        """Do nothing, since the user's loop sets the pace and nothing can be sampled ahead."""

    def _answer_until_groups_arrive(self, step: int, sample: Sample) -> list[ReturnedGroup] | None:
        while True:
            # This is asked first, so that groups sent just before leaving are not lost.
            has_left = self.channel.has_left()
            groups = self.channel.groups_for(step)
            if groups is not None or has_left:
                return groups

            if bodies := self.channel.waiting_requests():
                replies = self._sample_replies(bodies, sample, version=step - 1)
                self.channel.answer(replies)
            else:
                time.sleep(_POLL_SECONDS)

    def _sample_replies(
        self, bodies: dict[int, dict[str, Any]], sample: Sample, version: int
    ) -> dict[int, SampledTurn | str]:
        """Sample all the requests together. One that cannot be sampled gets the reason."""
        replies: dict[int, SampledTurn | str] = {}
        requests = {}
        generations = []
        for request_id, body in bodies.items():
            request = self._read_request(body)
            try:
                prompt = self.policy.chat.prompt(body["messages"], request.tools, request.settings)
                generations.append(self._generation(request_id, prompt, request, version))
            except UserError as error:
                replies[request_id] = str(error)
            else:
                requests[request_id] = request

        if generations:
            for request_id, generation in zip(requests, sample(generations), strict=True):
                replies[request_id] = self._sampled_turn(requests[request_id], generation)
        return replies

    def _read_request(self, body: dict[str, Any]) -> ChatRequest:
        """Parse a request, with the run's setting for thinking unless it has its own."""
        settings = RequestSettings.of(body).with_thinking(self.config.thinking)
        if settings.chat_template_kwargs:
            body = body | {"chat_template_kwargs": settings.chat_template_kwargs}
        return ChatRequest.model_validate(body)

    def _generation(
        self, request_id: int, prompt: tuple[int, ...], request: ChatRequest, version: int
    ) -> Generation:
        tokens_left = self.context_length - len(prompt)
        if tokens_left < 1:
            raise UserError(f"The prompt's {len(prompt)} tokens fill the model's context.")

        requested_limit = request.max_completion_tokens or request.max_tokens
        limit = requested_limit or self.config.max_new_tokens or 1
        rng = np.random.default_rng([self.config.seed, request_id])
        return Generation(prompt, min(limit, tokens_left), rng=rng, policy_version=version)

    def _sampled_turn(self, request: ChatRequest, generation: Generation) -> SampledTurn:
        [rollout] = generation.rollouts
        chat = self.policy.chat
        reply = chat.parse(generation.prompt, rollout.tokens, request.tools, request.settings)
        return SampledTurn(
            turn=Turn(generation.prompt, rollout),
            choice=build_choice(0, reply, rollout, request),
            malformed=reply.malformed,
        )

    def _score(self, returned_groups: Sequence[ReturnedGroup]) -> list[Group]:
        """Grade each group by the loop's own rewards, or by the rubric if it sent none."""
        groups: dict[int, Group] = {}
        for_rubric: dict[int, UnscoredGroup] = {}
        for position, returned in enumerate(returned_groups):
            # Each turn carries its own prompt's tokens, so the task needs none.
            tokenised_task = TokenisedTask(returned.task, tokens=())
            prompt = returned.task.prompt
            rollouts = [_parse_episode(prompt, episode) for episode in returned.episodes]
            unscored = UnscoredGroup(tokenised_task, rollouts)

            rewards = [episode.reward for episode in returned.episodes]
            if None in rewards:
                for_rubric[position] = unscored
                continue
            grades = self._grades_with_audits(unscored, rewards)
            scored = list(map(ParsedRollout.with_grade, rollouts, grades))
            groups[position] = Group(tokenised_task, scored)

        # Scored together, their calls to a judge run side by side, and only a sample is audited.
        if for_rubric:
            scored_groups = score_groups(self.grader, list(for_rubric.values()))
            groups.update(zip(for_rubric, scored_groups, strict=True))
        return [groups[position] for position in sorted(groups)]

    def _grades_with_audits(
        self, unscored: UnscoredGroup, rewards: Sequence[float | None]
    ) -> list[Grade]:
        """Make grades of the loop's rewards, with the audit scores that the hack watch reads."""
        scores_by_term = {}
        for term in self.grader.rubric.terms:
            if term.role == "audit":
                scores_by_term[term.name] = self.grader.score(term, unscored.answers)
            else:
                scores_by_term[term.name] = [Score()] * len(rewards)

        grades = []
        for position, reward in enumerate(rewards):
            scores = {name: column[position] for name, column in scores_by_term.items()}
            grades.append(Grade(scores, reward, vetoed=False))
        return grades


def _parse_episode(prompt: Prompt, episode: ReturnedEpisode) -> ParsedRollout:
    turns = [sampled.turn for sampled in episode.turns]
    after_prompt = episode.last_request[len(prompt.messages) :]
    last_reply: Message = episode.turns[-1].choice["message"]
    all_finished = all(turn.rollout.finished for turn in turns)

    trajectory = Trajectory(
        messages=(*after_prompt, last_reply),
        ending="finished" if all_finished else "limit",
        malformed=sum(sampled.malformed for sampled in episode.turns),
    )
    return ParsedRollout.of_episode(trajectory, turns)
