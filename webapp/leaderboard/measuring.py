"""Measures any candidates on the same held-out tasks: quality, latency and cost."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median
from typing import Any

from django.db import transaction

from learning.errors import UserError
from learning.rewards.grader import PASS_MARK, Grader
from learning.rewards.score import Score
from learning.rewards.terms import JudgeTerm
from learning.stats.pass_rate import rate
from learning.types import Answer, Task
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.core.logs import without_secrets
from webapp.deployments.models import Candidate, champion_of
from webapp.deployments.serving import ServedCandidate
from webapp.evals.evaluator import MOST_FAILURES, Attempt, Evaluator
from webapp.leaderboard.actions import BoardRequest
from webapp.leaderboard.models import Leaderboard
from webapp.releases import held_out
from webapp.releases.paired import is_own_reference
from webapp.releases.status import MIN_TASKS
from webapp.rubrics.grading import build_grader

_TIMED = 7
_SECONDS_A_DAY = 86_400


def fill(board: Leaderboard) -> None:
    project = board.project
    asked = BoardRequest(**board.asked)
    rubric = board.rubric_version.rubric
    candidates = [project.candidates.get(name=name) for name in asked.candidates]
    chosen = held_out.choose(project, candidates, str(board.pk), with_sample=True)
    drawn = [task for task in chosen.referenced if task.id in chosen.drawn]
    kinds = {"drawn references": drawn, "picked references": chosen.referenced}
    basis = next((name for name, it in kinds.items() if len(it) >= MIN_TASKS), "the rubric")
    grader = build_grader(project, rubric)
    tasks = [*(kinds.get(basis) or filter(grader.can_reward, chosen.sample))][: asked.tasks]
    if len(tasks) < MIN_TASKS:
        raise UserError(
            f"Only {len(tasks)} held-out tasks can be scored, and a comparison needs {MIN_TASKS}: "
            "review more conversations."
        )
    # All again after a kill, since the held-out tasks may have changed.
    rows = list[dict[str, Any]]()
    for candidate in candidates:
        if not board.update_if_held(rows=rows):
            return
        about = {"name": candidate.name, "external": candidate.endpoint.external, "basis": basis}
        try:
            rows.append(about | _measure(candidate, tasks, grader, asked, basis in kinds))
        except UserError as error:
            rows.append(about | {"error": without_secrets(storable_text(str(error)))})
    with transaction.atomic():
        if board.end(State.DONE, rows=_with_break_even(rows, asked.hourly_price)):
            # Choosing a winner here wears these tasks as a release does.
            held_out.count_use(project=project, tasks=tasks)


def _measure(
    candidate: Candidate, tasks: list[Task], grader: Grader, asked: BoardRequest, referenced: bool
) -> dict[str, Any]:
    evaluator = Evaluator(candidate.project)
    # First alone, before a cache has seen these tasks. The first of all loads the adapter.
    waits = [
        _timed(evaluator, candidate, [task], most_failures=1)[1] for task in tasks[: 1 + _TIMED]
    ][1:]
    evaluator.usages.clear()
    attempts, seconds = _timed(evaluator, candidate, tasks)
    row = _costs(candidate, evaluator.usages, len(tasks), seconds, asked.hourly_price)
    answers = _answers(attempts)
    by_rubric = _scores(grader, answers, referenced=False)
    greedy = _passes(tasks, attempts, _scores(grader, answers, True) if referenced else by_rubric)
    repeated = [task for task in tasks for _ in range(asked.samples)]
    sampled = evaluator.attempts(candidate, repeated, sampled=True)
    passes = _passes(repeated, sampled, _scores(grader, _answers(sampled), referenced))
    names = candidate.known_as if candidate == champion_of(candidate.project) else {candidate.name}
    own = (is_own_reference(task, names) for task in tasks)
    values = {
        answer.task.id: [score.value]
        for answer, score in zip(answers, by_rubric, strict=True)
        if score.value is not None
    }
    return row | {
        "accuracy": _rate(tasks, greedy, fmean),
        "own_references": sum(own) if referenced else 0,
        "judge_calls": _judge_calls(candidate),
        "rubric": _rate(tasks, values, fmean),
        "pass_1": _rate(tasks, passes, fmean),
        "pass_k": _rate(tasks, passes, any),
        "dropped": sum(bool(attempt.dropped) for attempt in attempts),
        "latency_ms": round(1000 * median(waits)),
    }


def _rate(
    tasks: Sequence[Task], results: Mapping[str, Sequence[float]], summary: Callable[..., float]
) -> dict[str, object] | None:
    """Summarise each task's results, and then count each conversation or group once."""
    units = defaultdict[str, list[float]](list)
    for task in tasks:
        if task.id in results:
            units[task.unit].append(summary(results[task.id]))
    found = rate([fmean(own) for own in units.values()])
    return found and found | {"tasks": len(results), "units": len(units)}


