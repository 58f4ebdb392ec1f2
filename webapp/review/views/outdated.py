from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review.outdated import decide
from webapp.rubrics.yaml_format import line_differences
from webapp.traces.models import PolicyChoice
from webapp.traces.policies import changes_in


@project_view(Role.REVIEWER)
def outdated(request: PageRequest) -> HttpResponse:
    project = request.project
    if (choice := request.POST.get("choice", "")) in PolicyChoice.values:
        family = request.POST.get("family", "")
        actor = request.user.username
        if queue := decide(
            project=project, family=family, choice=PolicyChoice(choice), actor=actor
        ):
            return redirect("queue", project, queue.pk)
        messages.success(request, f"The labels are {'kept' if choice == 'keep' else 'retired'}.")
        return redirect("outdated", project)
    changes = [(change, line_differences(*change.texts)) for change in changes_in(project)]
    return render(request, "review/outdated.html", {"changes": changes})
