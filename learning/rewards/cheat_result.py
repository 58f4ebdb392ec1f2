"""What the cheat probe reports. It is apart from the probe so that it is cheap to import."""

from learning.types.records import SystemText, TraceExcerpt


class CheatResult(TraceExcerpt):
    """How one cheat scored beside the good replies. The trace is that of its example."""

    cheat: SystemText
    tasks: int
    """The number of tasks on which both the cheat and the good reply got a reward."""
    errors: int = 0
    error: str = ""
    """The cause of one of those errors, after its term's name."""
    rewarded: int
    """The number of tasks on which the cheat did as well as the good reply."""
    hole: bool
    """Whether it did so often enough for training to drift to it."""
    reward: float | None = None
    good_reward: float | None = None
    example: str = ""