def _timed(
    evaluator: Evaluator, candidate: Candidate, tasks: list[Task], **options: Any
) -> tuple[list[Attempt], float]:
    started = time.perf_counter()
    return evaluator.attempts(candidate, tasks, **options), time.perf_counter() - started


def _answers(attempts: Sequence[Attempt]) -> list[Answer]:
    return [attempt.answer for attempt in attempts if attempt.answer]


def _scores(grader: Grader, answers: list[Answer], referenced: bool) -> list[Score]:
    if referenced:
        return grader.score(grader.rubric.reference_term, answers)
    return [it.overall for it in grader.grade(answers, ranked=False)]


def _passes(
    tasks: Sequence[Task], attempts: Sequence[Attempt], scores: list[Score]
) -> dict[str, list[bool]]:
    """By task. The candidate's failure is a miss; a judge's or the environment's is left out."""
    answers = _answers(attempts)
    found = defaultdict(list)
    if len(errors := [score.error for score in scores if score.error]) > MOST_FAILURES * len(
        scores
    ):
        raise UserError(f"{len(errors)} of {len(scores)} replies could not be scored. {errors[0]}")
    for answer, score in zip(answers, scores, strict=True):
        if score.value is not None:
            found[answer.task.id].append(score.value >= PASS_MARK)
    for task, attempt in zip(tasks, attempts, strict=True):
        if attempt.error:
            found[task.id].append(False)
    return dict(found)


def _judge_calls(candidate: Candidate) -> int:
    """The most that choosing one reply takes."""
    version = (candidate.selection or {}).get("rubric_version")
    method = candidate.method
    if not (version and method):
        return 0
    terms = candidate.project.rubric_versions.get(number=version).rubric.terms
    return method.samples * sum(
        isinstance(term, JudgeTerm) and term.role != "audit" for term in terms
    )


def _costs(
    candidate: Candidate,
    usages: list[dict[str, Any]],
    tasks: int,
    seconds: float,
    hourly: float | None,
) -> dict[str, Any]:
    """Your own server's is that of the time taken, as if it were always this busy."""
    tokens = {
        name: sum(count for usage in usages if type(count := usage.get(name)) is int) / tasks
        for name in ("prompt_tokens", "completion_tokens")
    }
    cost = ServedCandidate.of(candidate).cost(
        {name: round(1000 * it) for name, it in tokens.items()}
    )
    if hourly and not candidate.endpoint.external:
        cost = 1000 * hourly * seconds / tasks / 3600
    elif not usages:
        cost = None
    return tokens | {"cost": cost, "most_a_day": round(_SECONDS_A_DAY * tasks / seconds)}


def _with_break_even(rows: list[dict[str, Any]], hourly: float | None) -> list[dict[str, Any]]:
    """The requests a day at which a provider's bill equals that of a server that is always on."""
    return [
        row | {"break_even": round(1000 * 24 * hourly / row["cost"])}
        if hourly and row["external"] and row.get("cost")
        else row
        for row in rows
    ]
