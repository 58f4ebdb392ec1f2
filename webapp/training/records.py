"""The JSON that runs and forecasts store. `learning.training.records` has the trainer's part.

Every field has a default, since earlier releases stored fewer of them, and a job fills them in as
it goes.
"""

from typing import Annotated, Any, Self

from pydantic import Field

from learning.training.records import Suspect, TimeEstimate, TrainingSummary
from learning.types.records import Record


class PreflightSummary(Record):
    """What the checks of a run's servers found, in one line for each finding."""

    passed: list[str] = []
    warnings: list[str] = []


class RunSummary(TrainingSummary):
    """What a run or a forecast trains on, what it leaves out, and how it went."""

    # The gathered data.
    tasks: int = 0
    synthetic: int = 0
    episodes: int = 0
    next_actions: int = 0
    """The tasks at an agent's recorded turns."""
    corrections: int = 0
    flags: int = 0
    sources: dict[str, int] = {}
    """The number of labels from each source."""
    validation_labels: int = 0
    outdated_labels: int = 0
    """The labels that are from an older system prompt or older tools."""
    teacher_replies: Annotated[int, Field(alias="demonstrations")] = 0
    unscored_teacher_replies: Annotated[int, Field(alias="unscored_teacher")] = 0
    reserved_turns: Annotated[int, Field(alias="guarded")] = 0
    """The turns that are left out, since validation or held-out data has the same prompt."""
    not_text: int = 0
    """The turns that are left out, since they hold images or tools are turned off."""
    began_again: bool = False
    """Whether checkpoints from an earlier release had to be thrown away."""

    # The plan.
    sft_examples: Annotated[int, Field(alias="supervised")] = 0
    constrained: int = 0
    """The tasks that have a schema or a forced call."""
    unusable: int = 0
    """The sum of `too_long` and `refused`."""
    too_long: int | None = None
    refused: int = 0
    refusal: str = ""
    """One cause for which the chat template refused a task."""
    learned_term_unfit: bool = False

    # Sampling.
    rollouts: str | None = None
    """The resolved setting of that name."""
    sampler: str = ""
    """What samples, in words."""
    served_context: int | None = None
    preflight: PreflightSummary | None = None
    padded: bool = False
    """An earlier release's way to say that the plain backend trained."""

    # What scoring has taken of the judge, over all attempts.
    judge_calls: int = 0
    judge_tokens: int = 0
    judge_cached_tokens: int = 0
    """The part of `judge_tokens` that the provider read from its prefix cache."""

    # Only a forecast has these.
    estimate: TimeEstimate | None = None
    rewarded_cheats: Annotated[list[str] | None, Field(alias="holes")] = None
    """The cheats that the rubric rewards. None if it has not been probed."""

    @property
    def too_long_count(self) -> int:
        """Return `too_long`, which an earlier release counted only as part of `unusable`."""
        return self.unusable if self.too_long is None else self.too_long

    @property
    def lacks_probe(self) -> bool:
        """Say whether a forecast looked for the rubric's probe for cheats, and found none."""
        return "rewarded_cheats" in self.model_fields_set and self.rewarded_cheats is None

    @property
    def uses_plain_backend(self) -> bool:
        return self.padded or self.backend.startswith("plain")

    @property
    def sources_in_words(self) -> str:
        return ", ".join(f"{source} labels: {count}" for source, count in self.sources.items())

    def updated_with(self, summary: TrainingSummary) -> Self:
        """Return a copy with the fields that the trainer has filled in."""
        return self.model_validate(self.as_json() | summary.as_json())


class AdapterLineage(Record):
    """What made a run's adapters. Each field becomes the `Adapter` field of its name."""

    base_revision: str = ""
    task_ids: list[str] = []
    user_keys: list[str] = []
    sft_example_ids: Annotated[list[str], Field(alias="taught")] = []
    config: dict[str, Any] = {}
    """The resolved `TrainingConfig`."""


class RunAlarm(Record):
    """Why the hack watch stopped a run. The first four fields are those of the watch's `Alarm`."""

    symptom: str = ""
    text: str = ""
    since: int = 0
    term: str = ""
    suspects: list[Suspect] = []
    healthy_step: int = 0
    """The last checkpoint from before the hack began."""
    restarted_as: int | None = None
    """The number of the run that went on from that checkpoint."""


class StoredAlarm(RunAlarm):
    """An alarm, with what a restart needs to publish the healthy checkpoint as an adapter."""

    lineage: AdapterLineage = AdapterLineage()

    def without_lineage(self) -> RunAlarm:
        fields = self.as_json()
        fields.pop("lineage", None)
        return RunAlarm.model_validate(fields)
