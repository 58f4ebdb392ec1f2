"""Has a candidate attempt tasks, as it is served. The gate and every comparison use this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from learning.environment.episode import Episode
from learning.environment.served_agent import served_agent
from learning.environment.world import Environment
from learning.errors import UserError
from learning.rewards.score import Answer
from learning.rewards.shortening import as_shown
from learning.serving.client import InferenceError, reply_text
from learning.serving.selection import with_one_choice
from learning.types import Task
from webapp.challengers.choosing import best_replies
from webapp.deployments.models import Candidate
from webapp.deployments.serving import Served
from webapp.environments.building import environment_for
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_for

MOST_FAILURES, _CALL_TOKENS = 0.1, 256


@dataclass(frozen=True)
class Attempt:
    answer: Answer | None = None
    error: str = ""
    """The candidate's own failure."""
    dropped: str = ""
    """Why the environment could not finish the episode."""


@dataclass
class Examiner:
    project: Project
    usages: list[dict[str, Any]] = field(default_factory=list)
    """Of every request that it has made."""

    @cached_property
    def environment(self) -> Environment:
        return environment_for(self.project, judge_for)

    def attempts(
        self,
        candidate: Candidate,
        tasks: Sequence[Task],
        *,
        sampled: bool = False,
        most_failures: float = MOST_FAILURES,
    ) -> list[Attempt]:
        """Greedy, unless `sampled`. It fails where many do."""
        texts = {n: it for n, it in enumerate(tasks) if it.recorded is None}
        found = self._replies(candidate, texts, sampled) if texts else {}
        if plays := {n: it for n, it in enumerate(tasks) if n not in texts}:
            episodes, errors = self.play(candidate, [*plays.values()], sampled)
            found |= {n: _ended(it, errors) for n, it in zip(plays, episodes, strict=True)}
            failures = (it.failure for it in episodes if it.failure and it not in errors)
            broken = [it.reason for it in failures if not it.unrecorded]
            if len(broken) > most_failures * len(plays):
                raise UserError(f"The environment failed {len(broken)} episodes. {broken[0]}")
        failed = [it.error for it in found.values() if it.error]
        if len(failed) > most_failures * len(tasks):
            raise UserError(f"{candidate} failed {len(failed)} of {len(tasks)} tasks. {failed[0]}")
        return [found[n] for n in range(len(tasks))]

    def play(
        self, candidate: Candidate, tasks: Sequence[Task], sampled: bool = False
    ) -> tuple[list[Episode], dict[Episode, str]]:
        """With the errors of those in which the candidate failed."""
        episodes, errors = [Episode(task) for task in tasks], dict[Episode, str]()
        chat, settings = partial(self._chat, candidate), _settings(candidate, tasks, sampled)
        self.environment.play(served_agent(chat, settings, errors), episodes)
        return episodes, errors

    def _replies(
        self, candidate: Candidate, tasks: dict[int, Task], sampled: bool
    ) -> dict[int, Attempt]:
        settings = _settings(candidate, [*tasks.values()], sampled)
        asked = [
            {"messages": it.prompt.messages, **settings}
            | ({"tools": it.prompt.tools} if it.prompt.tools else {})
            for it in tasks.values()
        ]
        return {
            n: Attempt((tasks[n], reply_text(it)))
            if isinstance(it, dict)
            else Attempt(error=str(it))
            for n, it in zip(tasks, self._chat(candidate, asked), strict=True)
        }

    def _chat(
        self, candidate: Candidate, asked: list[dict[str, Any]]
    ) -> list[dict[str, Any] | InferenceError]:
        replies = Served.of(candidate).chat_all(asked)
        answered = {n: it for n, it in enumerate(replies) if isinstance(it, dict)}
        self.usages += [
            it["usage"] for it in answered.values() if isinstance(it.get("usage"), dict)
        ]
        if (selection := candidate.method) is None:
            return replies
        if selection.method == "best":
            picked = best_replies(candidate.pk, [(asked[n], it) for n, it in answered.items()])
        else:
            picked = [*map(with_one_choice, answered.values())]
        chosen = dict(zip(answered, picked, strict=True))
        return [chosen.get(n, it) for n, it in enumerate(replies)]


def _ended(episode: Episode, errors: dict[Episode, str]) -> Attempt:
    if episode in errors:
        return Attempt(error=errors[episode])
    if episode.failure:
        return Attempt(dropped=episode.failure.reason)
    # All share one clock, so it says more about the servers than about the candidate.
    if episode.out_of_time:
        return Attempt(dropped="Time ran out: raise the environment's most seconds.")
    return Attempt((replace(episode.task, played=episode.played), episode.played.reply))


def _settings(candidate: Candidate, tasks: Sequence[Task], sampled: bool) -> dict[str, Any]:
    # Providers differ in which of these they refuse, and a candidate's decoding can set them.
    if candidate.endpoint.external:
        return {}
    seen = [text for task in tasks for text in (task.output, task.reference or "")]
    turns = (it for task in tasks for it in task.recorded or () if it["role"] == "assistant")
    seen += [str(as_shown(it)) for it in turns]
    # A token is about four bytes, so this leaves room for twice the longest reply seen.
    limit = 8 + max(len(it.encode()) for it in seen) // 2
    unrecorded = _CALL_TOKENS * any(task.recorded == () for task in tasks)
    return {"temperature": int(sampled), "max_tokens": min(max(limit, unrecorded), 2048)}
