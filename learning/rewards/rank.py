"""An LLM scores a group's members against each other. Its scores do not compare across groups."""

import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from learning.rewards.judge import as_judged, case_of
from learning.rewards.judge_client import Judge, object_in, request_for
from learning.rewards.score import Score
from learning.rewards.terms import RankTerm
from learning.rewards.truncation import SHORTENED, fitted
from learning.types import Answer, Reply, Task, digest

_TIE = 5


def score_ranked(judge: Judge, term: RankTerm, answers: Sequence[Answer]) -> list[Score]:
    """A group is the answers to one task. A reply that is alone has no score."""
    shown = [(answer.task, as_judged(answer)) for answer in answers]
    tasks = {task.id: task for task, _ in shown}
    said = defaultdict(set)
    for task, reply in shown:
        said[task.id].add(reply)
    groups = [
        (tasks[name], _shuffled(name, replies))
        for name, replies in said.items()
        if len(replies) > 1
    ]
    cases = [
        fitted(case_of(task) | {"replies": named}, judge.max_characters) for task, named in groups
    ]

    def read(position: int, reply: str) -> dict[str, Score]:
        answer = object_in(reply)
        named = groups[position][1]
        if not all(
            type(answer[name]) in (int, float) and 0 <= answer[name] <= 100 for name in named
        ):
            raise ValueError
        reason = f"{SHORTENED if cases[position][1] else ''} {answer.get('reason', '')}".strip()
        tied = with_ties([answer[name] for name in named])
        return {
            text: Score(it / 100, reason) for text, it in zip(named.values(), tied, strict=True)
        }

    results = judge.ask([_request(judge, term, case) for case, _ in cases], read)
    by_task = {task.id: result for (task, _), result in zip(groups, results, strict=True)}

    def score(task: Task, reply: str) -> Score:
        result = by_task.get(task.id, {reply: Score()})
        if isinstance(result, dict):
            return result[reply]
        return Score(error=str(result), retryable=result.transient)

    return [score(task, reply) for task, reply in shown]


def compare_pairs(
    judge: Judge, term: RankTerm, pairs: Sequence[tuple[Task, Reply, Reply]]
) -> list[Score]:
    """Above a half where the first reply ranks higher, and a half for a tie."""
    answers = [Answer(task, reply) for task, *replies in pairs for reply in replies]
    scores = score_ranked(judge, term, answers)
    return [
        first
        if first.value is None or second.value is None
        else Score(0.5 + (first.value - second.value) / 2, first.reason)
        for first, second in zip(scores[::2], scores[1::2], strict=True)
    ]


def with_ties(scores: list[float]) -> list[float]:
    """Training would scale up a difference that is only the judge's noise."""
    bands: list[list[float]] = []
    for score in sorted(scores):
        if not bands or score - bands[-1][0] > _TIE:
            bands.append([])
        bands[-1].append(score)
    means = {score: fmean(band) for band in bands for score in band}
    return [means[score] for score in scores]


def _shuffled(task_id: str, replies: set[str]) -> dict[str, str]:
    """Judges favour places. Seeded by the group, so that the same request comes from the cache."""
    order = sorted(replies)
    random.Random(digest([task_id, order])).shuffle(order)
    return {f"r{number}": reply for number, reply in enumerate(order, 1)}


def _request(judge: Judge, term: RankTerm, case: dict[str, Any]) -> dict[str, Any]:
    names = list(case["replies"])
    number = {"type": "integer"} | ({"enum": [0, 50, 100]} if judge.fixed_choices else {})
    properties = {"reason": {"type": "string"}} | dict.fromkeys(names, number)
    schema = {"type": "object", "properties": properties, "required": names}
    blanks = {"criterion": term.criterion, "names": ", ".join(names)}
    return request_for("rank_prompt.txt", blanks, case, schema)
