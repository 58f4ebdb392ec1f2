"""Two replies side by side, and the votes on them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from django.db import transaction
from django.utils.crypto import salted_hmac
from pydantic import BaseModel, Field

from learning.formats.native import Messages, Name, Source
from learning.types import digest, is_plain_text, text_of
from webapp.core.errors import Conflict
from webapp.projects.models import Project
from webapp.review.models import Choice, Comparison, Vote
from webapp.traces.masking import masked

_TRACES_SEARCHED = 2000


class VoteRecord(BaseModel):
    voter: Annotated[str, Field(min_length=1, max_length=160)]
    source: Source = "reviewer"
    choice: Literal["first", "second", "tie"] | None = Field(
        None, description="Null for a verdict that could not be read."
    )


class ComparisonRecord(BaseModel):
    id: Name = ""
    messages: Messages
    first: str
    second: str
    first_by: Name = ""
    second_by: Name = ""
    votes: list[VoteRecord] = []


@transaction.atomic
def add_comparisons(*, project: Project, records: Sequence[ComparisonRecord]) -> list[str]:
    """A repeat adds only the votes of new voters."""
    project.lock()
    ids = []
    votes = list[Vote]()
    for record in records:
        record = masked(project.masker, record)
        fields = record.model_dump(exclude={"id", "votes"})
        ids.append(record.id or digest(fields))
        stored, _ = project.comparisons.get_or_create(external_id=ids[-1], defaults=fields)
        if (stored.first, stored.second) != (record.first, record.second):
            raise Conflict(f"The id {record.id} already names a different comparison.")
        votes += (
            Vote(comparison=stored, voter=it.voter, source=it.source, choice=it.choice or "")
            for it in record.votes
        )
    Vote.objects.bulk_create(votes, ignore_conflicts=True)
    return ids


def gather_comparisons(*, project: Project) -> int:
    """Pairs different replies of recent traces to one prompt, and counts the new pairs."""
    replies = defaultdict[str, dict[str, dict[str, Any]]](dict)
    for trace in project.traces.order_by("-pk")[:_TRACES_SEARCHED].iterator(100):
        *asked, reply = trace.messages[: trace.conversation.turns[-1] + 1]
        if asked and is_plain_text(reply):
            found = {"trace": trace.pk, "by": trace.model}
            replies[digest(asked)].setdefault(text_of(reply).strip(), found)
    new = 0
    for prompt, said in replies.items():
        if len(said) > 1:
            (first, one), (second, other) = sorted(list(said.items())[:2])
            if trace_row := project.traces.filter(pk=one["trace"]).first():
                fields = {
                    "messages": trace_row.messages[: trace_row.conversation.turns[-1]],
                    **{"first": first, "first_by": one["by"], "first_trace_id": one["trace"]},
                    **{"second": second, "second_by": other["by"]},
                    "second_trace_id": other["trace"],
                }
                name = digest([prompt, first, second])
                new += project.comparisons.get_or_create(external_id=name, defaults=fields)[1]
    return new


def is_swapped(comparison: Comparison, voter: str) -> bool:
    """The same on every load, and not to be guessed."""
    return salted_hmac("side by side", f"{comparison.pk} {voter}").digest()[0] % 2 == 1


def vote(*, comparison: Comparison, voter: str, side: str) -> None:
    """`side` is left, right or tie, as this voter saw them."""
    first_shown = "right" if is_swapped(comparison, voter) else "left"
    choice = Choice.TIE if side == "tie" else Choice.FIRST if side == first_shown else Choice.SECOND
    comparison.votes.update_or_create(voter=voter, source="reviewer", defaults={"choice": choice})
