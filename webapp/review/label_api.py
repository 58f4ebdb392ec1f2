"""The API's routes that decide which labels count: withdrawals, disputes and changed prompts."""

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from learning.types.records import Record
from webapp.core.errors import Conflict
from webapp.core.requests import Plain, StrictRequest
from webapp.core.responses import Empty
from webapp.projects.access import KeyRequest
from webapp.review import agreement, answering, outdated, withdrawing
from webapp.review.models import Item
from webapp.traces.models import Label, PolicyChoice
from webapp.traces.prompt_changes import find_prompt_changes

router = Router(tags=["review"])


class WithdrawalRequest(StrictRequest):
    id: Plain = Field(description="The label's id, as its trace or `/feedback` gave it.")


class DisputedAnswer(Record):
    item: int
    reviewer: str
    finding: str


class DisputeResponse(Record):
    """Two blind answers that disagree."""

    id: int = Field(description="It is also the id of the second answer's item.")
    trace_id: str
    answers: list[DisputedAnswer]
    winner: int | None = Field(description="The item for which it was settled. Null while open.")


class DisputeList(Record):
    items: list[DisputeResponse]


class Settlement(StrictRequest):
    winner: int | None = Field(description="One of its two items. Null opens it again.")


class PromptChangeResponse(Record):
    """A labelled system prompt, with its tools, that recent traffic has left."""

    family: str
    labels: int
    old_prompt: str
    new_prompt: str


class PromptChangeList(Record):
    items: list[PromptChangeResponse]


class PromptDecisionRequest(StrictRequest):
    family: Plain
    choice: PolicyChoice


class PromptDecisionResponse(Record):
    queue: int | None = Field(description="The queue in which the labels are redone, if they are.")


@router.post("/labels/withdraw", response=Empty)
def post_withdrawal(request: KeyRequest, body: WithdrawalRequest) -> Empty:
    """Stop a label from counting. It stays in the history, and a repeat changes nothing."""
    key = request.auth
    label = get_object_or_404(Label.history, project=key.project, external_id=body.id)
    if label.trace_id is None:
        raise Conflict("This label waits for its trace: withdraw it once that has arrived.")
    # Any key can send a label in any author's name, so none counts as a key's own.
    if label.evidence:
        raise Conflict("This label is evidence in a live test, and cannot be withdrawn.")
    withdrawing.withdraw(label=label, actor=key.actor)
    return Empty()


def _describe_dispute(dispute: agreement.Dispute) -> DisputeResponse:
    winner = dispute.winner
    return DisputeResponse(
        id=dispute.second.pk,
        trace_id=dispute.second.trace.external_id,
        answers=[
            DisputedAnswer(item=item.pk, reviewer=item.reviewer, finding=item.finding)
            for item in dispute.answers
        ],
        winner=winner.pk if winner else None,
    )


def _dispute(request: KeyRequest, pk: int) -> agreement.Dispute:
    second = get_object_or_404(Item, queue__project=request.auth.project, pk=pk)
    if second.second_to is None or not second.disagrees_with(second.second_to):
        raise Conflict("This item is not the second answer of a disagreement.")
    return agreement.Dispute(second.second_to, second)


@router.get("/disputes", response=DisputeList)
def list_disputes(request: KeyRequest) -> DisputeList:
    """List the open and the settled disagreements between reviewers, the oldest first."""
    disputes = agreement.disputes(request.auth.project)
    standing = [dispute for dispute in disputes if dispute.is_open or dispute.winner]
    return DisputeList(items=[_describe_dispute(dispute) for dispute in standing])


@router.put("/disputes/{int:pk}", response=DisputeResponse)
def put_settlement(request: KeyRequest, pk: int, body: Settlement) -> DisputeResponse:
    """Settle a disagreement, which withdraws the label that lost, or open it again."""
    dispute = _dispute(request, pk)
    answer_by_id = {item.pk: item for item in dispute.answers}
    if body.winner is None:
        withdrawing.unsettle(second=dispute.second, actor=request.auth.actor)
    elif body.winner in answer_by_id:
        answering.settle(winner=answer_by_id[body.winner], actor=request.auth.actor)
    else:
        raise Conflict(f"The winner must be item {dispute.first.pk} or {dispute.second.pk}.")
    return _describe_dispute(_dispute(request, pk))


@router.get("/prompt-changes", response=PromptChangeList)
def list_prompt_changes(request: KeyRequest) -> PromptChangeList:
    """List the older prompts whose labels wait for a decision, the most labelled first."""
    items = []
    for change in find_prompt_changes(request.auth.project):
        old_lines, new_lines = change.texts
        response = PromptChangeResponse(
            family=change.family,
            labels=change.labels,
            old_prompt="\n".join(old_lines),
            new_prompt="\n".join(new_lines),
        )
        items.append(response)
    return PromptChangeList(items=items)


@router.post("/prompt-changes/decide", response=PromptDecisionResponse)
def post_decision(request: KeyRequest, body: PromptDecisionRequest) -> PromptDecisionResponse:
    """Keep, redo or retire the labels that were made under an older prompt."""
    key = request.auth
    queue = outdated.decide(
        project=key.project, family=body.family, choice=body.choice, actor=key.actor
    )
    return PromptDecisionResponse(queue=queue.pk if queue else None)
