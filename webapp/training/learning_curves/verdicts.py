"""Puts a finished curve's verdict into one sentence."""

from learning.stats.learning_curve import LEAST_TELLING_QUALITY, WORTHWHILE_GAIN
from webapp.training.models import LearningCurve


def verdict_in_words(curve: LearningCurve) -> str:
    """Say whether more labels are worth it. A curve that is not done gets an empty string."""
    estimate = curve.parsed_estimate
    if estimate is None:
        return ""
    low, high = estimate.interval
    subject = f"the next {estimate.more_labels}"
    span = f"{100 * low:+.1f} to {100 * high:+.1f}"

    if estimate.verdict == "worth_it":
        return (
            f"More labels look worth it: {subject} should add about "
            f"{100 * estimate.gain:.1f} points ({span})."
        )
    if estimate.verdict == "not_worth_it":
        return (
            f"A few more labels will do little for the warm start: {subject} should add less "
            f"than {100 * WORTHWHILE_GAIN:g} point."
        )

    cause = f"{subject} could change quality by anything from {span} points"
    if curve.parsed_points[-1].quality < LEAST_TELLING_QUALITY:
        cause = "the model gets too little right so far to show a trend"
    elif high < 0:
        cause = "quality fell as labels were added, by chance or because some of them conflict"
    return f"This curve cannot tell whether more labels are worth it: {cause}."
