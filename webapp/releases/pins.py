"""Cases that every challenger must pass."""

from typing import Literal

from django.db import transaction
from pydantic import BaseModel, Field

from learning.datasets.task_ids import prompt_ids
from learning.environments.tool_schemas import tools_for
from learning.errors import UserError
from learning.formats.native import Count, Name
from learning.types import Prompt, Reference, Reply, Task
from learning.types.prompt import NO_SETTINGS
from webapp.core.errors import Conflict
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.releases.models import Pin
from webapp.rubrics.models import current_rubric
from webapp.traces.lookups import find
from webapp.traces.models import Source
from webapp.traces.verdicts import verdicts_on

_MOST_PINS = 500


class PinRequest(BaseModel):
    trace_id: Name = Field(min_length=1)
    turn: Count | None = Field(
        None, description="Default: the turn that the id names, or the last."
    )
    expected: str = Field("", description="Default: a reviewer's correction, or the reply itself.")
    match: Literal["meaning", "exact", "contains", "overlap"] | None = Field(
        None, description="Default: as the rubric's reference term."
    )


@transaction.atomic
def pin_case(*, project: Project, asked: PinRequest, actor: str) -> Pin:
    project.lock()
    trace, named = find(project, asked.trace_id)
    if trace is None:
        raise UserError(f"There is no trace {asked.trace_id}.")
    tasks = prompt_ids(trace.messages)
    turn = next((it for it in (asked.turn, named) if it is not None), max(tasks, default=0))
    if turn not in tasks:
        raise UserError(f"Message {turn} is not a reply: this conversation's are at {[*tasks]}.")
    verdict = verdicts_on(trace, [Source.REVIEWER])[turn]
    right = verdict.correction if verdict.bad else Reply.of(trace.messages[turn])
    if not (expected := asked.expected.strip() or (right and right.text)):
        raise UserError("A pinned case needs the text of a right reply: correct this one first.")
    if project.pins.count() >= _MOST_PINS:
        raise Conflict(f"A project has at most {_MOST_PINS} pinned cases: remove one first.")
    usual = current_rubric(project).rubric.reference_term.match
    case = {"messages": trace.messages[:turn], "tools": trace.tools, "trace_id": trace.external_id}
    case |= {"expected": expected, "match": asked.match or usual, "author": actor}
    audit(project, actor, "pin.add", trace=trace.external_id, turn=turn)
    return project.pins.update_or_create(task_id=tasks[turn], defaults=case)[0]


def task_of(pin: Pin) -> Task:
    """The task has the request settings of the pinned turn, and the tools that its calls show."""
    trace = pin.project.traces.filter(external_id=pin.trace_id).first()
    settings = trace.settings_by_turn().get(len(pin.messages)) if trace else None
    tools = tools_for(trace.conversation, []) if trace and not pin.tools else pin.tools
    prompt = Prompt.of(pin.messages, tools, settings or NO_SETTINGS)
    return Task(pin.task_id, prompt, Reference(Reply.from_text(pin.expected)), pin.trace_id)


@transaction.atomic
def unpin_case(*, pin: Pin, actor: str) -> None:
    audit(pin.project, actor, "pin.remove", trace=pin.trace_id)
    pin.delete()
