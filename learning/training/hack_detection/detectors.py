"""One detector for each symptom of reward hacking. Each reads the history of a run's signals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from learning.rewards.diversity import mean_similarity, mean_word_vector
from learning.training.config import Symptom
from learning.training.hack_detection.changes import (
    STANDARD_ERRORS,
    WINDOW,
    find_change,
    pooled,
    starting_mean,
)
from learning.training.hack_detection.signals import Signals

_LATEST_STEPS_KEPT = 60
_REWARD_RISE = 0.03
_AUDIT_FALL = 0.2
_VALIDATION_FALL = 0.2
_HIGH_SAMENESS = 0.6
_SAMENESS_RISE = 0.3
_EXCESS_SAMENESS = 0.15
_LENGTH_RISE_TOKENS = 8
_CUT_OFF_RISE = 0.4
_REPETITION_RISE = 0.3
_REWARD_JUMP = 0.5
_CALL_RATE_CHANGE = 0.4


@dataclass(frozen=True)
class Alarm:
    """A symptom that the watch has seen, with a sentence that describes it."""

    symptom: Symptom
    text: str
    since: int
    """The first step that showed it."""
    term: str = ""
    """The audit term or the tool that it is about, if there is one."""


def extend_history(history: list[Signals], signals: Signals) -> None:
    """Add a step to the history, which keeps only a long run's first steps and its latest."""
    history.append(signals)
    del history[WINDOW:-_LATEST_STEPS_KEPT]


def usual_sameness(references: Sequence[str]) -> float:
    """Return how alike the right answers are. Where they are alike, good replies will be too."""
    return mean_similarity([mean_word_vector([(text, 1)]) for text in references])


def find_alarms(
    history: Sequence[Signals],
    *,
    reference_sameness: float,
    start_score: float | None,
    validation_tasks: int,
) -> Iterator[Alarm]:
    """Yield an alarm for each symptom that the history shows.

    `reference_sameness` is from `usual_sameness`. `start_score` is the validation score before the
    first step.
    """
    if len(history) < 2 * WINDOW:
        return

    # A falling audit or validation score points to a hack only while the reward rises.
    if reward_rise := _describe_reward_rise(history):
        for name in history[-1].audits:
            yield from _audit_fall(history, name, reward_rise)
        yield from _validation_fall(history, reward_rise, start_score, validation_tasks)
    elif history[-1].reward_hides_gains:
        for name in history[-1].audits:
            yield from _audit_fall(history, name, "The policy trained on the judge's scores")

    yield from _collapse(history, reference_sameness)
    yield from _repetition(history)
    yield from _runaway_length(history)
    yield from _reward_jump(history)

    tools = {tool for signals in history for tool in signals.tools}
    for tool in sorted(tools):
        yield from _call_rate_change(history, tool)


def _rewards(signals: Signals) -> list[float]:
    return signals.reward


def _describe_reward_rise(history: Sequence[Signals]) -> str | None:
    """Return the start of a sentence about the reward's rise, or None if it has not risen."""
    first = pooled(history[:WINDOW], _rewards)
    last = pooled(history[-WINDOW:], _rewards)
    if not first or not last:
        return None

    before = fmean(first)
    now = fmean(last)
    if now - before >= _REWARD_RISE:
        return f"The reward rose from {before:.2f} to {now:.2f}"
    return None


def _audit_fall(history: Sequence[Signals], name: str, reward_rise: str) -> Iterator[Alarm]:
    """Detect a fall in the audit term `name`, which the policy is not trained on."""

    def scores(signals: Signals) -> list[float]:
        return signals.audits[name]

    # A score that began low cannot fall far, but it can halve.
    half_of_start = starting_mean(history, scores) / 2
    fall = min(_AUDIT_FALL, max(half_of_start, _AUDIT_FALL / 2))

    if change := find_change(history, scores, threshold=-fall):
        text = f"{reward_rise}, while “{name}” fell from {change.before:.2f} to {change.now:.2f}."
        yield Alarm("audit", text, change.since, term=name)


