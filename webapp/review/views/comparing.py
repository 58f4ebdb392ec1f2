"""The page on which a reviewer votes between two replies."""

from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.review.comparisons import gather_comparisons, is_swapped, vote
from webapp.review.message_pages import page_of
from webapp.review.models import Comparison, Vote


@project_view(Role.REVIEWER)
def compare(request: PageRequest) -> HttpResponse:
    """Show the next pair, of one release if the address names one. A POST is a vote."""
    comparisons = request.project.comparisons.order_by("pk")
    page_url = reverse("compare", args=[request.project])
    release = number_in(request.GET.get("release", ""))
    if release:
        comparisons = comparisons.filter(external_id__startswith=f"release-{release}-")
        comparisons = comparisons.order_by("external_id")
        page_url += f"?release={release}"
    if request.method == "POST":
        _record_vote(request, comparisons)
        return redirect(page_url)

    voter = request.user.username
    own_votes = Vote.objects.filter(comparison__in=comparisons, voter=voter, source="reviewer")
    remaining = comparisons.exclude(pk__in=own_votes.values("comparison"))
    revisited_id = number_in(request.GET.get("again", ""))
    comparison = comparisons.filter(pk=revisited_id).first() or remaining.first()
    context: dict[str, Any] = {
        "comparison": comparison,
        "remaining": remaining.count(),
        "last_vote": own_votes.last(),
        "page_url": page_url,
        "release": release,
    }
    if comparison:
        replies = [comparison.first, comparison.second]
        if is_swapped(comparison, voter):
            replies.reverse()
        context["replies"] = replies
        # The replies answer the last message, so a long conversation opens at its end.
        history = comparison.messages
        page = page_of(history, request.GET.get("page", ""), otherwise_at=len(history))
        context["page"] = page
        context["rows"] = page.rows()
        context["pager_url"] = f"?again={comparison.pk}&release={release or ''}&"
    return render(request, "review/compare.html", context)


def _record_vote(request: PageRequest, comparisons: QuerySet[Comparison]) -> None:
    side = request.POST.get("side", "")
    if side not in ("left", "right", "tie"):
        raise UserError("Choose a side, or a tie.")
    comparison_id = number_in(request.POST.get("comparison", ""))
    comparison = get_object_or_404(comparisons, pk=comparison_id)
    vote(comparison=comparison, voter=request.user.username, side=side)


@project_view(Role.REVIEWER)
@require_POST
def gather(request: PageRequest) -> HttpResponse:
    """Look for new pairs among recent traces."""
    new_pairs = gather_comparisons(project=request.project)
    if new_pairs:
        messages.success(request, f"New pairs: {new_pairs}.")
    else:
        messages.info(
            request, "No recent prompt has two different replies that are not paired yet."
        )
    return redirect("compare", request.project)
