from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.review.comparisons import gather_comparisons, is_swapped, vote
from webapp.review.models import Vote
from webapp.traces.chat_rows import chat_rows


@project_view(Role.REVIEWER)
def compare(request: PageRequest) -> HttpResponse:
    comparisons = request.project.comparisons.all()
    voter = request.user.username
    release = number_in(request.GET.get("release", ""))
    order = "pk"
    if release:
        comparisons = comparisons.filter(external_id__startswith=f"release-{release}-")
        order = "external_id"
    here = reverse("compare", args=[request.project]) + (f"?release={release}" if release else "")
    if request.method == "POST":
        if (side := request.POST.get("side", "")) not in ("left", "right", "tie"):
            raise UserError("Choose a side, or a tie.")
        voted = get_object_or_404(comparisons, pk=number_in(request.POST.get("comparison", "")))
        vote(comparison=voted, voter=voter, side=side)
        return redirect(here)
    own = Vote.objects.filter(comparison__in=comparisons, voter=voter, source="reviewer")
    left = comparisons.exclude(pk__in=own.values("comparison")).order_by(order)
    shown = comparisons.filter(pk=number_in(request.GET.get("again", ""))).first() or left.first()
    context: dict[str, Any] = {"comparison": shown, "left": left.count(), "last": own.last()}
    context |= {"here": here, "release": release}
    if shown:
        replies = [shown.first, shown.second][:: -1 if is_swapped(shown, voter) else 1]
        context |= {"rows": chat_rows(shown.messages), "replies": replies}
    return render(request, "review/compare.html", context)


@project_view(Role.REVIEWER)
@require_POST
def gather(request: PageRequest) -> HttpResponse:
    if new := gather_comparisons(project=request.project):
        messages.success(request, f"New pairs: {new}.")
    else:
        messages.info(
            request, "No recent prompt has two different replies that are not paired yet."
        )
    return redirect("compare", request.project)
