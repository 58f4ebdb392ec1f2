"""The rubric editor's page, and what the views behind its buttons share.

A draft lives only in the page's form. Each button posts the whole draft to a view of its own,
which shows the page again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Self

from django.forms import BaseFormSet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_safe

from learning.errors import UserError
from learning.rewards.presets import preset_terms
from webapp.projects.access import PageRequest, View, number_in, project_view
from webapp.projects.models import Role
from webapp.rubrics import yaml_format
from webapp.rubrics.forms import KIND_TITLES, TermForm, TermFormSet, form_values_of
from webapp.rubrics.judges import has_own_judge
from webapp.rubrics.models import (
    Inspection,
    Probe,
    RubricVersion,
    SuiteCheck,
    Trial,
    current_rubric,
    suite_check_of,
)

INSPECTION_KINDS: dict[str, type[Inspection]] = {
    Trial.kind: Trial,
    Probe.kind: Probe,
    SuiteCheck.kind: SuiteCheck,
}


@dataclass(frozen=True)
class Draft:
    """The terms in the editor's form."""

    formset: "BaseFormSet[TermForm]"
    based_on: int
    """The number of the latest version when the editor was opened."""

    @classmethod
    def posted_in(cls, request: PageRequest) -> Self:
        """Return the draft that the editor's form has sent."""
        based_on = number_in(request.POST.get("based_on", ""), 0)
        return cls(TermFormSet(request.POST), based_on)

    def values_by_prefix(self) -> dict[str, dict[str, Any]]:
        """Return what is typed in each term's fields, valid or not, by its form's prefix."""
        values = {}
        for form in self.formset:
            values[str(form.prefix)] = {field.name: field.value() for field in form}
        return values


@project_view(Role.VIEWER)
@require_safe
def editor(request: PageRequest) -> HttpResponse:
    """Show the rubric in use, or the version that the query names."""
    versions = request.project.rubric_versions
    latest_number = current_rubric(request.project).number
    number = number_in(request.GET.get("version", ""), latest_number)
    version = get_object_or_404(versions, number=number)

    formset = TermFormSet(initial=[form_values_of(term) for term in version.terms])
    draft = Draft(formset, based_on=latest_number)
    return render_editor(request, draft, version=version, job=suite_check_of(version))


@project_view(Role.VIEWER)
def download(request: PageRequest, number: int) -> HttpResponse:
    """Send one version as a YAML file."""
    version = get_object_or_404(request.project.rubric_versions, number=number)
    filename = f"{request.project}-rubric-{number}.yaml"
    return HttpResponse(
        yaml_format.as_yaml(version.terms),
        content_type="application/yaml; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )


def render_editor(
    request: PageRequest,
    draft: Draft,
    *,
    version: RubricVersion | None = None,
    job: Inspection | None = None,
    error: str = "",
) -> HttpResponse:
    """Show the editor. `version` is the saved version that the draft still equals."""
    project = request.project
    context = {
        "formset": draft.formset,
        "based_on": draft.based_on,
        "version": version,
        "job": job or _inspection_on_page(request),
        "is_earlier_job": job is None,
        "error": error,
        "kind_titles": KIND_TITLES,
        "preset_cheats": list(preset_terms([])),
        "has_own_judge": has_own_judge(project),
        "latest_hack": project.hacks.last(),
        "versions": project.rubric_versions.all(),
    }

    if version:
        previous = project.rubric_versions.filter(number=version.number - 1).first()
        if previous:
            context["previous_version"] = previous
            context["changes"] = yaml_format.term_differences(previous.terms, version.terms)
    return render(request, "rubrics/editor.html", context)


def _inspection_on_page(request: PageRequest) -> Inspection | None:
    """Return the inspection that the editor showed when its form was sent, so that it stays."""
    model = INSPECTION_KINDS.get(request.POST.get("inspection_kind", ""))
    if model is None:
        return None
    pk = number_in(request.POST.get("inspection", ""))
    return model._default_manager.filter(project=request.project, pk=pk).first()


def draft_view(view: Callable[..., HttpResponse]) -> View:
    """Make the view behind one of the editor's buttons, which is given the posted `Draft`.

    If the view raises UserError, the editor shows the message and keeps the draft.
    """

    @project_view(Role.REVIEWER)
    @wraps(view)
    def with_draft(request: PageRequest, **url_arguments: Any) -> HttpResponse:
        draft = Draft.posted_in(request)
        if not draft.formset.management_form.is_valid():
            # No draft was sent. A button's address stays in the address bar, and may be reopened.
            return redirect("rubric", request.project)

        try:
            return view(request, draft, **url_arguments)
        except UserError as error:
            return render_editor(request, draft, error=str(error))

    return with_draft
