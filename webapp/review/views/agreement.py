from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import agreement, answering
from webapp.review.models import Item

_SHOWN = 50


@project_view(Role.REVIEWER)
def agreement_page(request: PageRequest) -> HttpResponse:
    project = request.project
    context = {
        "flags": agreement.agreement_on_flags(project),
        "disputes": [(it.second_to, it) for it in agreement.unsettled(project)[:_SHOWN]],
        "comparisons": agreement.agreement_on_comparisons(project),
        "preferences": agreement.preferences(project),
    }
    return render(request, "review/agreement.html", context)


@project_view(Role.REVIEWER)
@require_POST
def settle(request: PageRequest, pk: int) -> HttpResponse:
    winner = get_object_or_404(Item, queue__project=request.project, pk=pk)
    answering.settle(winner=winner, actor=request.user.username)
    messages.success(request, f"Settled as {winner.verdict}. The other label stays in the history.")
    return redirect("agreement", request.project)
