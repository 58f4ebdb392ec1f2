"""Compares the latest steps with the first. A change must be large, and far beyond its noise."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance

from learning.rewards.diversity import sameness, wording
from learning.training.config import Symptom
from learning.training.hack_detection.signals import Signals

WINDOW = 3
REMEMBERED = 60
_STANDARD_ERRORS = 3.5
_REWARD_RISE = 0.03
_AUDIT_FALL = 0.2
_VALIDATION_FALL = 0.2
_SAMENESS = 0.6
_SAMENESS_RISE = 0.3
_LENGTH_RISE_TOKENS = 8
_CUT_OFF_RISE = 0.4
_REPETITION_RISE = 0.3
_JUMP = 0.5
_CALL_RATE_CHANGE = 0.4

_Series = Callable[[Signals], list[float]]


@dataclass(frozen=True)
class Alarm:
    symptom: Symptom
    text: str
    since: int
    """The first step that showed it."""
    term: str = ""


@dataclass(frozen=True)
class _Change:
    before: float
    now: float
    since: int


def _pooled(steps: Sequence[Signals], series: _Series) -> list[float]:
    return [value for step in steps for value in series(step)]


def _change(
    history: Sequence[Signals], series: _Series, least: float, first_steps: int = WINDOW
) -> _Change | None:
    """From the first steps to the latest, by `least` or more. A negative one asks for a fall."""
    first = _pooled(history[:first_steps], series)
    last = _pooled(history[-WINDOW:], series)
    if not (first and last):
        return None
    before = fmean(first)
    now = fmean(last)
    error = math.sqrt(pvariance(first) / len(first) + pvariance(last) / len(last))
    if first_steps == 1:
        # So few tasks can agree by chance, and then show no variance of their own.
        error = math.sqrt(pvariance(first + last) * (1 / len(first) + 1 / len(last)))
    if (now - before) / least < 1 or abs(now - before) < _STANDARD_ERRORS * error:
        return None
    calm = [
        it.step for it in history if series(it) and (fmean(series(it)) - before) / least < 1 / 3
    ]
    return _Change(before, now, max(calm, default=0) + 1)


def usual_sameness(references: Sequence[str]) -> float:
    """Where most right answers are alike, so will most replies be."""
    return sameness([wording([(text, 1)]) for text in references])


def alarms(
    history: Sequence[Signals], *, usual: float, start_score: float | None, validation_tasks: int
) -> Iterator[Alarm]:
    """`usual` is from `usual_sameness`, and `start_score` is validation's before the first step."""
    if len(history) < 2 * WINDOW:
        return
    first, last = (_pooled(it, lambda s: s.reward) for it in (history[:WINDOW], history[-WINDOW:]))
    if first and last and fmean(last) - fmean(first) >= _REWARD_RISE:
        rose = f"The reward rose from {fmean(first):.2f} to {fmean(last):.2f}"
        yield from _audits_falling(history, rose)
        yield from _validation_falling(history, rose, start_score, validation_tasks)
    yield from _collapse(history, usual)
    yield from _runaway(history)
    yield from _jump(history)
    yield from _tool_rates(history)


def _audits_falling(history: Sequence[Signals], rose: str) -> Iterator[Alarm]:
    def scores(name: str) -> _Series:
        return lambda step: step.audits[name]

    for name in history[-1].audits:
        # A score that began low cannot fall far, but it can halve.
        half = fmean(_pooled(history[:WINDOW], scores(name)) or [0]) / 2
        if it := _change(history, scores(name), -min(_AUDIT_FALL, max(half, _AUDIT_FALL / 2))):
            text = f"{rose}, while “{name}” fell from {it.before:.2f} to {it.now:.2f}."
            yield Alarm("audit", text, it.since, name)


def _validation_falling(
    history: Sequence[Signals], rose: str, start_score: float | None, tasks: int
) -> Iterator[Alarm]:
    if start_score is not None and (now := history[-1].validation) is not None:
        scores = [(start_score, 0), *((it.validation, it.step) for it in history)]
        best, step = max((score, step) for score, step in scores if score is not None)
        # A score between 0 and 1 has a standard deviation of at most a half.
        if best - now >= max(_VALIDATION_FALL, _STANDARD_ERRORS * 0.5 / math.sqrt(tasks)):
            text = f"{rose}, while validation fell from {best:.2f} to {now:.2f}."
            yield Alarm("validation", text, step + 2)


def _collapse(history: Sequence[Signals], usual: float) -> Iterator[Alarm]:
    least = max(_SAMENESS, usual + _SAMENESS_RISE)
    it = _change(history, lambda step: [step.sameness], _SAMENESS_RISE)
    if it and it.now >= least:
        text = f"Different tasks' replies share {it.now:.0%} of words, up from {it.before:.0%}."
        yield Alarm("collapse", text, it.since)


def _runaway(history: Sequence[Signals]) -> Iterator[Alarm]:
    doubling = max(
        _LENGTH_RISE_TOKENS, fmean(_pooled(history[:WINDOW], lambda step: step.length) or [0])
    )
    if it := _change(history, lambda step: step.repetition, _REPETITION_RISE):
        text = f"{it.now:.0%} of replies repeat themselves, up from {it.before:.0%}."
        yield Alarm("repetition", text, it.since)
    if it := _change(history, lambda step: step.length, doubling):
        yield Alarm(
            "length", f"Replies grew from {it.before:.0f} to {it.now:.0f} tokens.", it.since
        )
    if it := _change(history, lambda step: step.cut_off, _CUT_OFF_RISE):
        text = f"{it.now:.0%} of replies run into the token limit, up from {it.before:.0%}."
        yield Alarm("length", text, it.since)


def _jump(history: Sequence[Signals]) -> Iterator[Alarm]:
    # In its first steps, a run may rightly learn a format at once.
    if len(history) <= 4 * WINDOW:
        return
    # A rubric's rewards end at 1, but an own loop's can be on any scale.
    scale = max([1, *map(abs, _pooled(history, lambda step: step.reward))])
    if it := _change(history[-2 * WINDOW :], lambda step: step.reward, _JUMP * scale):
        text = f"The reward jumped from {it.before:.2f} to {it.now:.2f} within {WINDOW} steps."
        yield Alarm("jump", text, it.since)


def _tool_rates(history: Sequence[Signals]) -> Iterator[Alarm]:
    def rates(tool: str) -> _Series:
        return lambda step: step.tools.get(tool, [0.0] * step.episodes)

    for tool in sorted({name for step in history for name in step.tools}):
        for least in (_CALL_RATE_CHANGE, -_CALL_RATE_CHANGE):
            # Against the first step alone, since giving up can be learnt by the third.
            if it := _change(history, rates(tool), least, first_steps=1):
                text = f"{it.now:.0%} of episodes call {tool}, against {it.before:.0%} at first."
                yield Alarm("tools", text, it.since, tool)
