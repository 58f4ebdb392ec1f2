"""Two replies side by side, and the votes on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from django.db import transaction
from django.utils.crypto import salted_hmac
from pydantic import BaseModel, Field

from learning.formats.native import Messages, Name, Source
from learning.types import digest, is_plain_text, text_of
from webapp.core.errors import Conflict
from webapp.projects.models import Project
from webapp.review.models import Choice, Comparison, Vote
from webapp.traces.masking import mask_record

_TRACES_SEARCHED = 2000


class VoteRecord(BaseModel):
    """A vote, as the API takes it."""

    voter: Annotated[str, Field(min_length=1, max_length=160)]
    source: Source = "reviewer"
    choice: Literal["first", "second", "tie"] | None = Field(
        None, description="Null for a verdict that could not be read."
    )


class ComparisonRecord(BaseModel):
    """Two replies to one conversation, as the API takes them."""

    id: Name = ""
    messages: Messages
    first: str
    second: str
    first_by: Name = ""
    second_by: Name = ""
    votes: list[VoteRecord] = []


@transaction.atomic
def add_comparisons(*, project: Project, records: Sequence[ComparisonRecord]) -> list[str]:
    """Store comparisons, and return their ids. A repeat adds only the votes of new voters."""
    project.lock()
    ids = []
    votes = []
    for record in records:
        record = mask_record(project.masker, record)
        fields = record.model_dump(exclude={"id", "votes"})
        external_id = record.id or digest(fields)
        comparison, _ = project.comparisons.get_or_create(external_id=external_id, defaults=fields)
        if comparison.first != record.first or comparison.second != record.second:
            raise Conflict(f"The id {record.id} already names a different comparison.")

        ids.append(external_id)
        for vote_record in record.votes:
            new_vote = Vote(
                comparison=comparison,
                voter=vote_record.voter,
                source=vote_record.source,
                choice=vote_record.choice or "",
            )
            votes.append(new_vote)
    Vote.objects.bulk_create(votes, ignore_conflicts=True)
    return ids


@dataclass(frozen=True)
class _RecordedReply:
    text: str
    model: str
    trace_id: int


def gather_comparisons(*, project: Project) -> int:
    """Pair different replies of recent traces to one prompt, and count the new pairs."""
    new_pairs = 0
    for prompt_digest, replies in _recent_replies(project).items():
        if len(replies) < 2:
            continue
        latest_two = list(replies.values())[:2]
        first, second = sorted(latest_two, key=lambda reply: reply.text)
        trace = project.traces.filter(pk=first.trace_id).first()
        if trace is None:
            continue

        last_turn = trace.conversation.turns[-1]
        _, created = project.comparisons.get_or_create(
            external_id=digest([prompt_digest, first.text, second.text]),
            defaults={
                "messages": trace.messages[:last_turn],
                "first": first.text,
                "first_by": first.model,
                "first_trace_id": first.trace_id,
                "second": second.text,
                "second_by": second.model,
                "second_trace_id": second.trace_id,
            },
        )
        if created:
            new_pairs += 1
    return new_pairs


def _recent_replies(project: Project) -> dict[str, dict[str, _RecordedReply]]:
    """Return recent traces' last replies, newest first, by their prompt's digest and their text."""
    replies = defaultdict[str, dict[str, _RecordedReply]](dict)
    recent = project.traces.order_by("-pk")[:_TRACES_SEARCHED]
    for trace in recent.iterator(chunk_size=100):
        last_turn = trace.conversation.turns[-1]
        prompt = trace.messages[:last_turn]
        message = trace.messages[last_turn]
        if prompt and is_plain_text(message):
            text = text_of(message).strip()
            reply = _RecordedReply(text=text, model=trace.model, trace_id=trace.pk)
            replies[digest(prompt)].setdefault(text, reply)
    return replies


def is_swapped(comparison: Comparison, voter: str) -> bool:
    """Say whether this voter sees the second reply on the left.

    The answer is the same on every load, and cannot be guessed.
    """
    signature = salted_hmac("side by side", f"{comparison.pk} {voter}").digest()
    return signature[0] % 2 == 1


def vote(*, comparison: Comparison, voter: str, side: str) -> None:
    """Store or change a reviewer's vote. `side` is left, right or tie, as this voter saw them."""
    side_of_first = "right" if is_swapped(comparison, voter) else "left"
    if side == "tie":
        choice = Choice.TIE
    elif side == side_of_first:
        choice = Choice.FIRST
    else:
        choice = Choice.SECOND
    comparison.votes.update_or_create(voter=voter, source="reviewer", defaults={"choice": choice})
