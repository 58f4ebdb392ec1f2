"""The tool that reads the rubric, without its secrets and without any held-out text."""

from typing import Annotated, Any

from pydantic import Field

from learning.errors import UserError
from learning.rewards.terms import JudgeTerm, Term, WebhookTerm
from learning.types.json_values import as_text
from webapp.mcp_server.results import (
    PAGE_CHARACTERS,
    NextStart,
    Number,
    Result,
    Shown,
    Start,
    ToolContext,
    next_start,
    one_page,
    project_of,
)
from webapp.mcp_server.visibility import hidden_ids
from webapp.projects.models import Project
from webapp.rubrics.models import current_rubric

HIDDEN_URL = "https://hidden.invalid/"
"""It stands for a webhook's address, which is often its secret."""


class TermView(Shown):
    untrusted_term: dict[str, Any]
    """The term, as try_rubric takes it. Its examples quote users."""
    withheld: list[str]
    """What was left out of it, and why."""


class RubricView(Result):
    version: int
    latest_version: int
    """The one in use."""
    terms: list[TermView]
    next_start: NextStart


def get_rubric(
    context: ToolContext,
    version: Annotated[Number | None, Field(description="By default, the one in use.")] = None,
    start: Start = 0,
) -> RubricView:
    """Read the rubric: the terms that together give a reply its reward in training.

    Each term scores from 0 (fails) to 1 (passes). The reward is the weighted mean of the `reward`
    terms, less each `penalty` term's weighted shortfall. A failed `veto` puts a reply last. An
    `audit` term is only measured.
    """
    project = project_of(context)
    latest = current_rubric(project)
    chosen = latest if version is None else project.rubric_versions.filter(number=version).first()
    if chosen is None:
        raise UserError(f"The rubric has the versions 1 to {latest.number}.")

    terms = chosen.rubric.terms
    views = one_page(term_view(project, term) for term in terms[start:])
    return RubricView(
        version=chosen.number,
        latest_version=latest.number,
        terms=views,
        next_start=next_start(start, len(views), len(terms)),
    )


def term_view(project: Project, term: Term) -> TermView:
    """Return what an agent may see of a term."""
    fields = term.model_dump(exclude_none=True)
    withheld = []
    if isinstance(term, WebhookTerm):
        fields["url"] = HIDDEN_URL
        withheld.append("The address is secret. Keep this url and name, and try_rubric uses it.")

    if isinstance(term, JudgeTerm):
        examples = term.examples or []
        origins = term.drafted_from or []
        hidden = hidden_ids(project, [*origins, *(example.trace_id for example in examples)])
        shown = [example.model_dump() for example in examples if example.trace_id not in hidden]
        if len(shown) < len(examples):
            fields["examples"] = shown
            withheld.append("Examples from held-out or deleted traces are left out.")
        # A deleted trace holds no reference, so its drafts stay readable.
        if project.traces.filter(external_id__in=hidden.intersection(origins)).exists():
            fields = _outline(term)
            withheld.append("Its wording is left out, since it was drafted from a held-out trace.")

    if "examples" in fields and _is_too_long(fields):
        del fields["examples"]
        withheld.append("Its examples are too long to show.")
    if _is_too_long(fields):
        fields = _outline(term)
        withheld.append("Its settings are too long to show.")
    return TermView(untrusted_term=fields, withheld=withheld)


def _outline(term: Term) -> dict[str, Any]:
    return term.model_dump(include={"kind", "name", "role", "weight"})


def _is_too_long(fields: dict[str, Any]) -> bool:
    return len(as_text(fields)) > PAGE_CHARACTERS
