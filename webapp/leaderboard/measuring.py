"""Measures any candidates on the same held-out tasks: quality, latency and cost."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from django.db import transaction

from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.score import PASS_MARK, Score
from learning.stats.intervals import wilson_interval
from learning.types import Answer, Task
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.core.logs import without_secrets
from webapp.deployments.models import Candidate, champion_of
from webapp.evals.evaluator import MAX_FAILURE_SHARE, Attempt, Evaluator
from webapp.leaderboard.costs import break_even, max_judge_calls, measure_costs
from webapp.leaderboard.models import Leaderboard
from webapp.leaderboard.records import LeaderboardRate, LeaderboardRequest, LeaderboardRow
from webapp.releases.offline import held_out
from webapp.releases.offline.scoring import is_own_reference
from webapp.releases.status import MIN_TASKS
from webapp.rubrics.grading import build_grader

_TIMED_REQUESTS = 7
_RUBRIC_BASIS = "the rubric"


@dataclass(frozen=True)
class _TestSet:
    """The tasks that every candidate answers, and how a reply is found right."""

    tasks: list[Task]
    basis: str
    grader: Grader

    @property
    def has_references(self) -> bool:
        return self.basis != _RUBRIC_BASIS

    def rubric_scores(self, answers: list[Answer]) -> list[Score]:
        return [grade.overall for grade in self.grader.grade(answers, ranked=False)]

    def pass_scores(self, answers: list[Answer]) -> list[Score]:
        """Score by the references where there are any, and else by the rubric."""
        if self.has_references:
            return self.grader.score(self.grader.rubric.reference_term, answers)
        return self.rubric_scores(answers)


def measure_candidates(leaderboard: Leaderboard) -> None:
    """Measure each candidate in turn, and store the rows as they come."""
    project = leaderboard.project
    request = leaderboard.request
    candidates = [project.candidates.get(name=name) for name in request.candidates]
    test_set = _choose_test_set(leaderboard, candidates)

    # A job that was killed starts from no rows, since the held-out tasks may have changed.
    rows: list[LeaderboardRow] = []
    for candidate in candidates:
        if not leaderboard.update_if_held(rows=[row.as_json() for row in rows]):
            return
        try:
            row = _measure(candidate, test_set, request)
        except UserError as error:
            row = LeaderboardRow(
                name=candidate.name,
                external=candidate.endpoint.external,
                basis=test_set.basis,
                error=without_secrets(storable_text(str(error))),
            )
        rows.append(row)

    for row in rows:
        if request.hourly_price and row.external and row.cost:
            row.break_even = break_even(request.hourly_price, row.cost)
    with transaction.atomic():
        if leaderboard.end(State.DONE, rows=[row.as_json() for row in rows]):
            # Choosing a winner here uses these tasks up, as a release does.
            held_out.count_use(project=project, tasks=test_set.tasks)


def _choose_test_set(leaderboard: Leaderboard, candidates: list[Candidate]) -> _TestSet:
    """Prefer references that were drawn at random, then any references, and then the rubric."""
    project = leaderboard.project
    chosen = held_out.choose_tasks(project, candidates, salt=str(leaderboard.pk), with_sample=True)
    grader = build_grader(project, leaderboard.rubric_version.rubric)

    drawn = [task for task in chosen.referenced if task.id in chosen.drawn]
    if len(drawn) >= MIN_TASKS:
        basis = "drawn references"
        tasks = drawn
    elif len(chosen.referenced) >= MIN_TASKS:
        basis = "picked references"
        tasks = chosen.referenced
    else:
        basis = _RUBRIC_BASIS
        tasks = [task for task in chosen.sample if grader.can_reward(task)]

    tasks = tasks[: leaderboard.request.tasks]
    if len(tasks) < MIN_TASKS:
        raise UserError(
            f"Only {len(tasks)} held-out tasks can be scored, and a comparison needs {MIN_TASKS}: "
            "review more conversations.",
        )
    return _TestSet(tasks, basis, grader)


def _measure(
    candidate: Candidate,
    test_set: _TestSet,
    request: LeaderboardRequest,
) -> LeaderboardRow:
    tasks = test_set.tasks
    evaluator = Evaluator(candidate.project)
    # Latency comes first, before a cache has seen these tasks.
    latency_ms = _median_latency_ms(evaluator, candidate, tasks)

    # One reply to each task, as production asks for it, gives the cost and the accuracy.
    evaluator.usages.clear()
    started = time.perf_counter()
    attempts = evaluator.attempts(candidate, tasks)
    costs = measure_costs(
        candidate,
        usages=evaluator.usages,
        requests=len(tasks),
        seconds=time.perf_counter() - started,
        hourly_price=request.hourly_price,
    )
    answers = _answers(attempts)
    rubric_scores = test_set.rubric_scores(answers)
    pass_scores = test_set.pass_scores(answers) if test_set.has_references else rubric_scores
    passes = _passes_by_task(tasks, attempts, pass_scores)
    rubric_values = {
        answer.task.id: score.value
        for answer, score in zip(answers, rubric_scores, strict=True)
        if score.value is not None
    }

    # Several samples of each task give pass@1 and pass@k.
    repeated_tasks = [task for task in tasks for _ in range(request.samples)]
    samples = evaluator.attempts(candidate, repeated_tasks, sampled=True)
    sample_scores = test_set.pass_scores(_answers(samples))
    sample_passes = _passes_by_task(repeated_tasks, samples, sample_scores)
    any_sample_passes = {task_id: any(results) for task_id, results in sample_passes.items()}

    return LeaderboardRow(
        name=candidate.name,
        external=candidate.endpoint.external,
        basis=test_set.basis,
        accuracy=_rate(tasks, _means(passes)),
        pass_1=_rate(tasks, _means(sample_passes)),
        pass_k=_rate(tasks, any_sample_passes),
        rubric=_rate(tasks, rubric_values),
        own_references=_count_own_references(candidate, test_set),
        dropped=sum(1 for attempt in attempts if attempt.dropped),
        latency_ms=latency_ms,
        prompt_tokens=costs.prompt_tokens,
        completion_tokens=costs.completion_tokens,
        judge_calls=max_judge_calls(candidate),
        cost=costs.per_thousand_requests,
        max_requests_per_day=costs.max_requests_per_day,
    )


def _median_latency_ms(evaluator: Evaluator, candidate: Candidate, tasks: list[Task]) -> int:
    """Time a few requests, one at a time. The first does not count, since it loads the adapter."""
    seconds = []
    for task in tasks[: 1 + _TIMED_REQUESTS]:
        started = time.perf_counter()
        evaluator.attempts(candidate, [task], max_failure_share=1)
        seconds.append(time.perf_counter() - started)
    return round(1000 * median(seconds[1:]))


def _answers(attempts: Sequence[Attempt]) -> list[Answer]:
    return [attempt.answer for attempt in attempts if attempt.answer]


def _passes_by_task(
    tasks: Sequence[Task],
    attempts: Sequence[Attempt],
    scores: list[Score],
) -> dict[str, list[bool]]:
    """Say whether each attempt passed, by its task's id. `scores` are those of the answers.

    The candidate's failure is a miss. A judge's or the environment's is left out.
    """
    errors = [score.error for score in scores if score.error]
    if len(errors) > MAX_FAILURE_SHARE * len(scores):
        raise UserError(f"{len(errors)} of {len(scores)} replies could not be scored. {errors[0]}")

    passes = defaultdict(list)
    for answer, score in zip(_answers(attempts), scores, strict=True):
        if score.value is not None:
            passes[answer.task.id].append(score.value >= PASS_MARK)
    for task, attempt in zip(tasks, attempts, strict=True):
        if attempt.error:
            passes[task.id].append(False)
    return dict(passes)


def _means(passes: dict[str, list[bool]]) -> dict[str, float]:
    return {task_id: fmean(results) for task_id, results in passes.items()}


def _rate(tasks: Sequence[Task], value_by_task: Mapping[str, float]) -> LeaderboardRate | None:
    """Average the tasks' values, with each conversation or group counted once."""
    values_by_unit = defaultdict[str, list[float]](list)
    for task in tasks:
        if task.id in value_by_task:
            values_by_unit[task.sampling_unit].append(value_by_task[task.id])
    unit_means = [fmean(values) for values in values_by_unit.values()]
    if not unit_means:
        return None

    mean = fmean(unit_means)
    low, high = wilson_interval(mean, len(unit_means))
    return LeaderboardRate(
        mean=mean,
        interval=(max(low, 0), min(high, 1)),
        tasks=len(value_by_task),
        units=len(unit_means),
    )


def _count_own_references(candidate: Candidate, test_set: _TestSet) -> int:
    if not test_set.has_references:
        return 0
    is_champion = candidate == champion_of(candidate.project)
    names = candidate.known_as if is_champion else {candidate.name}
    return sum(is_own_reference(task, names) for task in test_set.tasks)
