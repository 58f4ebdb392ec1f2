"""What a learning curve stores. It holds numbers only, and none of a trace's text."""

from statistics import fmean

from pydantic import Field

from learning.stats.intervals import wilson_interval
from learning.stats.learning_curve import Verdict
from learning.types.records import Record


class CurvePoint(Record):
    """The warm start's scores after training on some of the labels."""

    labels: int
    conversations: int
    examples: int
    validation_tasks: int
    scores: list[float | None]
    """One for each validation conversation or group. It is None where scoring failed."""

    @property
    def known_scores(self) -> list[float]:
        return [score for score in self.scores if score is not None]

    @property
    def quality(self) -> float:
        return fmean(self.known_scores)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = wilson_interval(self.quality, len(self.known_scores))
        # At a quality of 0 or 1, rounding can leave an end just on the wrong side of it.
        return max(0.0, min(low, self.quality)), min(1.0, max(high, self.quality))


class CurveEstimate(Record):
    """What more labels would add to the last point's quality."""

    more_labels: int
    gain: float
    interval: tuple[float, float] = Field(description="The gain's 95% interval.")
    validation_units: int = Field(description="The conversations or groups scored at every point.")
    verdict: Verdict
