"""Cases that every challenger must pass."""

from typing import Literal

from django.db import transaction
from pydantic import BaseModel, Field

from learning.errors import UserError
from learning.formats.native import Count, Name
from learning.rewards.terms import ReferenceTerm
from webapp.projects.actions import audit
from webapp.projects.errors import Conflict
from webapp.projects.models import Project
from webapp.releases.models import Pin
from webapp.rubrics.models import current_rubric
from webapp.traces.labelled_tasks import bare_tasks
from webapp.traces.lookups import find
from webapp.traces.models import Source, Verdict

_MOST_PINS = 500


class PinRequest(BaseModel):
    trace_id: Name = Field(min_length=1)
    turn: Count | None = Field(
        None, description="Default: the turn that the id names, or the last."
    )
    expected: str = Field("", description="Default: a reviewer's correction, or the reply itself.")
    match: Literal["exact", "contains", "overlap"] | None = Field(
        None, description="Default: as the rubric's reference term."
    )


@transaction.atomic
def pin_case(*, project: Project, asked: PinRequest, actor: str) -> Pin:
    project.lock()
    trace, named = find(project, asked.trace_id)
    if trace is None:
        raise UserError(f"There is no trace {asked.trace_id}.")
    tasks = dict(bare_tasks(trace))
    turn = next((it for it in (asked.turn, named) if it is not None), max(tasks, default=0))
    if turn not in tasks:
        raise UserError(f"Message {turn} is not a reply: this conversation's are at {[*tasks]}.")
    label = trace.labels.filter(turn=turn, source=Source.REVIEWER).last()
    known = label.correction if label and label.verdict == Verdict.BAD else tasks[turn].output
    if not (expected := asked.expected.strip() or known):
        raise UserError("A pinned case needs the text of a right reply: correct this one first.")
    if project.pins.count() >= _MOST_PINS:
        raise Conflict(f"A project has at most {_MOST_PINS} pinned cases: remove one first.")
    terms = current_rubric(project).rubric.terms
    usual = next((it.match for it in terms if isinstance(it, ReferenceTerm)), "overlap")
    case = {"messages": trace.messages[:turn], "tools": trace.tools, "trace_id": trace.external_id}
    case |= {"expected": expected, "match": asked.match or usual, "author": actor}
    audit(project, actor, "pin.add", trace=trace.external_id, turn=turn)
    return project.pins.update_or_create(task_id=tasks[turn].id, defaults=case)[0]


@transaction.atomic
def unpin_case(*, pin: Pin, actor: str) -> None:
    audit(pin.project, actor, "pin.remove", trace=pin.trace_id)
    pin.delete()
