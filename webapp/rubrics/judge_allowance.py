"""Limits what one piece of work may spend on the judge, within the project's daily budget."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from learning.errors import UserError
from learning.rewards.judge_usage import Usage


@dataclass(frozen=True)
class JudgeAllowance:
    """Calls are limited as well as tokens, since some providers report no tokens."""

    calls: int
    tokens: int
    spent: Usage = field(default_factory=Usage)

    def check(self) -> None:
        """Raise UserError if no more requests may be sent."""
        if self.spent.calls >= self.calls or self.spent.tokens >= self.tokens:
            raise UserError(
                f"This needs more of the judge than the {self.calls:,} calls or {self.tokens:,} "
                "tokens that it is allowed. Use fewer judged terms, or start it again: the "
                "judge's replies so far are cached."
            )


_allowance = ContextVar[JudgeAllowance | None]("judge_allowance", default=None)


@contextmanager
def judge_allowance(*, calls: int, tokens: int) -> Iterator[None]:
    """Make all the judges that are built in this block share one allowance."""
    token = _allowance.set(JudgeAllowance(calls, tokens))
    try:
        yield
    finally:
        _allowance.reset(token)


def current_allowance() -> JudgeAllowance | None:
    return _allowance.get()
