"""Has a candidate attempt tasks, as it is served. The gate and every comparison use this."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from learning.environments.environment import Environment
from learning.environments.episode import Episode
from learning.environments.served_agent import chat_request, served_agent, served_reply
from learning.errors import UserError
from learning.sampling.best_of_n import with_one_choice
from learning.types import Answer, Task
from webapp.deployments.models import Candidate
from webapp.deployments.serving import ServedCandidate
from webapp.environments.building import environment_for
from webapp.evals.chat_requests import ChatRequest, ChatResult, request_settings, send_requests
from webapp.evals.sample_scoring import best_replies
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_for

MAX_FAILURE_SHARE = 0.1
"""If a larger share of the calls or scores fails, the rest is taken to be no fair sample."""


@dataclass(frozen=True)
class Attempt:
    """What came of one task: an answer, the candidate's error, or a dropped episode."""

    answer: Answer | None = None
    error: str = ""
    """The candidate's own failure."""
    dropped: str = ""
    """Why the environment could not finish the episode."""


@dataclass
class Evaluator:
    """Sends tasks to a project's candidates, as single requests or as whole episodes."""

    project: Project
    usages: list[dict[str, Any]] = field(default_factory=list)
    """The token usage that the server reported for each request so far."""

    @cached_property
    def environment(self) -> Environment:
        return environment_for(self.project, judge_for)

    def attempts(
        self,
        candidate: Candidate,
        tasks: Sequence[Task],
        *,
        sampled: bool = False,
        max_failure_share: float = MAX_FAILURE_SHARE,
    ) -> list[Attempt]:
        """Return an attempt at each task, and raise `UserError` if too large a share fails.

        Replies are decoded as each recorded request asked, or at temperature 1 if `sampled`.
        """
        single_turns = {}
        episodes = {}
        for position, task in enumerate(tasks):
            if task.episode:
                episodes[position] = task
            else:
                single_turns[position] = task

        attempts: dict[int, Attempt] = {}
        if single_turns:
            attempts |= self._attempt_single_turns(candidate, single_turns, sampled)
        if episodes:
            attempts |= self._attempt_episodes(candidate, episodes, sampled, max_failure_share)

        errors = [attempt.error for attempt in attempts.values() if attempt.error]
        if len(errors) > max_failure_share * len(tasks):
            raise UserError(f"{candidate} failed {len(errors)} of {len(tasks)} tasks. {errors[0]}")
        return [attempts[position] for position in range(len(tasks))]

    def run_episodes(
        self,
        candidate: Candidate,
        tasks: Sequence[Task],
        sampled: bool = False,
    ) -> tuple[list[Episode], dict[Episode, str]]:
        """Run an episode of each task, and return them with the candidate's errors by episode."""
        episodes = [Episode(_as_served(task, candidate)) for task in tasks]
        errors: dict[Episode, str] = {}
        chat = partial(self._chat, candidate)
        settings = request_settings(candidate, tasks, sampled)
        self.environment.run_episodes(served_agent(chat, settings, errors), episodes)
        return episodes, errors

    def _attempt_single_turns(
        self,
        candidate: Candidate,
        tasks: dict[int, Task],
        sampled: bool,
    ) -> dict[int, Attempt]:
        tasks = _grouped_by_conversation(tasks)
        settings = request_settings(candidate, list(tasks.values()), sampled)
        prompts = [_as_served(task, candidate).prompt for task in tasks.values()]
        requests = [chat_request(prompt, prompt.messages, settings) for prompt in prompts]

        attempts = {}
        for position, result in zip(tasks, self._chat(candidate, requests), strict=True):
            if isinstance(result, dict):
                attempts[position] = Attempt(Answer(tasks[position], served_reply(result)))
            else:
                attempts[position] = Attempt(error=str(result))
        return attempts

    def _attempt_episodes(
        self,
        candidate: Candidate,
        tasks: dict[int, Task],
        sampled: bool,
        max_failure_share: float,
    ) -> dict[int, Attempt]:
        episodes, errors = self.run_episodes(candidate, list(tasks.values()), sampled)

        # A call that no recording answers drops its episode, but is no fault of the environment.
        environment_faults = [
            episode.failure.reason
            for episode in episodes
            if episode.failure and not episode.failure.unrecorded and episode not in errors
        ]
        if len(environment_faults) > max_failure_share * len(tasks):
            raise UserError(
                f"The environment failed {len(environment_faults)} episodes. "
                f"{environment_faults[0]}",
            )
        return {
            position: _attempt_of(episode, errors)
            for position, episode in zip(tasks, episodes, strict=True)
        }

    def _chat(self, candidate: Candidate, requests: list[ChatRequest]) -> list[ChatResult]:
        """Send the requests. A candidate that samples several replies keeps one of each."""
        results = send_requests(ServedCandidate.of(candidate), requests)
        responses = {
            position: result for position, result in enumerate(results) if isinstance(result, dict)
        }
        for response in responses.values():
            if isinstance(response.get("usage"), dict):
                self.usages.append(response["usage"])

        selection = candidate.method
        if selection is None:
            return results
        if selection.method == "best":
            samplings = [(requests[position], responses[position]) for position in responses]
            chosen = best_replies(candidate.pk, samplings)
        else:
            chosen = [with_one_choice(response) for response in responses.values()]
        for position, response in zip(responses, chosen, strict=True):
            results[position] = response
        return results


def _grouped_by_conversation(tasks: dict[int, Task]) -> dict[int, Task]:
    """Put each conversation's turns together, so that a server's prefix cache serves them."""
    conversations = defaultdict[str, dict[int, Task]](dict)
    for position, task in tasks.items():
        conversations[task.trace_id or task.id][position] = task

    grouped = {}
    for turns in conversations.values():
        grouped.update(turns)
    return grouped


def _attempt_of(episode: Episode, errors: dict[Episode, str]) -> Attempt:
    """Say how an episode ended. Only an error is held against the candidate."""
    if episode in errors:
        return Attempt(error=errors[episode])
    if episode.failure:
        return Attempt(dropped=episode.failure.reason)
    # All episodes share one clock, so it says more about the servers than about the candidate.
    if episode.out_of_time:
        return Attempt(dropped="Time ran out: raise the environment's most seconds.")
    return Attempt(episode.answer)


def _as_served(task: Task, candidate: Candidate) -> Task:
    return replace(task, prompt=task.prompt.with_thinking(candidate.thinking))
