"""Checks a draft, and saves it as a new version."""

from dataclasses import replace

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from pydantic import ValidationError

from learning.errors import UserError
from learning.rewards.terms import Rubric
from webapp.core.errors import Conflict
from webapp.projects.access import PageRequest
from webapp.rubrics.actions import save_rubric
from webapp.rubrics.forms import refusal_of
from webapp.rubrics.line_endings import with_stored_text
from webapp.rubrics.models import current_rubric
from webapp.rubrics.views.editor import Draft, draft_view, render_editor


@draft_view
def save(request: PageRequest, draft: Draft) -> HttpResponse:
    """Save the draft as the version in use."""
    project = request.project
    rubric = validated_rubric(request, draft)
    try:
        version = save_rubric(
            project=project,
            rubric=rubric,
            actor=request.user.username,
            based_on=draft.based_on,
        )
    except Conflict as error:
        # The author has been told of the newer version, so saving again replaces it.
        draft = replace(draft, based_on=current_rubric(project).number)
        return render_editor(request, draft, error=str(error))

    messages.success(request, f"Version {version.number} is now in use.")
    return redirect("rubric", project)


def validated_rubric(request: PageRequest, draft: Draft) -> Rubric:
    """Return the draft as a rubric. Raise UserError if it is invalid, or not the user's to use."""
    if not draft.formset.is_valid():
        raise UserError("Nothing was saved: see the terms below.")

    in_use = current_rubric(request.project)
    submitted = [form.cleaned_data["term"] for form in draft.formset if form.cleaned_data]
    terms = [with_stored_text(term, in_use.terms) for term in submitted]
    try:
        rubric = Rubric(terms=terms)
    except ValidationError as error:
        raise UserError(f"Nothing was saved. {refusal_of(error)}") from error

    if not request.can_admin:
        known_urls = in_use.rubric.webhook_urls
        if any(url not in known_urls for url in rubric.webhook_urls):
            raise UserError("Only an admin can send conversations to a new address.")
    return rubric
