"""Candidates that differ from another in their system prompt, base model or best-of-n."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.rewards.terms import (
    MIN_REFERENCES,
    CheckTerm,
    GroundedTerm,
    JudgeTerm,
    LearnedTerm,
    WebhookTerm,
)
from learning.sampling.best_of_n import Selection
from webapp.datasets.gathering import gather
from webapp.deployments.actions import base_candidate, check_name
from webapp.deployments.models import Candidate, candidate_named, champion_of
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.prompts.current_prompt import edited_prompt
from webapp.prompts.requests import VariantRequest
from webapp.rubrics.models import current_rubric
from webapp.traces.models import Split

_TERMS_WITHOUT_REFERENCE = (JudgeTerm, CheckTerm, WebhookTerm, LearnedTerm, GroundedTerm)


def candidate_or_champion(project: Project, name: str) -> Candidate:
    """Return the candidate of this name, or the champion if the name is empty."""
    return candidate_named(project, name) if name else champion_of(project)


@transaction.atomic
def add_variant(
    *, project: Project, asked: VariantRequest, actor: str, optimised_for: int | None = None
) -> Candidate:
    """Add a variant of a candidate. If an equal one exists, return it, as after a double click.

    `optimised_for` is the version of the rubric for which the prompt was optimised.
    """
    project.lock()
    original = candidate_or_champion(project, asked.candidate)
    prompt = edited_prompt(original, asked.system_prompt, asked.app_prompt)

    selection = original.selection
    rubric_versions = {*original.optimised_for, optimised_for}
    if asked.selection == "none":
        selection = None
    elif asked.selection:
        selection = _freeze_selection(project, asked.selection)
        rubric_versions.add(selection.get("rubric_version"))

    if asked.base_model:
        original = _base_model_candidate(project, original, asked)
    keeps_prompt = prompt.reads_as(original.prompt)
    if keeps_prompt and selection == original.selection:
        if asked.base_model:
            return original
        raise UserError(f"That is {original} as it stands: change its prompt, or how it answers.")

    for existing in project.candidates.listed().filter(based_on=original):
        is_equal = prompt.reads_as(existing.prompt) and _selects_alike(existing, selection)
        if is_equal and asked.name in ("", existing.name):
            return existing

    stem = "prompt"
    if selection and keeps_prompt:
        stem = selection["asked"]["method"]
    name = asked.name or _unused_name(project, stem)
    check_name(project, name)

    audit(project, actor, "candidate.add", candidate=name, based_on=original.name)
    return project.candidates.create(
        name=name,
        based_on=original,
        system_prompt=prompt.text,
        app_prompt=prompt.app_prompt,
        selection=selection,
        optimised_for=sorted(version for version in rubric_versions if version),
        endpoint=original.endpoint,
        model=original.model,
        adapter=original.adapter,
        decoding=original.decoding,
        thinking=original.thinking,
        input_price=original.input_price,
        output_price=original.output_price,
    )


def _base_model_candidate(
    project: Project, original: Candidate, asked: VariantRequest
) -> Candidate:
    # It gets no prompt, since a plain model can become the first champion without the gate.
    template = Candidate(project=project, decoding=original.decoding)
    return base_candidate(like=template, model=asked.base_model, url=asked.upstream)


def _selects_alike(candidate: Candidate, selection: dict[str, Any] | None) -> bool:
    """Say whether the candidate picks among its samples as `selection` would.

    The moment at which a selection was frozen matters only if labels have come since.
    """
    new = dict(selection or {})
    old = dict(candidate.selection or {})
    new_moment = new.pop("labels_until", None)
    old_moment = old.pop("labels_until", None)
    if new != old:
        return False
    if new_moment == old_moment:
        return True

    later_labels = candidate.project.labels.filter(created_at__gt=min(new_moment, old_moment))
    return not later_labels.exists()


def _unused_name(project: Project, stem: str) -> str:
    taken = set(project.candidates.values_list("name", flat=True))
    number = 1
    while f"{stem}-{number}" in taken:
        number += 1
    return f"{stem}-{number}"


def _freeze_selection(project: Project, selection: Selection) -> dict[str, Any]:
    """Return the selection as it is stored, tied to the present rubric and labels.

    A candidate that has passed the gate must not change with the rubric, or with later labels.
    """
    if selection.method == "majority":
        return {"asked": selection.model_dump()}

    version = current_rubric(project)
    terms = [term for term in version.rubric.terms if term.role != "audit"]
    if not any(isinstance(term, _TERMS_WITHOUT_REFERENCE) for term in terms):
        raise UserError(
            "A live request has no reference, so the rubric cannot choose: add a judge, check, "
            "webhook or learned term."
        )
    if any(isinstance(term, LearnedTerm) for term in terms):
        _require_enough_references(project)
    return {
        "asked": selection.model_dump(),
        "rubric_version": version.number,
        "labels_until": timezone.now().isoformat(),
    }


def _require_enough_references(project: Project) -> None:
    tasks = gather(project, Split.TRAIN).tasks
    with_reference = [task for task in tasks if task.reference.reply is not None]
    if len(with_reference) < MIN_REFERENCES:
        raise UserError(
            f"The learned term needs {MIN_REFERENCES} corrections or good flags before it can "
            "choose: review more conversations."
        )
