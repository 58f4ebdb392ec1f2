"""Keeps the judge's calls and tokens in a run's summary while the run goes on."""

from learning.rewards.judge_usage import Usage
from webapp.training.models import Run
from webapp.training.records import RunSummary


class JudgeSpending:
    """Adds what one attempt at a run takes of the judge to what earlier attempts took."""

    def __init__(self, run: Run, summary: RunSummary, usage: Usage) -> None:
        self._run = run
        self._summary = summary
        self._earlier = summary.model_copy()
        self._usage = usage

    def store(self) -> None:
        """Bring the summary up to date, in memory and in the database."""
        summary = self._summary
        calls = self._earlier.judge_calls + self._usage.calls
        if calls == summary.judge_calls:
            return

        summary.judge_calls = calls
        summary.judge_tokens = self._earlier.judge_tokens + self._usage.tokens
        summary.judge_cached_tokens = self._earlier.judge_cached_tokens + self._usage.cached_tokens
        self._run.update_if_held(summary=summary.as_json())
