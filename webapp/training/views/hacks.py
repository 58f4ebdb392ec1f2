"""The page of a suspected hack, and its buttons."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from learning.training.records import Suspect
from learning.types import Prompt
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.rubrics.models import current_rubric, suite_check_of
from webapp.training.hacks import confirm_hack, restart_run
from webapp.training.views.runs import get_run_or_404

_QUESTION_CHARACTERS = 300


@dataclass(frozen=True)
class _SuspectRow:
    suspect: Suspect
    position: int
    is_ticked: bool

    @property
    def question(self) -> str:
        messages: list[Any] = [message.as_json() for message in self.suspect.messages]
        return Prompt.of(messages).query[-_QUESTION_CHARACTERS:]

    @property
    def reply(self) -> str:
        return self.suspect.transcript or self.suspect.reply or "(nothing)"


@project_view(Role.VIEWER)
def alarm(request: PageRequest, number: int) -> HttpResponse:
    """Show the suspect replies, and once some are confirmed, the way to a new run."""
    project = request.project
    run = get_run_or_404(request, number)
    rubric_version = current_rubric(project)
    if not run.alarm:
        return redirect("run", project, number)

    run_alarm = run.parsed_alarm
    confirmed = set(project.hacks.filter(run=number).values_list("position", flat=True))
    rows = [
        # Until something has been confirmed, all are ticked.
        _SuspectRow(suspect, position, is_ticked=not confirmed or position in confirmed)
        for position, suspect in enumerate(run_alarm.suspects)
    ]
    context = {
        "run": run,
        "alarm": run_alarm,
        "rows": rows,
        "confirmed_count": len(confirmed),
        "rubric": rubric_version,
        "job": suite_check_of(rubric_version),
    }
    return render(request, "training/alarm.html", context)


@project_view(Role.REVIEWER)
@require_POST
def confirm(request: PageRequest, number: int) -> HttpResponse:
    """Confirm the ticked suspects as hacks."""
    honest_replies = {}
    for position in request.POST.getlist("suspect"):
        honest_replies[number_in(position)] = request.POST.get(f"honest-{position}", "")

    run = get_run_or_404(request, number)
    confirm_hack(run=run, honest_replies=honest_replies, actor=request.user.username)
    return redirect("run-alarm", request.project, number)


@project_view(Role.REVIEWER)
@require_POST
def restart(request: PageRequest, number: int) -> HttpResponse:
    """Start a new run from the last checkpoint before the hack."""
    run = get_run_or_404(request, number)
    new_run = restart_run(run=run, actor=request.user.username)
    return redirect("run", request.project, new_run.number)
