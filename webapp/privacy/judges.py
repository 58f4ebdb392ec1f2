"""Erases what judges wrote about other traces, after they were shown an erased user's.

A judge may quote or reword whatever it reads, so no search could find all of it. Every reason is
blanked that was written with an erased trace possibly in view. Scores and verdicts stay.
"""

from collections.abc import Set
from functools import partial
from typing import Any

from django.db.models import Q

from learning.rewards.terms import JudgeTerm, RankTerm, Rubric
from learning.types.records import DELETED
from webapp.privacy.inventory import Inventory
from webapp.privacy.short_writes import (
    LARGE_ROWS_PER_WRITE,
    delete_rows,
    rewrite,
    update_rows,
)
from webapp.projects.models import Project
from webapp.traces.models import Label, Source


def rubric_versions_showing(project: Project, trace_ids: Set[str]) -> list[int]:
    """Return the keys of the versions that have one of these traces among a judge's examples."""
    stored = project.rubric_versions.values_list("pk", "terms")
    return [pk for pk, terms in stored if _without_examples(trace_ids, terms) != terms]


def blank_reasons(project: Project, inventory: Inventory, version_pks: list[int]) -> None:
    """Blank the reasons of judges that saw an erased trace as a similar task or as an example.

    `version_pks` is what `rubric_versions_showing` gave before any example was removed.
    """
    exposed = Q(rubric_version__in=version_pks)
    if inventory.precedent_since:
        exposed |= Q(ended_at=None) | Q(ended_at__gte=inventory.precedent_since)
    for run in project.runs.filter(exposed).select_related("rubric_version"):
        terms = run.rubric_version.rubric.terms
        judged = {term.name for term in terms if isinstance(term, JudgeTerm | RankTerm)}
        if judged:
            rewrite(project, run.groups.all(), "groups", partial(_without_reasons, judged))
            rewrite(project, run.history.all(), "figures", partial(_blanked, ["last_error"]))

    prompt_trials = project.prompttrials.filter(rubric_version__in=version_pks)
    rewrite(project, prompt_trials, "findings", partial(_blanked, ["reason"]))

    for rule in project.rules.filter(rubric_version__in=version_pks):
        labels = Label.history.filter(project=project, source=Source.JUDGE, author=rule.author)
        update_rows(project, labels.exclude(note__in=["", DELETED]), note=DELETED)
        update_rows(project, rule.evaluations.exclude(error__in=["", DELETED]), error=DELETED)


def _without_reasons(term_names: Set[str], value: Any) -> Any:
    """Return a step's stored groups without what these terms said of the rollouts."""
    if isinstance(value, list):
        return [_without_reasons(term_names, item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("term") in term_names:
        return _blanked(["reason", "error"], value)
    return {key: _without_reasons(term_names, item) for key, item in value.items()}


def _blanked(keys: list[str], value: Any) -> Any:
    """Return stored JSON with the text under these keys blanked, at any depth."""
    if isinstance(value, list):
        return [_blanked(keys, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: DELETED if item and key in keys else _blanked(keys, item)
        for key, item in value.items()
    }


def remove_examples(project: Project, trace_ids: Set[str]) -> None:
    """Remove these traces from all judges' examples, since a blanked one would mislead."""
    without_examples = partial(_without_examples, trace_ids)

    # A trial consists of the judge's reasons.
    trials = project.trials.values_list("pk", "terms")
    trial_pks = [pk for pk, terms in trials if without_examples(terms) != terms]
    delete_rows(project, project.trials.filter(pk__in=trial_pks), LARGE_ROWS_PER_WRITE)

    for rubrics in (project.rubric_versions, project.probes, project.suitechecks):
        rewrite(project, rubrics.all(), "terms", without_examples)


def _without_examples(trace_ids: Set[str], stored_terms: list[Any]) -> list[Any]:
    terms = []
    for stored, term in zip(stored_terms, Rubric(terms=stored_terms).terms, strict=True):
        examples = (term.examples or []) if isinstance(term, JudgeTerm) else []
        kept = [example.model_dump() for example in examples if example.trace_id not in trace_ids]
        terms.append(stored if len(kept) == len(examples) else stored | {"examples": kept})
    return terms
