"""Has a candidate attempt tasks, as it is served. The gate and every comparison use this."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from learning.clients.inference import InferenceError
from learning.environments.environment import Environment
from learning.environments.episode import Episode
from learning.environments.served_agent import Settings, chat_request, served_agent, served_reply
from learning.errors import UserError
from learning.sampling.best_of_n import with_one_choice
from learning.types import Answer, Prompt, Reply, Task
from learning.types.request import UNFILTERED_SAMPLING
from webapp.deployments.models import Candidate
from webapp.deployments.serving import ServedCandidate
from webapp.environments.building import environment_for
from webapp.evals.best_of_n import best_replies
from webapp.projects.models import Project
from webapp.rubrics.judges import judge_for

MOST_FAILURES = 0.1
_CALL_TOKENS = 256
_OUR_LIMIT = "default_max_tokens"
"""Stands in a request until it is sent, for the limit that applies if production set none."""
_CALL_MARKUP = 16
_MOST_TOKENS = 4096
_DIGIT_OR_SIGN = re.compile(r"[\d_]|[^\w\s]")
_SAMPLING = ("temperature", *UNFILTERED_SAMPLING)
_ONLY_IN_VLLM = ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs")


@dataclass(frozen=True)
class Attempt:
    answer: Answer | None = None
    error: str = ""
    """The candidate's own failure."""
    dropped: str = ""
    """Why the environment could not finish the episode."""


@dataclass
class Evaluator:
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
        """Decode as each request did, or at temperature 1 if `sampled`. Fail where many fail."""
        texts = {n: task for n, task in enumerate(tasks) if not task.episode}
        found = self._replies(candidate, texts, sampled) if texts else {}
        if plays := {n: task for n, task in enumerate(tasks) if n not in texts}:
            episodes, errors = self.play(candidate, [*plays.values()], sampled)
            found |= {n: _ended(it, errors) for n, it in zip(plays, episodes, strict=True)}
            failures = (
                episode.failure for episode in episodes if episode.failure and episode not in errors
            )
            broken = [failure.reason for failure in failures if not failure.unrecorded]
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
        episodes = [Episode(_as_served(task, candidate)) for task in tasks]
        errors: dict[Episode, str] = {}
        chat = partial(self._chat, candidate)
        settings = _settings(candidate, tasks, sampled)
        self.environment.play(served_agent(chat, settings, errors), episodes)
        return episodes, errors

    def _replies(
        self, candidate: Candidate, tasks: dict[int, Task], sampled: bool
    ) -> dict[int, Attempt]:
        tasks = _by_conversation(tasks)
        settings = _settings(candidate, [*tasks.values()], sampled)
        prompts = [_as_served(task, candidate).prompt for task in tasks.values()]
        asked = [chat_request(prompt, prompt.messages, settings) for prompt in prompts]
        return {
            n: Attempt(Answer(tasks[n], served_reply(it)))
            if isinstance(it, dict)
            else Attempt(error=str(it))
            for n, it in zip(tasks, self._chat(candidate, asked), strict=True)
        }

    def _chat(
        self, candidate: Candidate, asked: list[dict[str, Any]]
    ) -> list[dict[str, Any] | InferenceError]:
        replies = _ask(ServedCandidate.of(candidate), asked)
        answered = {n: reply for n, reply in enumerate(replies) if isinstance(reply, dict)}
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
        return [chosen.get(n, reply) for n, reply in enumerate(replies)]


def _by_conversation(tasks: dict[int, Task]) -> dict[int, Task]:
    """Put each conversation's turns together, so that a server's prefix cache serves them."""
    conversations = defaultdict[str, list[int]](list)
    for position, task in tasks.items():
        conversations[task.trace_id or task.id].append(position)
    return {position: tasks[position] for own in conversations.values() for position in own}


