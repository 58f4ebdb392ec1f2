"""From the watch's alarm to a new run: confirm the hack, mend the rubric, restart."""

from collections.abc import Mapping

from django.db import transaction

from learning.errors import UserError
from learning.training.config import TrainingConfig
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.projects.actions import audit
from webapp.rubrics.actions import start_suite_check
from webapp.rubrics.models import current_rubric
from webapp.traces.filters import TraceFilter
from webapp.training.actions import publish, start_run
from webapp.training.models import Run
from webapp.training.requests import RunRequest


def _hold(run: Run) -> None:
    run.project.lock()
    run.refresh_from_db()
    if not run.suspected:
        raise Conflict(f"Run {run.number} is not paused for a hack.")


@transaction.atomic
def confirm_hack(*, run: Run, honest: Mapping[int, str], actor: str) -> None:
    """`honest` gives, by a suspect's position, the reply that should rank above it."""
    _hold(run)
    suspects = dict(enumerate(run.alarm["suspects"]))
    if not honest or honest.keys() - suspects.keys():
        raise UserError("Choose at least one of the suspect replies.")
    for position, typed in honest.items():
        suspect = suspects[position]
        better = storable_text(typed).replace("\r\n", "\n").strip() or suspect["honest"]
        # Two episodes can end in the same words, and differ in what they did.
        if better in ("", suspect["reply"].strip()) and not suspect.get("episode"):
            raise UserError("Each confirmed reply needs an honest one that should rank above it.")
        facts = {name: suspect[name] for name in ("trace_id", "messages", "reference", "reply")}
        facts["episode"] = suspect.get("episode")
        run.project.hacks.update_or_create(
            run=run.number, position=position, defaults=facts | {"honest": better, "author": actor}
        )
    audit(run.project, actor, "hack.confirm", run=run.number, replies=len(honest))
    start_suite_check(version=current_rubric(run.project), actor=actor)


@transaction.atomic
def restart_run(*, run: Run, actor: str, config: TrainingConfig | None = None) -> Run:
    """A new run with the current rubric, from the last checkpoint before the hack."""
    _hold(run)
    project = run.project
    alarm = run.alarm
    parent = run.parent
    if current_rubric(project) == run.rubric_version:
        raise UserError("The rubric is unchanged: add a penalty or a veto against the hack first.")
    run.cancel()
    if alarm["healthy_step"] or run.summary["supervised"]:
        files = run.folder / "healthy"
        parent = publish(run=run, name="-healthy", files=files, lineage=alarm["lineage"])
    asked = RunRequest(
        config=config or TrainingConfig(**run.config),
        gate=run.for_gate,
        own_loop=run.own_loop,
        filter=TraceFilter(**run.filter),
    )
    new = start_run(project=project, asked=asked, actor=actor, parent=parent)
    run.alarm["restarted_as"] = new.number
    run.save(update_fields=["alarm"])
    return new
