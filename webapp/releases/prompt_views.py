"""Sends an edited system prompt from the prompts page to the gate."""

from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Project, Role
from webapp.prompts import forms
from webapp.prompts.requests import TrialRequest, VariantRequest
from webapp.prompts.variants import add_variant
from webapp.prompts.views import prompts_page, submit
from webapp.releases.actions import open_release
from webapp.releases.models import Release


@transaction.atomic
def _open_release_for_prompt(*, project: Project, asked: TrialRequest, actor: str) -> Release:
    """Add the prompt as a candidate and open its release, or do neither."""
    variant = VariantRequest(**asked.model_dump())
    challenger = add_variant(project=project, asked=variant, actor=actor)
    return open_release(challenger=challenger, actor=actor)


@project_view(Role.ADMIN)
@require_POST
def send_prompt_to_gate(request: PageRequest) -> HttpResponse:
    form = forms.PromptForm(request.project, request.POST)
    if release := submit(request, form, _open_release_for_prompt):
        return redirect("release", request.project, release.number)
    return prompts_page(request, prompt_form=form)
