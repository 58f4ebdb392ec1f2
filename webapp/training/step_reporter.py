"""Stores each step that the trainer reports, for the run's pages and the rubric editor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from learning.training.group_records import group_record
from learning.training.groups import Group
from learning.training.records import StepMetrics
from learning.types.records import Record
from webapp.projects.models import Project
from webapp.rubrics.actions import keep_rollouts
from webapp.training.actions import record_step
from webapp.training.models import Run
from webapp.training.own_loop_queue import DatabaseChannel

_REPLIES_FOR_THE_EDITOR = 8

_R = TypeVar("_R", bound=Record)


@dataclass(frozen=True)
class StepReporter:
    """The trainer's `report` callback for one run."""

    run: Run
    own_loop_channel: DatabaseChannel | None

    def __call__(
        self, stage: str, step: int, steps: int, metrics: StepMetrics, groups: Sequence[Group]
    ) -> None:
        project = self.run.project
        _keep_a_group_for_the_editor(project, groups)

        records = [group_record(group) for group in groups]
        if self.own_loop_channel:
            records = masked(project, records)
            metrics.reserved_groups = self.own_loop_channel.reserved_groups
        record_step(
            run=self.run, stage=stage, step=step, steps=steps, metrics=metrics, groups=records
        )


def masked(project: Project, records: Sequence[_R]) -> list[_R]:
    """Mask the records of an own loop, whose text did not pass through ingest as traces do."""
    masker = project.masker
    return [record.model_validate(masker.value(record.as_json())) for record in records]


def _keep_a_group_for_the_editor(project: Project, groups: Sequence[Group]) -> None:
    """Keep the commonest replies of the most varied group, on which a rubric can be tried."""
    reply_groups = [
        group for group in groups if group.rollouts and not group.rollouts[0].trajectory
    ]
    if not reply_groups:
        return

    most_varied = max(reply_groups, key=lambda group: len(group.rollouts))
    by_count = sorted(most_varied.rollouts, key=lambda rollout: rollout.count, reverse=True)
    texts = [rollout.text for rollout in by_count[:_REPLIES_FOR_THE_EDITOR]]

    task = most_varied.task
    sample = {
        "trace_id": task.trace_id,
        "messages": task.prompt.messages,
        "reference": task.reference.text,
        "replies": list(dict.fromkeys(texts)),
    }
    keep_rollouts(project=project, sample=sample)
