"""Scores rank terms: an LLM scores the replies of a group against each other.

Its scores cannot be compared across groups.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from learning.clients.inference import InferenceError
from learning.rewards.judge import judge_case, text_to_judge
from learning.rewards.judge_client import Judge, build_request, parse_json_object, score_or_error
from learning.rewards.score import Score
from learning.rewards.terms import RankTerm
from learning.rewards.truncation import shorten_to_fit, with_notice
from learning.types import Answer, Reply, Task, digest

_MOST_POINTS = 100
_POINTS_IN_A_TIE = 5
_FIXED_POINTS = [0, 50, 100]


@dataclass(frozen=True)
class _Question:
    """The request for one group."""

    request: dict[str, Any]
    replies: dict[str, str]
    """Each reply's whole text, by the name that the judge knows it by."""
    is_shortened: bool


def score_ranked(judge: Judge, term: RankTerm, answers: Sequence[Answer]) -> list[Score]:
    """Score each answer against the others to its task. A reply that is alone has no score."""
    texts = [text_to_judge(answer) for answer in answers]
    tasks = {}
    texts_by_task = defaultdict(set)
    for answer, text in zip(answers, texts, strict=True):
        tasks[answer.task.id] = answer.task
        texts_by_task[answer.task.id].add(text)

    task_ids = [task_id for task_id in tasks if len(texts_by_task[task_id]) > 1]
    questions = [
        _question(judge, term, tasks[task_id], texts_by_task[task_id]) for task_id in task_ids
    ]
    results = judge.ask(
        [question.request for question in questions],
        lambda position, reply: _parse_ranking(questions[position], reply),
    )
    result_by_task = dict(zip(task_ids, results, strict=True))

    scores = []
    for answer, text in zip(answers, texts, strict=True):
        result = result_by_task.get(answer.task.id)
        if result is None:
            scores.append(Score())
        elif isinstance(result, InferenceError):
            scores.append(score_or_error(result))
        else:
            scores.append(result[text])
    return scores


def compare_pairs(
    judge: Judge, term: RankTerm, pairs: Sequence[tuple[Task, Reply, Reply]]
) -> list[Score]:
    """Score each pair: above a half where the first reply ranks higher, and a half for a tie."""
    answers = []
    for task, first_reply, second_reply in pairs:
        answers.append(Answer(task, first_reply))
        answers.append(Answer(task, second_reply))
    scores = score_ranked(judge, term, answers)

    first_scores = scores[::2]
    second_scores = scores[1::2]
    comparisons = []
    for first, second in zip(first_scores, second_scores, strict=True):
        if first.value is None or second.value is None:
            comparisons.append(first)
        else:
            lead = first.value - second.value
            comparisons.append(Score(0.5 + lead / 2, first.reason))
    return comparisons


def _question(judge: Judge, term: RankTerm, task: Task, texts: set[str]) -> _Question:
    replies = _shuffle_and_name(task.id, texts)
    case = judge_case(task)
    case["replies"] = replies
    case, is_shortened = shorten_to_fit(case, judge.max_characters)

    names = list(replies)
    blanks = {"criterion": term.criterion, "names": ", ".join(names)}
    request = build_request("rank_prompt.txt", blanks, case, _ranking_schema(judge, names))
    return _Question(request, replies, is_shortened)


def _shuffle_and_name(task_id: str, texts: set[str]) -> dict[str, str]:
    """Name the replies r1, r2 and so on in a random order, since judges favour some places.

    The group is the seed, so that the same group makes the same request, which is cached.
    """
    order = sorted(texts)
    seed = digest([task_id, order])
    random.Random(seed).shuffle(order)
    return {f"r{number}": text for number, text in enumerate(order, 1)}


def _ranking_schema(judge: Judge, names: list[str]) -> dict[str, Any]:
    points: dict[str, Any] = {"type": "integer"}
    if judge.fixed_choices:
        points["enum"] = _FIXED_POINTS

    properties = {"reason": {"type": "string"}}
    for name in names:
        properties[name] = points
    return {"type": "object", "properties": properties, "required": names}


def _parse_ranking(question: _Question, reply: str) -> dict[str, Score]:
    """Return each reply's score, by its text."""
    ranking = parse_json_object(reply)
    points = [ranking[name] for name in question.replies]
    for value in points:
        # JSON's true and false are not numbers, though Python's are.
        is_number = type(value) in (int, float)
        if not is_number or not 0 <= value <= _MOST_POINTS:
            raise ValueError("Each reply needs a number from 0 to 100.")

    reason = with_notice(ranking.get("reason", ""), is_shortened=question.is_shortened)
    texts = question.replies.values()
    scores = {}
    for text, value in zip(texts, _merge_near_ties(points), strict=True):
        scores[text] = Score(value / _MOST_POINTS, reason)
    return scores


def _merge_near_ties(points: list[float]) -> list[float]:
    """Replace close values by their mean, since training would scale up the judge's noise."""
    bands: list[list[float]] = []
    for value in sorted(points):
        if bands and value - bands[-1][0] <= _POINTS_IN_A_TIE:
            bands[-1].append(value)
        else:
            bands.append([value])

    band_means: dict[float, float] = {}
    for band in bands:
        band_means.update(dict.fromkeys(band, fmean(band)))
    return [band_means[value] for value in points]
