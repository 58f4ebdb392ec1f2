"""Pinned cases, which every challenger must pass."""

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
from webapp.traces.lookups import find_trace
from webapp.traces.models import Source, Trace
from webapp.traces.verdicts import verdicts_on

_MAX_PINS = 500


class PinRequest(BaseModel):
    trace_id: Name = Field(min_length=1)
    turn: Count | None = Field(
        None,
        description="Default: the turn that the id names, or the last.",
    )
    expected: str = Field("", description="Default: a reviewer's correction, or the reply itself.")
    match: Literal["meaning", "exact", "contains", "overlap"] | None = Field(
        None,
        description="Default: as the rubric's reference term.",
    )


@transaction.atomic
def pin_case(*, project: Project, request: PinRequest, actor: str) -> Pin:
    """Pin one turn of a trace. A turn that is pinned already gets the new expected reply."""
    project.lock()
    trace, turn_named_by_id = find_trace(project, request.trace_id)
    if trace is None:
        raise UserError(f"There is no trace {request.trace_id}.")

    task_ids = prompt_ids(trace.messages)
    if request.turn is not None:
        turn = request.turn
    elif turn_named_by_id is not None:
        turn = turn_named_by_id
    else:
        turn = max(task_ids, default=0)
    if turn not in task_ids:
        raise UserError(
            f"Message {turn} is not a reply: this conversation's are at {list(task_ids)}.",
        )

    expected = request.expected.strip() or _right_reply(trace, turn)
    if not expected:
        raise UserError("A pinned case needs the text of a right reply: correct this one first.")
    if project.pins.count() >= _MAX_PINS:
        raise Conflict(f"A project has at most {_MAX_PINS} pinned cases: remove one first.")

    default_match = current_rubric(project).rubric.reference_term.match
    audit(project, actor, "pin.add", trace=trace.external_id, turn=turn)
    pin, _ = project.pins.update_or_create(
        task_id=task_ids[turn],
        defaults={
            "trace_id": trace.external_id,
            "messages": trace.messages[:turn],
            "tools": trace.tools,
            "expected": expected,
            "match": request.match or default_match,
            "author": actor,
        },
    )
    return pin


def _right_reply(trace: Trace, turn: int) -> str:
    """Return the recorded reply's text or, if a reviewer flagged it bad, the correction's."""
    verdict = verdicts_on(trace, [Source.REVIEWER])[turn]
    reply = verdict.correction if verdict.bad else Reply.of(trace.messages[turn])
    return reply.text if reply else ""


@transaction.atomic
def unpin_case(*, pin: Pin, actor: str) -> None:
    audit(pin.project, actor, "pin.remove", trace=pin.trace_id)
    pin.delete()


def task_of(pin: Pin) -> Task:
    """Build a pin's task, with its turn's request settings and the tools that its calls show."""
    tools = pin.tools
    settings = NO_SETTINGS
    if trace := pin.project.traces.filter(external_id=pin.trace_id).first():
        turn = len(pin.messages)
        settings = trace.settings_by_turn().get(turn) or NO_SETTINGS
        tools = pin.tools or tools_for(trace.conversation, [])

    prompt = Prompt.of(pin.messages, tools, settings)
    reference = Reference(Reply.from_text(pin.expected))
    return Task(pin.task_id, prompt, reference, pin.trace_id)
