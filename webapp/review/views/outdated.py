"""The page on which labels from an older prompt are kept, redone or retired."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review.outdated import decide
from webapp.rubrics.yaml_format import line_differences
from webapp.traces.models import PolicyChoice
from webapp.traces.prompt_changes import find_prompt_changes


@project_view(Role.REVIEWER)
def outdated(request: PageRequest) -> HttpResponse:
    """Show each change of prompt that waits for a decision. A POST makes one."""
    choice = request.POST.get("choice", "")
    if choice in PolicyChoice.values:
        return _decide(request, PolicyChoice(choice))

    changes = [
        (change, line_differences(*change.texts)) for change in find_prompt_changes(request.project)
    ]
    return render(request, "review/outdated.html", {"changes": changes})


def _decide(request: PageRequest, choice: PolicyChoice) -> HttpResponse:
    redo_queue = decide(
        project=request.project,
        family=request.POST.get("family", ""),
        choice=choice,
        actor=request.user.username,
    )
    if redo_queue:
        return redirect("queue", request.project, redo_queue.pk)

    outcome = "kept" if choice == PolicyChoice.KEEP else "retired"
    messages.success(request, f"The labels are {outcome}.")
    return redirect("outdated", request.project)
