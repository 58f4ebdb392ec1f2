"""The web process's side of a run whose episodes the user's own code plays.

The user's requests and the trainer meet in the database: this module writes rows and waits, and
`own_loop_queue.py` reads and answers them in the trainer's process.
"""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

from django.db import connection, transaction

from learning.datasets.task_ids import prompt_id
from learning.errors import UserError
from learning.server.schemas import ChatRequest
from learning.types import digest
from learning.types.json_values import storable
from webapp.core.errors import Conflict, Unavailable
from webapp.projects.actions import audit
from webapp.training.models import Completion, Run, Stage
from webapp.training.requests import Groups, SentGroup

_PATIENCE_SECONDS = 600
_SHORTEST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1
_ROWS_IN_A_QUERY = 500
_OFF_POLICY_FIELDS = ("frequency_penalty", "presence_penalty", "logit_bias", "min_p")


def sample_completion(*, run: Run, chat_request: ChatRequest, body: dict[str, Any]) -> Completion:
    """Ask the trainer for one turn, and wait until it has been sampled.

    `body` is the request as it was sent, with the fields that `ChatRequest` does not read.
    """
    _check_open(run)
    _check_on_policy(chat_request, body)

    request = storable(chat_request.model_dump(exclude_defaults=True), set())
    name = f"chatcmpl-{uuid.uuid4().hex}"
    waiting = run.completions.create(name=name, request=json.dumps(request))
    try:
        _wait_for_trainer(run, waiting)
    except UserError:
        waiting.delete()
        raise

    answered = run.completions.filter(pk=waiting.pk).first()
    if answered is None:
        raise Conflict(f"Run {run.number} has ended.")
    if answered.refusal:
        raise UserError(answered.refusal)
    return answered


def _wait_for_trainer(run: Run, completion: Completion) -> None:
    """Poll the row, ever more slowly, until the trainer has answered or cannot answer."""
    waited = 0.0
    while run.completions.filter(pk=completion.pk, waiting=True).exists():
        run.refresh_from_db(fields=["state", "paused", "closed", "error"])
        _check_open(run)
        if waited > _PATIENCE_SECONDS:
            raise Unavailable("The trainer has not answered: see the run's page.")

        # Otherwise a few dozen waiting requests would hold every connection.
        connection.close()
        delay = min(_SHORTEST_POLL_SECONDS + waited / 5, _LONGEST_POLL_SECONDS)
        time.sleep(delay)
        waited += delay


@transaction.atomic
def submit_groups(*, run: Run, body: Groups) -> int:
    """Store one step's groups, and return that step's number. A repeat changes nothing."""
    run.project.lock()
    run.refresh_from_db()
    stored_groups = storable(body.model_dump()["groups"], set())
    groups_digest = digest(stored_groups)
    if earlier := run.submissions.filter(digest=groups_digest).first():
        return earlier.step

    _check_open(run)
    step = run.submissions.count() + 1
    if step > run.steps:
        raise Conflict(f"Run {run.number} has all its {run.steps} steps: open another.")

    groups = [SentGroup.model_validate(group) for group in stored_groups]
    completions = _claim_completions(run, groups, step)
    task_ids = []
    for group in groups:
        first_episode = group.episodes[0]
        first_completion = completions[first_episode.completions[0]]
        first_request = json.loads(first_completion.request)
        task_ids.append(prompt_id(first_request["messages"]))

    run.submissions.create(step=step, digest=groups_digest, groups=stored_groups, task_ids=task_ids)
    return step


def _claim_completions(run: Run, groups: Sequence[SentGroup], step: int) -> dict[str, Completion]:
    """Mark the groups' completions as this step's, and return them by name."""
    names = []
    for group in groups:
        for episode in group.episodes:
            names += episode.completions

    sampled = run.completions.filter(version__isnull=False).only("name", "version", "step")
    completions = {}
    for start in range(0, len(names), _ROWS_IN_A_QUERY):
        batch = names[start : start + _ROWS_IN_A_QUERY]
        for completion in sampled.filter(name__in=batch):
            completions[completion.name] = completion

    for name in names:
        _check_fresh(completions.get(name), name, step)
    for completion in completions.values():
        completion.step = step
    Completion.objects.bulk_update(completions.values(), ["step"], batch_size=_ROWS_IN_A_QUERY)
    return completions


@transaction.atomic
def close_loop(*, run: Run, actor: str) -> None:
    """Tell the trainer to learn from what it has been sent, and then to publish the adapter."""
    _check_has_own_loop(run)
    was_open = Run.objects.filter(pk=run.pk, closed=False).update(closed=True)
    if was_open:
        audit(run.project, actor, "run.finish", run=run.number)


def oldest_usable_version(step: int) -> int:
    """Return the oldest policy whose samples a step trains on: the one before the present one."""
    return step - 2


def _check_has_own_loop(run: Run) -> None:
    if not run.own_loop:
        raise Conflict(f"Run {run.number} was not opened with own_loop.")


def _check_open(run: Run) -> None:
    """Raise `Conflict` if the run takes no more requests, and `Unavailable` if not just now."""
    _check_has_own_loop(run)
    if run.closed or not run.active:
        raise Conflict(f"Run {run.number} has ended. {run.error}".strip())
    if run.status == "paused":
        raise Unavailable(f"Run {run.number} is paused. {run.error}")
    if run.stage != Stage.GRPO:
        raise Unavailable(f"Run {run.number} is not ready: wait until its stage is grpo.")


def _check_on_policy(request: ChatRequest, body: dict[str, Any]) -> None:
    """Refuse a request whose reply would not be one plain sample from the policy."""
    if request.stream or request.n > 1:
        raise UserError("This route gives one whole reply a request: leave out stream and n.")

    changes_sampling = request.temperature != 1 or request.top_p < 1 or request.top_k > 0
    changes_logits = any(body.get(name) for name in _OFF_POLICY_FIELDS)
    is_constrained = request.settings.json_schema is not None or request.settings.forces_a_call
    if changes_sampling or changes_logits or is_constrained or request.stops:
        raise UserError(
            "Training needs the policy's own samples: leave out temperature, top_p, top_k, stop, "
            "penalties, response_format and a forced tool_choice."
        )


def _check_fresh(completion: Completion | None, name: str, step: int) -> None:
    """Refuse a completion that is unknown, already trained on, or from too old a policy."""
    if completion is None or completion.version is None:
        raise UserError(f"This run has sampled no completion {name}.")
    if completion.step:
        raise Conflict(f"{name} was already sent for step {completion.step}.")

    oldest = oldest_usable_version(step)
    if completion.version < oldest:
        raise Conflict(
            f"{name} is stale: policy {completion.version} sampled it, and step {step} takes only "
            f"{oldest} and {oldest + 1}. Play these episodes again."
        )
