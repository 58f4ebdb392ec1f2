"""Stops a run at an alarm, and keeps the adapter from before the hack began."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from learning.errors import Paused
from learning.models import lora
from learning.training.checkpoint import Checkpoint
from learning.training.config import Symptom
from learning.training.groups import Group
from learning.training.hack_detection.detectors import Alarm, find_alarms, usual_sameness
from learning.training.hack_detection.suspects import find_suspects
from learning.training.records import Suspect
from learning.types import Task

_REFERENCES_COMPARED = 20_000


class HackSuspected(Paused):
    """The hack watch has stopped the run. `healthy_adapter` is from before the hack began."""

    def __init__(
        self, alarm: Alarm, suspects: list[Suspect], healthy_step: int, healthy_adapter: Path
    ) -> None:
        super().__init__("hack", alarm.text)
        self.alarm = alarm
        self.suspects = suspects
        self.healthy_step = healthy_step
        self.healthy_adapter = healthy_adapter


@dataclass(frozen=True)
class HackWatch:
    """Watches the signals that a run's checkpoint gathers."""

    checkpoint: Checkpoint
    reference_sameness: float
    validation_tasks: int
    unwatched: Collection[Symptom]
    export: Callable[[lora.Weights], Path]
    """Writes weights as an adapter, and returns its folder."""

    def check(self, groups: Sequence[Group]) -> None:
        """Raise `HackSuspected` at an alarm, after exporting the last healthy checkpoint."""
        state = self.checkpoint.state
        weights_at = self.checkpoint.weights_at
        alarms = find_alarms(
            state.signals,
            reference_sameness=self.reference_sameness,
            start_score=state.start_score,
            validation_tasks=self.validation_tasks,
        )
        for alarm in alarms:
            if alarm.symptom in self.unwatched:
                continue
            # The weights saved at step N produced the rollouts of step N + 1.
            healthy_steps = [step for step in weights_at if step + 1 < alarm.since]
            step = max(healthy_steps, default=0)
            adapter = self.export(weights_at[step])
            raise HackSuspected(alarm, find_suspects(alarm, groups), step, adapter)


def sameness_of_references(tasks: Sequence[Task]) -> float:
    """Return how alike right replies are, which a healthy policy's may be too."""
    texts = [task.reference.text for task in tasks[-_REFERENCES_COMPARED:]]
    return usual_sameness([text for text in texts if text is not None])
