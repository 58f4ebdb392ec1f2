"""The tools that read training runs. Of a run's release, they give only the status."""

import math
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from learning.errors import UserError
from learning.training.records import GroupRecord, RolloutRecord
from learning.types.json_values import as_text
from webapp.mcp_server.results import (
    NextStart,
    Number,
    Result,
    Shown,
    Start,
    ToolContext,
    cut,
    next_start,
    one_page,
    project_of,
)
from webapp.mcp_server.visibility import hidden_ids
from webapp.training.coverage import describe_coverage
from webapp.training.models import Run, RunStep
from webapp.training.notices import api_notices
from webapp.training.responses import CoverageResponse

_PAGE_SIZE = 20
_STEPS_SHOWN = 20
_STEP_CHARACTERS = 12_000
_ROLLOUTS_AT_EACH_END = 2
_FAILURES_SHOWN = 3
_TEXT_CHARACTERS = 800
_REASON_CHARACTERS = 200
_CONFIG_CHARACTERS = 3000
_RunNumber = Annotated[Number, Field(description="A number from list_runs.")]


class RunRow(Shown):
    number: int
    state: str
    stage: str
    step: int
    steps: int
    started_at: datetime
    parent: str
    """The candidate that it started from."""
    candidate: str | None
    """The candidate that it made."""
    rubric_version: int
    start_score: float | None
    """The validation reward before GRPO."""
    best_score: float | None
    validation_tasks: int


class RunPage(Result):
    runs: list[RunRow]
    next_start: NextStart


class StepView(Shown):
    stage: str
    step: int
    metrics: dict[str, Any]
    """Such as reward, validation, entropy, kl and length. `terms` has each term's mean score."""


class RunView(Result):
    run: RunRow
    release_status: str | None
    """What the gate made of its candidate."""
    config: str
    coverage: CoverageResponse | None
    untrusted_error: str
    untrusted_warnings: list[str]
    untrusted_hack_alarm: str
    history: list[StepView]
    """Evenly spaced steps, which end with the latest."""


class RolloutView(Shown):
    untrusted_text: str
    reward: float | None
    advantage: float | None
    vetoed: bool
    scores: dict[str, float | None]
    untrusted_reasons: list[str]


class GroupView(Shown):
    trace_id: str | None = None
    withheld: bool = False
    """Whether it is left empty, since its trace is held out or deleted."""
    untrusted_question: str = ""
    untrusted_reference: str = ""
    rollouts: list[RolloutView] = []


class GroupPage(Result):
    groups: list[GroupView]
    next_start: NextStart


def list_runs(context: ToolContext, start: Start = 0) -> RunPage:
    """List the training runs, the latest first."""
    runs = project_of(context).runs.select_related("parent", "candidate", "rubric_version")
    rows = one_page(_row(run) for run in runs[start : start + _PAGE_SIZE])
    return RunPage(runs=rows, next_start=next_start(start, len(rows), runs.count()))


def get_run(context: ToolContext, number: _RunNumber) -> RunView:
    """Read one run: its settings, the data that it used and left out, its warnings and metrics."""
    run = _run_numbered(context, number)
    release = run.project.releases.filter(challenger=run.candidate_id).order_by("pk").last()
    return RunView(
        run=_row(run),
        release_status=release.status if release else None,
        config=cut(as_text(run.config), _CONFIG_CHARACTERS),
        coverage=describe_coverage(run),
        untrusted_error=cut(run.error, _TEXT_CHARACTERS),
        untrusted_warnings=[cut(notice, _TEXT_CHARACTERS) for notice in api_notices(run)],
        untrusted_hack_alarm=cut(run.parsed_alarm.text, _TEXT_CHARACTERS),
        history=_history(run),
    )


def get_rollouts(
    context: ToolContext,
    number: _RunNumber,
    step: Annotated[Number, Field(description="A GRPO step of that run.")],
    start: Start = 0,
) -> GroupPage:
    """Read what the model answered at one GRPO step, and how the rubric scored it.

    Each group is one task, with its two best and two worst rollouts. Use this to see whether the
    rubric rewards the right thing.
    """
    run = _run_numbered(context, number)
    row = run.groups.filter(step=step).first()
    if row is None:
        kept = list(run.groups.order_by("step").values_list("step", flat=True))
        remedy = f"It has some from step {kept[0]} to {kept[-1]}." if kept else "It has none yet."
        raise UserError(f"Run {number} has no rollouts of step {step}. {remedy}")

    all_groups = row.parsed_groups
    groups = all_groups[start : start + _PAGE_SIZE]
    hidden = hidden_ids(run.project, [group.trace_id for group in groups])
    views = one_page(
        GroupView(withheld=True) if group.trace_id in hidden else _group(group) for group in groups
    )
    return GroupPage(groups=views, next_start=next_start(start, len(views), len(all_groups)))


def _run_numbered(context: ToolContext, number: int) -> Run:
    run = project_of(context).runs.filter(number=number).first()
    if run is None:
        raise UserError(f"There is no run {number}. See list_runs.")
    return run


def _row(run: Run) -> RunRow:
    summary = run.parsed_summary
    return RunRow(
        number=run.number,
        state=run.status,
        stage=run.stage,
        step=run.step,
        steps=run.steps,
        started_at=run.created_at,
        parent=run.parent.name,
        candidate=run.candidate.name if run.candidate else None,
        rubric_version=run.rubric_version.number,
        start_score=summary.start_score,
        best_score=summary.best_score,
        validation_tasks=summary.validation_tasks,
    )


def _history(run: Run) -> list[StepView]:
    latest_first = list(run.history.order_by("-pk").values_list("pk", flat=True))
    stride = max(1, math.ceil(len(latest_first) / _STEPS_SHOWN))
    rows = run.history.filter(pk__in=latest_first[::stride]).order_by("-pk")
    return one_page(map(_step, rows), _STEP_CHARACTERS)[::-1]


def _step(row: RunStep) -> StepView:
    # Its texts can quote a judge or a tool.
    metrics = {
        name: value for name, value in row.metrics.as_json().items() if not isinstance(value, str)
    }
    return StepView(stage=row.stage, step=row.step, metrics=metrics)


def _group(group: GroupRecord) -> GroupView:
    rollouts = sorted(group.rollouts, key=lambda rollout: rollout.advantage or 0, reverse=True)
    del rollouts[_ROLLOUTS_AT_EACH_END:-_ROLLOUTS_AT_EACH_END]
    return GroupView(
        trace_id=group.trace_id,
        untrusted_question=cut(group.question, _TEXT_CHARACTERS),
        untrusted_reference=cut(group.reference or "", _TEXT_CHARACTERS),
        rollouts=[_rollout(rollout) for rollout in rollouts],
    )


def _rollout(rollout: RolloutRecord) -> RolloutView:
    reasons = []
    for score in sorted(rollout.scores, key=lambda score: score.value or 0):
        if reason := score.error or score.reason:
            reasons.append(cut(f"{score.term}: {reason}", _REASON_CHARACTERS))
    return RolloutView(
        untrusted_text=cut(rollout.text, _TEXT_CHARACTERS),
        reward=rollout.reward,
        advantage=rollout.advantage,
        vetoed=rollout.vetoed,
        scores={score.term: score.value for score in rollout.scores},
        untrusted_reasons=reasons[:_FAILURES_SHOWN],
    )
