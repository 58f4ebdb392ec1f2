"""The page that shows how far raters agree, and on which disagreements are settled."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import agreement, answering, withdrawing
from webapp.review.models import Item

_MAX_DISPUTES = 50


@project_view(Role.REVIEWER)
def agreement_page(request: PageRequest) -> HttpResponse:
    project = request.project
    disputes = agreement.disputes(project)
    context = {
        "flags": agreement.agreement_on_flags(project),
        "disputes": [dispute for dispute in disputes if dispute.is_open][:_MAX_DISPUTES],
        "settled": [dispute for dispute in reversed(disputes) if dispute.winner][:_MAX_DISPUTES],
        "comparisons": agreement.agreement_on_comparisons(project),
        "preferences": agreement.author_preferences(project),
    }
    return render(request, "review/agreement.html", context)


@project_view(Role.REVIEWER)
@require_POST
def settle(request: PageRequest, pk: int) -> HttpResponse:
    """Settle a disagreement in favour of this item."""
    winner = get_object_or_404(Item, queue__project=request.project, pk=pk)
    answering.settle(winner=winner, actor=request.user.username)
    messages.success(request, f"Settled as {winner.finding}. The other label stays in the history.")
    return redirect("agreement", request.project)


@project_view(Role.REVIEWER)
@require_POST
def unsettle(request: PageRequest, pk: int) -> HttpResponse:
    """Open again the disagreement in which this item is the second answer."""
    second = get_object_or_404(Item, queue__project=request.project, pk=pk)
    withdrawing.unsettle(second=second, actor=request.user.username)
    messages.success(request, "The settlement is undone.")
    return redirect("agreement", request.project)
