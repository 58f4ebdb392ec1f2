"""An own loop, as the trainer sees it."""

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
from learning.types import Message, Prompt, Reference, Task, spoken
from learning.types.json_values import storable, storable_text
from webapp.deployments.serving import ServedCandidate
from webapp.traces.models import Split
from webapp.training.models import Run

IDLE_SECONDS = 1800
_AT_ONCE = 256
_SAMPLED = TypeAdapter(SampledTurn)


def _spoken_id(messages: list[Message]) -> str:
    return prompt_id(spoken(messages))


class DatabaseChannel:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._heard_at = time.monotonic()
        self._step = 0
        self._served = ServedCandidate.of(run.parent)
        self.left_out = 0

    @cached_property
    def _reserved(self) -> set[str]:
        """With no system messages, which the caller may word in its own way."""
        traces = self._run.project.traces.exclude(split=Split.TRAIN)
        every = traces.values_list("messages", flat=True).iterator(200)
        return {name for messages in every for name in prompt_ids(spoken(messages)).values()}

    def waiting_requests(self) -> dict[int, dict[str, Any]]:
        rows = self._run.completions.filter(waiting=True).order_by("pk")[:_AT_ONCE]
        asked = {pk: json.loads(text) for pk, text in rows.values_list("pk", "request")}
        return {
            pk: it | {"messages": self._served.request(it)["messages"]} for pk, it in asked.items()
        }

    @transaction.atomic
    def answer(self, replies: Mapping[int, SampledTurn | str]) -> None:
        self._heard_at = time.monotonic()
        if not self._run.update_if_held():
            raise UserError("The run has ended, or another trainer has it.")
        for pk, reply in replies.items():
            row = self._run.completions.filter(pk=pk)
            if isinstance(reply, str):
                row.update(waiting=False, refusal=storable_text(reply), request="")
            else:
                sampled = storable(_SAMPLED.dump_python(reply, mode="json"), set())
                row.update(
                    waiting=False, sampled=sampled, version=reply.turn.rollout.policy_version
                )

    def has_left(self) -> bool:
        closed = Run.objects.filter(pk=self._run.pk, closed=True).exists()
        return closed or time.monotonic() - self._heard_at > IDLE_SECONDS

    def groups_for(self, step: int) -> list[ReturnedGroup] | None:
        run = self._run
        if step != self._step:
            self._step = step
            self._heard_at = time.monotonic()
            # Their versions stay, so that a late sender is told that they are stale.
            run.completions.filter(version__lt=step - 2).update(request="", sampled=None)
        if (sent := run.submissions.filter(step=step).first()) is None:
            return None
        rows = {row.name: row for row in run.completions.filter(step=step)}
        groups = []
        for position, (name, group) in enumerate(zip(sent.task_ids, sent.groups, strict=True)):
            firsts = [
                json.loads(rows[episode["completions"][0]].request) for episode in group["episodes"]
            ]
            if any(_spoken_id(first["messages"]) in self._reserved for first in firsts):
                continue
            prompt = Prompt.of(firsts[0]["messages"], firsts[0].get("tools", []))
            episodes = [
                ReturnedEpisode(
                    json.loads(rows[episode["completions"][-1]].request)["messages"],
                    [
                        _SAMPLED.validate_python(rows[turn].sampled)
                        for turn in episode["completions"]
                    ],
                    episode["reward"],
                )
                for episode in group["episodes"]
            ]
            task = Task(f"{name}-{position}", prompt, Reference.of(group["reference"]))
            groups.append(ReturnedGroup(task, episodes))
        self.left_out = len(sent.groups) - len(groups)
        return groups