def _ended(episode: Episode, errors: dict[Episode, str]) -> Attempt:
    if episode in errors:
        return Attempt(error=errors[episode])
    if episode.failure:
        return Attempt(dropped=episode.failure.reason)
    # All share one clock, so it says more about the servers than about the candidate.
    if episode.out_of_time:
        return Attempt(dropped="Time ran out: raise the environment's most seconds.")
    return Attempt(episode.answer)


def _as_served(task: Task, candidate: Candidate) -> Task:
    return replace(task, prompt=task.prompt.with_thinking(candidate.thinking))


def _ask(
    served: ServedCandidate, asked: list[dict[str, Any]]
) -> list[dict[str, Any] | InferenceError]:
    requests = [_with_limit(request, "max_tokens") for request in asked]
    replies = served.chat_all(requests)
    again = {
        position: second
        for position, reply in enumerate(replies)
        if (second := _second_try(asked[position], reply))
    }
    retried = dict(zip(again, served.chat_all([*again.values()]), strict=True)) if again else {}
    return [retried.get(position, reply) for position, reply in enumerate(replies)]


def _with_limit(request: dict[str, Any], name: str | None) -> dict[str, Any]:
    """Send the request's own limit, or else ours, under this name. With None, send no limit."""
    rest = {key: value for key, value in request.items() if key not in ("max_tokens", _OUR_LIMIT)}
    limit = request.get("max_tokens") or request.get(_OUR_LIMIT)
    return rest | ({name: limit} if name and limit else {})


def _second_try(request: dict[str, Any], reply: dict[str, Any] | InferenceError) -> dict[str, Any]:
    """Return the request to send again, or an empty one where this reply stands."""
    if isinstance(reply, InferenceError):
        # Some providers take the limit only under its newer name, and refuse vLLM's own fields.
        renamed = "max_completion_tokens" in str(reply)
        plain = {name: value for name, value in request.items() if name not in _ONLY_IN_VLLM}
        ours = _OUR_LIMIT in request
        if ours or not reply.blames_the_request or not (renamed or plain != request):
            return {}
        return _with_limit(plain, "max_completion_tokens" if renamed else "max_tokens")
    # Production set no limit, so ours must not cut a model off for thinking first.
    cut_off = reply["choices"][0].get("finish_reason") == "length" and "max_tokens" not in request
    thought = cut_off and _OUR_LIMIT in request and served_reply(reply).reasoning
    return _with_limit(request, None) if thought else {}


def _settings(candidate: Candidate, tasks: Sequence[Task], sampled: bool) -> Settings:
    """Our own servers get every sampling setting, so that no generation_config fills one in."""
    limit = _reply_limit(tasks)

    def fields(prompt: Prompt) -> dict[str, Any]:
        # Providers differ in what they refuse, so they get only what production sent.
        if candidate.endpoint.external:
            sent = prompt.settings.as_request()
            return {name: sent[name] for name in sent if not (sampled and name in _SAMPLING)}
        settings = prompt.settings.for_rollouts() if sampled else prompt.settings.for_evaluation()
        return {_OUR_LIMIT: limit} | settings.as_request()

    return fields


def _estimated_tokens(reply: Reply) -> int:
    """A token is about four bytes of a word, but a digit or a sign can be a token by itself."""
    signs = len(_DIGIT_OR_SIGN.findall(reply.text))
    return (len(reply.text.encode()) - signs) // 4 + signs + _CALL_MARKUP * len(reply.calls)


def _reply_limit(tasks: Sequence[Task]) -> int:
    """Return the limit for requests that set none: room for twice the longest reply seen."""
    replies = [task.reference.reply or Reply() for task in tasks]
    for task in tasks:
        turns = task.prompt.continuation if task.episode else task.prompt.continuation[:1]
        replies += [Reply.of(message) for message in turns if message["role"] == "assistant"]
    sizes = (2 * _estimated_tokens(reply) for reply in replies)
    unrecorded = any(task.episode and not task.prompt.continuation for task in tasks)
    return max(min(8 + max(sizes), _MOST_TOKENS), _CALL_TOKENS * unrecorded)
