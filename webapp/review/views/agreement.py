"""The page that shows how far raters agree, and on which disagreements are settled."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import agreement, answering
from webapp.review.models import Item

_MAX_DISPUTES = 50


@project_view(Role.REVIEWER)
def agreement_page(request: PageRequest) -> HttpResponse:
    project = request.project
    second_answers = agreement.unsettled_items(project)[:_MAX_DISPUTES]
    context = {
        "flags": agreement.agreement_on_flags(project),
        "disputes": [
            {"trace": second.trace, "answers": [second.second_to, second]}
            for second in second_answers
        ],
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
    messages.success(request, f"Settled as {winner.verdict}. The other label stays in the history.")
    return redirect("agreement", request.project)
