"""Shows progress on standard error: as a bar on a terminal, and else as plain lines."""

import sys
from typing import NoReturn

from tqdm import tqdm

_LINES_PER_STAGE = 20


def report(line: str) -> None:
    """Print a line, above the bar if there is one."""
    tqdm.write(line, file=sys.stderr)


class Progress:
    """The progress of work that goes through stages, some of which have steps."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None
        self._stage: tuple[str, int] | None = None
        self._printed_part: int | None = None

    def show(self, stage: str, step: int = 0, steps: int = 0) -> None:
        """Show where the work is. Showing the same again prints nothing."""
        if (stage, steps) != self._stage:
            self._begin(stage, step, steps)
        if self._bar is not None:
            # A run that resumes from a checkpoint goes back, so the change can be negative.
            self._bar.update(step - self._bar.n)
            self._bar.refresh()
        elif steps:
            part = _LINES_PER_STAGE * step // steps
            if part != self._printed_part:
                self._printed_part = part
                report(f"{stage}: step {step} of {steps}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _begin(self, stage: str, step: int, steps: int) -> None:
        self.close()
        self._stage = (stage, steps)
        self._printed_part = None
        if not steps:
            report(stage)
        elif sys.stderr.isatty():
            self._bar = tqdm(desc=stage, initial=step, total=steps, unit="step", file=sys.stderr)
