"""A run whose episodes the caller plays. The caller and the trainer meet in the database."""

import json
import time
import uuid
from typing import Any, Self, cast

from django.db import connection, transaction
from pydantic import Field, model_validator

from learning.datasets.task_ids import prompt_id
from learning.errors import UserError
from learning.formats.native import Name
from learning.server.schemas import ChatRequest
from learning.types import digest
from learning.types.json_values import storable
from webapp.core.errors import Conflict, Unavailable
from webapp.core.requests import StrictRequest
from webapp.projects.actions import audit
from webapp.training.models import Completion, Run, Stage

_PATIENCE_SECONDS = 600
_OFF_POLICY = ("frequency_penalty", "presence_penalty", "logit_bias", "min_p")


class SentEpisode(StrictRequest):
    completions: list[Name] = Field(min_length=1, max_length=200, description="Ids, in order.")
    reward: float | None = Field(None, ge=-1e6, le=1e6, description="Unset: the rubric scores it.")


class SentGroup(StrictRequest):
    """Several tries at one task."""

    episodes: list[SentEpisode] = Field(min_length=2, max_length=1024)
    reference: str | None = Field(None, description="A right last reply, for the rubric.")

    @model_validator(mode="after")
    def _is_scored_one_way(self) -> Self:
        if len({episode.reward is None for episode in self.episodes}) > 1:
            raise ValueError("give a reward for every episode of a group, or for none")
        return self


class Groups(StrictRequest):
    groups: list[SentGroup] = Field(min_length=1, max_length=1024)


def _check_open(run: Run) -> None:
    if not run.own_loop:
        raise Conflict(f"Run {run.number} was not opened with own_loop.")
    if run.closed or not run.active:
        raise Conflict(f"Run {run.number} has ended. {run.error}".strip())
    if run.status == "paused":
        raise Unavailable(f"Run {run.number} is paused. {run.error}")
    if run.stage != Stage.GRPO:
        raise Unavailable(f"Run {run.number} is not ready: wait until its stage is grpo.")


def _check_on_policy(asked: ChatRequest, body: dict[str, Any]) -> None:
    if asked.stream or asked.n > 1:
        raise UserError("This route gives one whole reply a request: leave out stream and n.")
    changed = asked.temperature != 1 or asked.top_p < 1 or asked.top_k > 0
    forced = asked.settings.json_schema is not None or asked.settings.forces_a_call
    if changed or forced or asked.stops or any(map(body.get, _OFF_POLICY)):
        raise UserError(
            "Training needs the policy's own samples: leave out temperature, top_p, top_k, stop, "
            "penalties, response_format and a forced tool_choice."
        )


def complete(*, run: Run, asked: ChatRequest, body: dict[str, Any]) -> Completion:
    """Waits until the trainer has sampled it."""
    _check_open(run)
    _check_on_policy(asked, body)
    request = asked.model_dump(exclude_defaults=True)
    row = run.completions.create(
        name=f"chatcmpl-{uuid.uuid4().hex}", request=json.dumps(storable(request, set()))
    )
    waited = 0.0
    try:
        while run.completions.filter(pk=row.pk, waiting=True).exists():
            run.refresh_from_db(fields=["state", "paused", "closed", "error"])
            _check_open(run)
            if waited > _PATIENCE_SECONDS:
                raise Unavailable("The trainer has not answered: see the run's page.")
            # Or a few dozen waiting requests would hold every connection.
            connection.close()
            time.sleep(pause := min(0.05 + waited / 5, 1))
            waited += pause
    except UserError:
        row.delete()
        raise
    if (found := run.completions.filter(pk=row.pk).first()) is None:
        raise Conflict(f"Run {run.number} has ended.")
    if found.refusal:
        raise UserError(found.refusal)
    return found


@transaction.atomic
def submit(*, run: Run, sent: Groups) -> int:
    """The step that will train on these groups. A repeat changes nothing."""
    run.project.lock()
    run.refresh_from_db()
    groups = storable(sent.model_dump()["groups"], set())
    if known := run.submissions.filter(digest=digest(groups)).first():
        return known.step
    _check_open(run)
    if (step := run.submissions.count() + 1) > run.steps:
        raise Conflict(f"Run {run.number} has all its {run.steps} steps: open another.")
    names = [
        name for group in groups for episode in group["episodes"] for name in episode["completions"]
    ]
    rows = run.completions.filter(version__isnull=False).only("name", "version", "step")
    found = {
        row.name: row
        for start in range(0, len(names), 500)
        for row in rows.filter(name__in=names[start : start + 500])
    }
    for name in names:
        _check_fresh(found.get(name), name, step)
    for row in found.values():
        row.step = step
    Completion.objects.bulk_update(found.values(), ["step"], batch_size=500)
    firsts = (found[group["episodes"][0]["completions"][0]] for group in groups)
    task_ids = [prompt_id(json.loads(first.request)["messages"]) for first in firsts]
    run.submissions.create(step=step, digest=digest(groups), groups=groups, task_ids=task_ids)
    return step


def _check_fresh(row: Completion | None, name: str, step: int) -> None:
    if row is None:
        raise UserError(f"This run has sampled no completion {name}.")
    if row.step:
        raise Conflict(f"{name} was already sent for step {row.step}.")
    if cast(int, row.version) < step - 2:
        raise Conflict(
            f"{name} is stale: policy {row.version} sampled it, and step {step} takes only "
            f"{step - 2} and {step - 1}. Play these episodes again."
        )


@transaction.atomic
def finish(*, run: Run, actor: str) -> None:
    """The trainer learns from what it has been sent, and then publishes the adapter."""
    if not run.own_loop:
        raise Conflict(f"Run {run.number} was not opened with own_loop.")
    if Run.objects.filter(pk=run.pk, closed=False).update(closed=True):
        audit(run.project, actor, "run.finish", run=run.number)
