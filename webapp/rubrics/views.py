from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from pydantic import ValidationError

from learning.formats.native import describe
from learning.rewards.terms import Rubric
from webapp.projects.access import PageRequest, project_view
from webapp.projects.errors import Conflict
from webapp.projects.models import Role
from webapp.rubrics.actions import save_rubric
from webapp.rubrics.forms import KINDS, TermFormSet, as_initial, blank_term
from webapp.rubrics.models import current_rubric


def _page(request: PageRequest, formset: Any, based_on: int, **context: Any) -> HttpResponse:
    context |= {
        "formset": formset,
        "based_on": based_on,
        "kinds": KINDS,
        "versions": request.project.rubric_versions.all(),
    }
    return render(request, "rubrics/editor.html", context)


def _number(text: str, default: int) -> int:
    return int(text[:9]) if text.isdecimal() else default


@project_view(Role.VIEWER)
def editor(request: PageRequest) -> HttpResponse:
    latest = current_rubric(request.project).number
    if request.method != "POST":
        number = _number(request.GET.get("version", ""), latest)
        shown = get_object_or_404(request.project.rubric_versions, number=number)
        formset = TermFormSet(initial=[as_initial(term) for term in shown.terms])
        return _page(request, formset, latest, shown=shown)
    if not request.can_review:
        raise PermissionDenied

    formset, based_on = TermFormSet(request.POST), _number(request.POST.get("based_on", ""), 0)
    if "add" in request.POST or "remove" in request.POST:
        draft = [
            {field.name: field.value() for field in form}
            for form in formset
            if form.prefix != request.POST.get("remove")
        ]
        if request.POST.get("add") in KINDS:
            draft.append(blank_term(request.POST["add"]))
        return _page(request, TermFormSet(initial=draft), based_on)
    if not formset.is_valid():
        return _page(request, formset, based_on, error="Nothing was saved: see the terms below.")
    try:
        rubric = Rubric(terms=[form.cleaned_data["term"] for form in formset if form.cleaned_data])
        version = save_rubric(
            project=request.project, rubric=rubric, actor=request.user.username, based_on=based_on
        )
    except ValidationError as error:
        return _page(request, formset, based_on, error=f"Nothing was saved: {describe(error)}")
    except Conflict as error:
        return _page(request, formset, latest, error=str(error))
    messages.success(request, f"Version {version.number} is now in use.")
    return redirect("rubric", request.project)
