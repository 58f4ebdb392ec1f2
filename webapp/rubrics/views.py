import json
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from learning.errors import UserError
from learning.formats.native import describe
from learning.rewards.presets import preset_terms
from learning.rewards.terms import Rubric, WebhookTerm
from webapp.core.errors import Conflict
from webapp.datasets.gathering import gather
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.rubrics import from_labels, yaml_format
from webapp.rubrics.actions import remove_hack, save_rubric, start_inspection
from webapp.rubrics.forms import KINDS, TermFormSet, as_initial, blank_term
from webapp.rubrics.models import Probe, SuiteCheck, Trial, current_rubric, suite_check_of
from webapp.traces.models import Split

_INSPECTIONS: dict[str, type[Probe | Trial | SuiteCheck]] = {
    "probe": Probe,
    "trial": Trial,
    "suite": SuiteCheck,
}


def _addresses(rubric: Rubric) -> set[str]:
    return {term.url for term in rubric.terms if isinstance(term, WebhookTerm)}


def _page(request: PageRequest, formset: Any, based_on: int, **context: Any) -> HttpResponse:
    context |= {
        "formset": formset,
        "based_on": based_on,
        "kinds": KINDS,
        "hack": request.project.hacks.last(),
        "ready_made": preset_terms([]),
        "versions": request.project.rubric_versions.all(),
    }
    return render(request, "rubrics/editor.html", context)


def _formset(terms: list[dict[str, Any]]) -> Any:
    return TermFormSet(initial=[as_initial(term) for term in terms])


@project_view(Role.VIEWER)
def editor(request: PageRequest) -> HttpResponse:
    project = request.project
    versions = request.project.rubric_versions
    latest = current_rubric(project).number
    if request.method != "POST":
        shown = get_object_or_404(
            versions, number=number_in(request.GET.get("version", ""), latest)
        )
        earlier = versions.filter(number=shown.number - 1).first()
        changes = yaml_format.differences(earlier.terms, shown.terms) if earlier else []
        context = {"shown": shown, "changes": changes, "job": suite_check_of(shown)}
        return _page(request, _formset(shown.terms), latest, **context)
    if not request.can_review:
        raise PermissionDenied

    formset = TermFormSet(request.POST)
    based_on = number_in(request.POST.get("based_on", ""), 0)
    if request.POST.keys() & {"add", "remove", "load", "teach", "unteach", "draft"}:
        try:
            return _page(request, _edited(request, formset), based_on)
        except UserError as error:
            return _page(request, formset, based_on, error=str(error))
    if not formset.is_valid():
        return _page(request, formset, based_on, error="Nothing was saved: see the terms below.")
    try:
        rubric = Rubric(terms=[form.cleaned_data["term"] for form in formset if form.cleaned_data])
        if not request.can_admin and _addresses(rubric) - _addresses(
            current_rubric(project).rubric
        ):
            refusal = "Only an admin can send conversations to a new address."
            return _page(request, formset, based_on, error=refusal)
        if kind := _INSPECTIONS.get(request.POST.get("inspect", "")):
            job = start_inspection(
                kind, project=project, rubric=rubric, actor=request.user.username
            )
            return _page(request, formset, based_on, job=job)
        version = save_rubric(
            project=project, rubric=rubric, actor=request.user.username, based_on=based_on
        )
    except ValidationError as error:
        return _page(request, formset, based_on, error=f"Nothing was saved: {describe(error)}")
    except Conflict as error:
        return _page(request, formset, latest, error=str(error))
    messages.success(request, f"Version {version.number} is now in use.")
    return redirect("rubric", project)


def _edited(request: PageRequest, formset: Any) -> Any:
    """The draft after a term was added or removed, or a file was loaded. Nothing is saved."""
    if "load" in request.POST:
        if (file := request.FILES.get("file")) is None:
            raise UserError("Choose a YAML file.")
        rubric = yaml_format.from_yaml(file.read(yaml_format.LARGEST + 1))
        return _formset(rubric.model_dump(exclude_none=True)["terms"])
    draft = [
        {field.name: field.value() for field in form}
        for form in formset
        if form.prefix != request.POST.get("remove")
    ]
    for term, form in zip(draft, formset, strict=False):
        if form.prefix == request.POST.get("teach"):
            examples = from_labels.examples_from_labels(request.project)
            term["examples"] = json.dumps([example.model_dump() for example in examples])
        elif form.prefix == request.POST.get("unteach"):
            term["examples"] = ""
    if "draft" in request.POST:
        drafted = from_labels.drafts(request.project, request.POST.get("example", "").strip())
        draft += [as_initial(it.model_dump(exclude_none=True)) for it in drafted]
    if (added := request.POST.get("add", "")) in KINDS:
        draft.append(blank_term(added))
    elif added in preset_terms([]):
        replies = (task.reference.reply for task in gather(request.project, Split.TRAIN).tasks)
        made = preset_terms([reply.content for reply in replies if reply and not reply.calls])[
            added
        ]
        draft.append(as_initial(made.model_dump(exclude_none=True)))
    return TermFormSet(initial=draft)


@project_view(Role.VIEWER)
def download(request: PageRequest, number: int) -> HttpResponse:
    version = get_object_or_404(request.project.rubric_versions, number=number)
    name = f'attachment; filename="{request.project}-rubric-{number}.yaml"'
    text = yaml_format.as_yaml(version.terms)
    headers = {"Content-Disposition": name}
    return HttpResponse(text, "application/yaml; charset=utf-8", headers=headers)


@project_view(Role.VIEWER)
def inspection(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    """A POST cancels it."""
    if kind not in _INSPECTIONS:
        raise Http404
    job = get_object_or_404(_INSPECTIONS[kind], project=request.project, pk=pk)
    if request.method == "POST" and request.can_review and job.cancel():
        job.refresh_from_db()
    return render(request, "rubrics/_inspection.html", {"job": job})


@project_view(Role.REVIEWER)
@require_POST
def forget_hack(request: PageRequest, pk: int) -> HttpResponse:
    remove_hack(hack=get_object_or_404(request.project.hacks, pk=pk), actor=request.user.username)
    return redirect("rubric", request.project)
