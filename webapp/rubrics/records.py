"""Typed forms of the stored calibrations and rollout groups."""

from learning.types.records import ExcerptMessage, Record, TraceExcerpt


class TermMetrics(Record):
    """How well a term told good replies from bad ones in its latest trial."""

    auc: float | None = None
    auc_interval: tuple[float, float] | None = None
    may_be_chance: bool = False
    labels: int = 0
    """The number of labels that it was measured on."""


class DoubtfulTerm(TermMetrics):
    """A term that may be no better than chance. One that nobody has measured has no metrics."""

    name: str
    kind: str


class RolloutSample(TraceExcerpt):
    """A prompt from training, with its reference and the policy's most common replies."""

    messages: list[ExcerptMessage]
    reference: str | None = None
    replies: list[str]
