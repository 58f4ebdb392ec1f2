"""The JSON that online evals store."""

from learning.types.records import Record


class RuleCalibration(Record):
    """How a rule's flags agree with reviewers' verdicts on the same replies."""

    good: int
    """The number of replies that reviewers passed."""
    good_flagged: int
    """How many of those the rule flagged bad."""
    bad: int
    """The number of replies that reviewers failed."""
    bad_flagged: int
    kappa: float | None
    kappa_interval: tuple[float, float] | None
    auc: float | None
    auc_interval: tuple[float, float] | None
    may_be_chance: bool
