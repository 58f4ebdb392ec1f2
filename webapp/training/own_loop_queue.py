"""The trainer's side of an own loop. It reads and answers the rows that `own_loop.py` writes."""

import json
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from django.db import transaction
from pydantic import TypeAdapter

from learning.datasets.task_ids import prompt_id, prompt_ids
from learning.errors import UserError
from learning.training.own_loop import ReturnedEpisode, ReturnedGroup, SampledTurn
from learning.types import Prompt, Reference, Task, without_system_messages
from learning.types.json_values import storable, storable_text
from webapp.deployments.serving import ServedCandidate
from webapp.traces.models import Split
from webapp.training.models import Completion, Run
from webapp.training.own_loop import oldest_usable_version
from webapp.training.requests import SentEpisode

IDLE_SECONDS = 1800
"""A loop that has been silent for so long counts as having left."""
_SAMPLED_AT_ONCE = 256
_TRACES_READ_AT_ONCE = 200
_SAMPLED_TURN_JSON = TypeAdapter(SampledTurn)


class DatabaseChannel:
    """The `OwnLoopChannel` that goes through a run's completions and submissions."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._last_heard_at = time.monotonic()
        self._step = 0
        self._parent = ServedCandidate.of(run.parent)
        self.reserved_groups = 0
        """The latest step's groups whose prompt is in validation or held-out data."""

    def waiting_requests(self) -> dict[int, dict[str, Any]]:
        waiting = self._run.completions.filter(waiting=True).order_by("pk")
        bodies = {}
        for pk, text in waiting.values_list("pk", "request")[:_SAMPLED_AT_ONCE]:
            body = json.loads(text)
            # The messages get the candidate's own system prompt, as they would in the gateway.
            served_messages = self._parent.request(body)["messages"]
            bodies[pk] = body | {"messages": served_messages}
        return bodies

    @transaction.atomic
    def answer(self, replies: Mapping[int, SampledTurn | str]) -> None:
        self._last_heard_at = time.monotonic()
        if not self._run.update_if_held():
            raise UserError("The run has ended, or another trainer has it.")

        for pk, reply in replies.items():
            completion = self._run.completions.filter(pk=pk)
            if isinstance(reply, str):
                completion.update(waiting=False, refusal=storable_text(reply), request="")
            else:
                sampled = _SAMPLED_TURN_JSON.dump_python(reply, mode="json")
                completion.update(
                    waiting=False,
                    sampled=storable(sampled, set()),
                    version=reply.turn.rollout.policy_version,
                )

    def has_left(self) -> bool:
        is_closed = Run.objects.filter(pk=self._run.pk, closed=True).exists()
        silent_seconds = time.monotonic() - self._last_heard_at
        return is_closed or silent_seconds > IDLE_SECONDS

    def groups_for(self, step: int) -> list[ReturnedGroup] | None:
        if step != self._step:
            self._begin_step(step)
        submission = self._run.submissions.filter(step=step).first()
        if submission is None:
            return None

        completions = {row.name: row for row in self._run.completions.filter(step=step)}
        sent_groups = submission.parsed_groups
        groups = []
        for position, group in enumerate(sent_groups):
            first_requests = [
                json.loads(completions[episode.completions[0]].request)
                for episode in group.episodes
            ]
            if any(self._is_reserved(request) for request in first_requests):
                continue

            opening = first_requests[0]
            prompt = Prompt.of(opening["messages"], opening.get("tools", []))
            task_id = f"{submission.task_ids[position]}-{position}"
            task = Task(task_id, prompt, Reference.of(group.reference))
            episodes = [_returned_episode(episode, completions) for episode in group.episodes]
            groups.append(ReturnedGroup(task, episodes))

        self.reserved_groups = len(sent_groups) - len(groups)
        return groups

    def _begin_step(self, step: int) -> None:
        """Restart the idle clock, and drop the tokens of completions that have become stale."""
        self._step = step
        self._last_heard_at = time.monotonic()
        # Their versions stay, so that a late sender is told that they are stale.
        stale = self._run.completions.filter(version__lt=oldest_usable_version(step))
        stale.update(request="", sampled=None)

    def _is_reserved(self, request: dict[str, Any]) -> bool:
        """Say whether validation or held-out data has the request's prompt."""
        messages = without_system_messages(request["messages"])
        return prompt_id(messages) in self._reserved_prompt_ids

    @cached_property
    def _reserved_prompt_ids(self) -> set[str]:
        """Return the ids of the prompts in validation and held-out data.

        They leave out system messages, which the user's loop may word in its own way.
        """
        traces = self._run.project.traces.exclude(split=Split.TRAIN)
        ids: set[str] = set()
        for messages in traces.values_list("messages", flat=True).iterator(_TRACES_READ_AT_ONCE):
            ids.update(prompt_ids(without_system_messages(messages)).values())
        return ids


def _returned_episode(
    episode: SentEpisode, completions: Mapping[str, Completion]
) -> ReturnedEpisode:
    rows = [completions[name] for name in episode.completions]
    last_request = json.loads(rows[-1].request)
    return ReturnedEpisode(
        last_request=last_request["messages"],
        turns=[_SAMPLED_TURN_JSON.validate_python(row.sampled) for row in rows],
        reward=episode.reward,
    )
