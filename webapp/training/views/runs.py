"""The pages that show runs, and the buttons on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from urllib.parse import urlencode

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.types.json_values import as_text
from webapp.deployments.models import champion_of
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.rubrics.models import current_rubric
from webapp.traces.prompt_changes import find_prompt_changes
from webapp.training import actions
from webapp.training.coverage import explain_coverage
from webapp.training.learning_curves.verdicts import verdict_in_words
from webapp.training.models import OPEN_RELEASES, Run, RunStep, Stage, schedule_of
from webapp.training.notices import notices
from webapp.training.plots import plots_of
from webapp.training.scheduling import count_new_labels
from webapp.training.skipped_groups import why_skipped
from webapp.training.thumbs import has_unused_thumbs, thumbs_train

_MAX_COMPARED_RUNS = 8
_TIMED_STEPS = 20
_SKIPS_SHOWN = 5


@dataclass
class _GrpoTotals:
    """Sums over a run's GRPO steps."""

    groups: int = 0
    skipped_groups: int = 0
    errors: int = 0
    last_error: str = ""


def get_run_or_404(request: PageRequest, number: int) -> Run:
    """Return the run with this number in the page's project."""
    return get_object_or_404(request.project.runs, number=number)


def _ticked_runs(request: PageRequest) -> list[Run]:
    ticked = request.GET.getlist("run")[:_MAX_COMPARED_RUNS]
    numbers = [number_in(text) for text in ticked]
    runs = request.project.runs.filter(number__in=numbers)
    return list(runs.order_by("number"))


@project_view(Role.VIEWER)
def run_list(request: PageRequest) -> HttpResponse:
    """Show the Training page: the schedule, the latest learning curve, and all the runs."""
    project = request.project
    schedule = schedule_of(project)
    curve = project.learning_curves.first()
    context = {
        "runs": project.runs.select_related("parent", "rubric_version").defer("flat", "alarm"),
        "champion": champion_of(project),
        "rubric": current_rubric(project),
        "schedule": schedule,
        "timetable": schedule.timetable,
        "new_labels": count_new_labels(project),
        "skips": project.skips.all()[:_SKIPS_SHOWN],
        "curve": curve,
        "curve_conclusion": verdict_in_words(curve) if curve else "",
        "changes": find_prompt_changes(project),
        "has_unused_thumbs": has_unused_thumbs(project),
    }
    return render(request, "training/list.html", context)


@project_view(Role.VIEWER)
def run_page(request: PageRequest, number: int) -> HttpResponse:
    """Show a run. htmx fetches its status alone, for as long as that can change."""
    project = request.project
    run = get_run_or_404(request, number)
    steps = list(run.history.filter(step__gt=0))

    release = None
    if run.candidate_id:
        release = project.releases.filter(challenger=run.candidate_id).first()
    is_working = run.active and not run.suspected
    awaits_gate = run.for_gate and run.candidate_id is not None

    context = {
        "run": run,
        "summary": run.parsed_summary,
        "release": release,
        "open_release": project.releases.filter(status__in=OPEN_RELEASES).first(),
        "is_changing": is_working or awaits_gate,
        "notices": notices(run),
        "filter_query": urlencode(run.filter, doseq=True),
        "coverage": explain_coverage(run),
        "thumbs_train": thumbs_train(project),
        "latest_step": run.groups.order_by("step").values_list("step", flat=True).last(),
        "seconds_left": _seconds_left(run, steps),
        "totals": _grpo_totals(steps),
    }
    template = "training/run.html#status" if request.htmx else "training/run.html"
    return render(request, template, context)


def _seconds_left(run: Run, steps: Sequence[RunStep]) -> float | None:
    """Estimate the rest of the present stage from its latest steps."""
    stage_steps = [row for row in steps if row.stage == run.stage]
    if not stage_steps:
        return None
    step_seconds = fmean(row.metrics.seconds for row in stage_steps[-_TIMED_STEPS:])
    return step_seconds * (run.steps - run.step)


def _grpo_totals(steps: Sequence[RunStep]) -> _GrpoTotals:
    totals = _GrpoTotals()
    for row in steps:
        if row.stage != Stage.GRPO:
            continue
        metrics = row.metrics
        totals.groups += metrics.groups
        totals.skipped_groups += metrics.skipped_groups
        totals.errors += metrics.errors
        if metrics.errors:
            totals.last_error = metrics.last_error
    return totals


@project_view(Role.VIEWER)
def plots(request: PageRequest) -> HttpResponse:
    """Return the plots of the runs that the query names, as JSON."""
    runs = _ticked_runs(request)
    return JsonResponse({"plots": plots_of(runs)})


@project_view(Role.VIEWER)
def compare(request: PageRequest) -> HttpResponse:
    """Show several runs side by side."""
    runs = _ticked_runs(request)
    if len(runs) < 2:
        raise UserError("Tick at least two runs to compare them.")
    context = {"runs": runs, "differences": _differing_settings(runs)}
    return render(request, "training/compare.html", context)


def _differing_settings(runs: Sequence[Run]) -> list[tuple[str, list[str | None]]]:
    """Return each setting that differs, with its value in each run. An unset one is None."""
    names = {name for run in runs for name in run.config}
    differences = []
    for name in sorted(names):
        values = [run.config.get(name) for run in runs]
        texts = [None if value is None else as_text(value) for value in values]
        if len(set(texts)) > 1:
            differences.append((name, texts))
    return differences


@project_view(Role.VIEWER)
def step_page(request: PageRequest, number: int) -> HttpResponse:
    """Show the rollouts of one GRPO step."""
    run = get_run_or_404(request, number)
    step = number_in(request.GET.get("step", ""), 1)
    row = run.groups.filter(step=step).first()
    groups = row.parsed_groups if row else []
    min_spread = run.training_config.min_spread
    context = {
        "run": run,
        "step": step,
        "previous_step": step - 1 if step > 1 else None,
        "next_step": step + 1 if run.groups.filter(step=step + 1).exists() else None,
        "groups": [(group, why_skipped(group, min_spread)) for group in groups],
        "runs_with_groups": actions.RUNS_WITH_GROUPS,
    }
    return render(request, "training/step.html", context)


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, number: int) -> HttpResponse:
    """Cancel a run."""
    run = get_run_or_404(request, number)
    actions.cancel_run(run=run, actor=request.user.username)
    return redirect("run", request.project, number)


@project_view(Role.ADMIN)
@require_POST
def resume(request: PageRequest, number: int) -> HttpResponse:
    """Resume a paused run."""
    run = get_run_or_404(request, number)
    actions.resume_run(run=run, actor=request.user.username)
    return redirect("run", request.project, number)
