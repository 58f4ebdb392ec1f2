"""The API's routes that suggest terms and examples for a rubric. None of them saves anything."""

from ninja import Router
from pydantic import Field

from learning.rewards.presets import preset_terms, terms_for_a_judge
from learning.rewards.terms import JudgeExample, JudgeTerm, Term
from learning.types.records import Record
from webapp.core.requests import Plain, StrictRequest
from webapp.projects.access import KeyRequest
from webapp.rubrics import from_labels

router = Router(tags=["rubrics"], exclude_none=True, by_alias=True)


class DraftRequest(StrictRequest):
    trace_id: Plain = Field("", description="A conversation that went wrong. Empty: the notes.")


class DraftedTerms(Record):
    terms: list[JudgeTerm]


class ReadyTerms(Record):
    for_a_judge: list[Term] = Field(description="The terms of a new project that has a judge.")
    by_cheat: dict[str, Term] = Field(description="A term against each cheat that has one.")


class JudgeExamples(Record):
    examples: list[JudgeExample]


@router.post("/rubric-drafts", response=DraftedTerms)
def post_draft(request: KeyRequest, body: DraftRequest | None = None) -> DraftedTerms:
    """Have the judge draft terms from one bad conversation, or from reviewers' notes."""
    project = request.auth.project
    if body and body.trace_id:
        return DraftedTerms(terms=from_labels.draft_from_trace(project, body.trace_id))
    return DraftedTerms(terms=from_labels.draft_from_notes(project))


@router.get("/rubric-drafts/ready-terms", response=ReadyTerms)
def get_ready_terms(request: KeyRequest) -> ReadyTerms:
    """Return the ready-made terms, fitted to the project's good replies."""
    replies = from_labels.good_replies(request.auth.project)
    return ReadyTerms(for_a_judge=terms_for_a_judge(replies), by_cheat=preset_terms(replies))


@router.get("/rubric-drafts/examples", response=JudgeExamples)
def get_judge_examples(request: KeyRequest) -> JudgeExamples:
    """Return some of the reviewers' labels on training traces, as examples for a judge term."""
    return JudgeExamples(examples=from_labels.examples_from_labels(request.auth.project))
