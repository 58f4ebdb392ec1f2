"""From the watch's alarm to a new run: confirm the hack, change the rubric, and restart."""

from collections.abc import Mapping

from django.db import transaction

from learning.errors import UserError
from learning.training.config import TrainingConfig
from learning.training.records import Suspect
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.core.storage.folders import local_folder
from webapp.projects.actions import audit
from webapp.rubrics.actions import start_suite_check
from webapp.rubrics.models import current_rubric
from webapp.traces.filters import TraceFilter
from webapp.training.actions import (
    StoredRunAdapter,
    register_run_adapter,
    start_run,
    storing_run_adapter,
)
from webapp.training.models import Run
from webapp.training.requests import RunRequest


def _lock_suspected_run(run: Run) -> None:
    run.project.lock()
    run.refresh_from_db()
    if not run.suspected:
        raise Conflict(f"Run {run.number} is not paused for a hack.")


@transaction.atomic
def confirm_hack(*, run: Run, honest_replies: Mapping[int, str], actor: str) -> None:
    """Store some suspects as confirmed hacks, and check the current rubric against them.

    `honest_replies` gives, by a suspect's position, the reply that should rank above it.
    """
    _lock_suspected_run(run)
    suspects = run.parsed_alarm.suspects
    are_known = all(0 <= position < len(suspects) for position in honest_replies)
    if not honest_replies or not are_known:
        raise UserError("Choose at least one of the suspect replies.")

    for position, typed_reply in honest_replies.items():
        suspect = suspects[position]
        fields = {
            "trace_id": suspect.trace_id,
            "messages": [message.as_json() for message in suspect.messages],
            "reference": suspect.reference,
            "reply": suspect.reply,
            "episode": suspect.episode.as_json() if suspect.episode else None,
            "honest": _honest_reply(suspect, typed_reply),
            "author": actor,
        }
        run.project.hacks.update_or_create(run=run.number, position=position, defaults=fields)

    audit(run.project, actor, "hack.confirm", run=run.number, replies=len(honest_replies))
    start_suite_check(version=current_rubric(run.project), actor=actor)


def _honest_reply(suspect: Suspect, typed_reply: str) -> str:
    """Return the reply that was typed, or else the one that the watch proposed."""
    reply = storable_text(typed_reply).replace("\r\n", "\n").strip()
    reply = reply or suspect.honest

    is_missing_or_the_same = reply in ("", suspect.reply.strip())
    # Two episodes can end in the same words, and differ in what they did.
    if is_missing_or_the_same and not suspect.episode:
        raise UserError("Each confirmed reply needs an honest one that should rank above it.")
    return reply


def restart_run(*, run: Run, actor: str, config: TrainingConfig | None = None) -> Run:
    """Start a new run with the current rubric, from the last checkpoint before the hack."""
    with transaction.atomic():
        _check_can_restart(run)
    # With no healthy GRPO step and no warm start, the checkpoint is only the parent again.
    if not (run.parsed_alarm.healthy_step or run.parsed_summary.sft_examples):
        return _restart(run, None, actor, config)

    # The files are copied without the project's lock, so `_restart` checks again.
    with (
        local_folder(run.healthy_stored_as) as files,
        storing_run_adapter(run=run, files=files, suffix="-healthy") as healthy,
    ):
        return _restart(run, healthy, actor, config)


def _check_can_restart(run: Run) -> None:
    _lock_suspected_run(run)
    if current_rubric(run.project) == run.rubric_version:
        raise UserError("The rubric is unchanged: add a penalty or a veto against the hack first.")


@transaction.atomic
def _restart(
    run: Run, healthy: StoredRunAdapter | None, actor: str, config: TrainingConfig | None
) -> Run:
    _check_can_restart(run)
    run.cancel()

    alarm = run.parsed_alarm
    parent = run.parent
    if healthy:
        parent = register_run_adapter(run=run, stored=healthy, lineage=alarm.lineage)

    run_request = RunRequest(
        # These are the stored settings, without the symptoms that were waived for the old run.
        config=config or TrainingConfig.model_validate(run.config),
        gate=run.for_gate,
        own_loop=run.own_loop,
        filter=TraceFilter.model_validate(run.filter),
    )
    new_run = start_run(project=run.project, run_request=run_request, actor=actor, parent=parent)

    alarm.restarted_as = new_run.number
    run.alarm = alarm.as_json()
    run.save(update_fields=["alarm"])
    return new_run
