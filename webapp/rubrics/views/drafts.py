"""The editor's buttons that change the draft. None of them saves anything."""

import json
from collections.abc import Iterable
from typing import Any

from django.http import HttpResponse

from learning.errors import UserError
from learning.rewards.presets import preset_terms, terms_for_a_judge
from learning.rewards.terms import Term
from webapp.projects.access import PageRequest
from webapp.rubrics import from_labels, yaml_format
from webapp.rubrics.forms import KIND_TITLES, TermFormSet, blank_form_values, form_values_of
from webapp.rubrics.views.editor import Draft, draft_view, render_editor


@draft_view
def add_term(request: PageRequest, draft: Draft) -> HttpResponse:
    """Add an empty term of the chosen kind."""
    terms = list(draft.values_by_prefix().values())
    kind = request.POST.get("kind", "")
    if kind in KIND_TITLES:
        terms.append(blank_form_values(kind))
    return _render_terms(request, draft, terms)


@draft_view
def add_preset(request: PageRequest, draft: Draft) -> HttpResponse:
    """Add the ready-made term against the chosen cheat."""
    terms = list(draft.values_by_prefix().values())
    presets = preset_terms(from_labels.good_replies(request.project))
    preset = presets.get(request.POST.get("cheat", ""))
    if preset:
        terms.append(_form_values(preset))
    return _render_terms(request, draft, terms)


@draft_view
def add_ready_terms(request: PageRequest, draft: Draft) -> HttpResponse:
    """Add the terms that a new project with a judge has, unless the draft has their names."""
    terms = list(draft.values_by_prefix().values())
    names = {values.get("name") for values in terms}
    for term in terms_for_a_judge(from_labels.good_replies(request.project)):
        if term.name not in names:
            terms.append(_form_values(term))
    return _render_terms(request, draft, terms)


@draft_view
def remove_term(request: PageRequest, draft: Draft) -> HttpResponse:
    """Remove the chosen term."""
    terms = draft.values_by_prefix()
    terms.pop(request.POST.get("term", ""), None)
    return _render_terms(request, draft, terms.values())


@draft_view
def add_examples(request: PageRequest, draft: Draft) -> HttpResponse:
    """Give the chosen judge term some of the reviewers' labels as examples."""
    examples = from_labels.examples_from_labels(request.project)
    examples_json = json.dumps([example.model_dump() for example in examples])
    return _render_with_examples(request, draft, examples_json)


@draft_view
def remove_examples(request: PageRequest, draft: Draft) -> HttpResponse:
    """Take the chosen judge term's examples away."""
    return _render_with_examples(request, draft, examples_json="")


@draft_view
def add_judge_drafts(request: PageRequest, draft: Draft) -> HttpResponse:
    """Add the terms that the judge drafts from one bad example, or from the reviewers' notes."""
    trace_id = request.POST.get("example", "").strip()
    if trace_id:
        drafted_terms = from_labels.draft_from_trace(request.project, trace_id)
    else:
        drafted_terms = from_labels.draft_from_notes(request.project)

    terms = list(draft.values_by_prefix().values())
    terms += [_form_values(term) for term in drafted_terms]
    return _render_terms(request, draft, terms)


@draft_view
def load_yaml(request: PageRequest, draft: Draft) -> HttpResponse:
    """Replace the draft with the terms of an uploaded YAML file."""
    file = request.FILES.get("file")
    if file is None:
        raise UserError("Choose a YAML file.")

    # One byte more than the limit shows that the file is too large.
    data = file.read(yaml_format.MAX_FILE_BYTES + 1)
    rubric = yaml_format.from_yaml(data)
    terms = [_form_values(term) for term in rubric.terms]
    return _render_terms(request, draft, terms)


def _form_values(term: Term) -> dict[str, Any]:
    return form_values_of(term.model_dump(exclude_none=True))


def _render_with_examples(request: PageRequest, draft: Draft, examples_json: str) -> HttpResponse:
    terms = draft.values_by_prefix()
    prefix = request.POST.get("term", "")
    if prefix in terms:
        terms[prefix]["examples"] = examples_json
    return _render_terms(request, draft, terms.values())


def _render_terms(
    request: PageRequest, draft: Draft, terms: Iterable[dict[str, Any]]
) -> HttpResponse:
    """Show the editor with these terms in place of the draft's."""
    formset = TermFormSet(initial=list(terms))
    return render_editor(request, Draft(formset, draft.based_on))