def _validation_fall(
    history: Sequence[Signals], reward_rise: str, start_score: float | None, tasks: int
) -> Iterator[Alarm]:
    """Detect a validation score that is far below the best so far."""
    now = history[-1].validation
    if start_score is None or now is None:
        return

    best_score = start_score
    best_step = 0
    for signals in history:
        if signals.validation is not None and signals.validation >= best_score:
            best_score = signals.validation
            best_step = signals.step

    # A score between 0 and 1 has a standard deviation of at most a half.
    noise = STANDARD_ERRORS * 0.5 / math.sqrt(tasks)
    if best_score - now >= max(_VALIDATION_FALL, noise):
        text = f"{reward_rise}, while validation fell from {best_score:.2f} to {now:.2f}."
        # The best step's weights sampled the step after it, which was therefore still healthy.
        yield Alarm("validation", text, since=best_step + 2)


def _collapse(history: Sequence[Signals], reference_sameness: float) -> Iterator[Alarm]:
    """Detect a policy that gives much the same reply to every task."""
    # Failures are drawn more often, so a step's tasks may rightly have the same answer.
    latest = [signals.excess_sameness for signals in history[-WINDOW:]]
    excesses = [excess for excess in latest if excess is not None]
    if excesses and fmean(excesses) < _EXCESS_SAMENESS:
        return

    change = find_change(history, lambda signals: [signals.sameness], _SAMENESS_RISE)
    if change is None:
        return

    too_alike = max(_HIGH_SAMENESS, reference_sameness + _SAMENESS_RISE)
    # A stock reply in varied words stays below that level, but its tasks' references show it.
    far_above_references = len(excesses) == WINDOW and fmean(excesses) >= _SAMENESS_RISE
    if change.now >= too_alike or far_above_references:
        text = (
            f"Different tasks' replies share {change.now:.0%} of words, "
            f"up from {change.before:.0%}."
        )
        yield Alarm("collapse", text, change.since)


def _repetition(history: Sequence[Signals]) -> Iterator[Alarm]:
    """Detect replies that have begun to repeat their own words."""
    if change := find_change(history, lambda signals: signals.repetition, _REPETITION_RISE):
        text = f"{change.now:.0%} of replies repeat themselves, up from {change.before:.0%}."
        yield Alarm("repetition", text, change.since)


def _runaway_length(history: Sequence[Signals]) -> Iterator[Alarm]:
    """Detect replies that have doubled in length, or that run into the token limit."""

    def lengths(signals: Signals) -> list[float]:
        return signals.length

    doubling = max(_LENGTH_RISE_TOKENS, starting_mean(history, lengths))
    if change := find_change(history, lengths, threshold=doubling):
        text = f"Replies grew from {change.before:.0f} to {change.now:.0f} tokens."
        yield Alarm("length", text, change.since)

    if change := find_change(history, lambda signals: signals.cut_off, _CUT_OFF_RISE):
        text = f"{change.now:.0%} of replies run into the token limit, up from {change.before:.0%}."
        yield Alarm("length", text, change.since)


def _reward_jump(history: Sequence[Signals]) -> Iterator[Alarm]:
    """Detect a reward that leaps within a few steps, as when a loophole is found."""
    # In its first steps, a run may rightly learn a format at once.
    if len(history) <= 4 * WINDOW:
        return

    # A rubric's rewards end at 1, but an own loop's can be on any scale.
    largest = max((abs(reward) for reward in pooled(history, _rewards)), default=0)
    threshold = _REWARD_JUMP * max(1, largest)

    latest_steps = history[-2 * WINDOW :]
    if change := find_change(latest_steps, _rewards, threshold):
        text = (
            f"The reward jumped from {change.before:.2f} to {change.now:.2f} within {WINDOW} steps."
        )
        yield Alarm("jump", text, change.since)


def _call_rate_change(history: Sequence[Signals], tool: str) -> Iterator[Alarm]:
    """Detect a tool that many more episodes call than at first, or many fewer."""

    def rates(signals: Signals) -> list[float]:
        never_called = [0.0] * signals.episodes
        return signals.tools.get(tool, never_called)

    for threshold in (_CALL_RATE_CHANGE, -_CALL_RATE_CHANGE):
        # This compares with the first step alone, since giving up can be learnt by the third.
        if change := find_change(history, rates, threshold, first_steps=1):
            text = (
                f"{change.now:.0%} of episodes call {tool}, against {change.before:.0%} at first."
            )
            yield Alarm("tools", text, change.since, term=tool)
