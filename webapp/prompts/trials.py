"""Tries a system prompt on flagged tasks, or searches for a better one, with no held-out data."""

from collections.abc import Sequence
from copy import copy
from statistics import fmean

from learning.errors import UserError
from learning.rewards.grader import Grade, Grader
from learning.rewards.judge import as_judged
from learning.types import Answer, Task
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.deployments.models import Candidate
from webapp.evals.candidate_grading import grader_of, training_tasks
from webapp.evals.evaluator import Evaluator
from webapp.prompts.models import PromptTrial

_TRIED = 20
_SHOWN = 600


def answer_and_grade(
    evaluator: Evaluator, candidate: Candidate, grader: Grader, prompt: str, tasks: Sequence[Task]
) -> list[tuple[Answer, Grade] | None]:
    (draft := copy(candidate)).system_prompt = prompt
    attempts = evaluator.attempts(draft, tasks, most_failures=0.5)
    grades = iter(grader.grade([attempt.answer for attempt in attempts if attempt.answer]))
    return [(attempt.answer, next(grades)) if attempt.answer else None for attempt in attempts]


def run_trial(job: PromptTrial) -> None:
    tasks = training_tasks(job)
    flagged = [task for task in tasks if task.reference.bad_replies or task.reference.corrected]
    flagged = flagged[-_TRIED:]
    if not flagged:
        raise UserError("No training task has been flagged bad yet: review some first.")
    # The learned term must not have seen the tasks that it scores.
    tried_ids = {task.id for task in flagged}
    grader = grader_of(job, [task for task in tasks if task.id not in tried_ids])
    evaluator = Evaluator(job.project)
    candidate = job.candidate
    prompts = {"old": candidate.system_prompt, "new": job.prompt}
    sides = {
        name: answer_and_grade(evaluator, candidate, grader, it, flagged)
        for name, it in prompts.items()
    }
    cases = [
        {"trace_id": task.trace_id, "question": task.prompt.query[-_SHOWN:]}
        | {"reference": task.reference.text}
        | {name: _shown(tried[position]) for name, tried in sides.items()}
        for position, task in enumerate(flagged)
    ]
    scored = [
        (old[1].reward, new[1].reward)
        for old, new in zip(*sides.values(), strict=True)
        if old and new
    ]
    pairs = [(old, new) for old, new in scored if old is not None and new is not None]
    means = [fmean(side) for side in zip(*pairs, strict=True)]
    findings = {"cases": cases, "scored": len(pairs), "rewards": means}
    job.end(State.DONE, findings=storable(findings, set()))


def _shown(tried: tuple[Answer, Grade] | None) -> dict[str, object] | None:
    if tried is None:
        return None
    answer, grade = tried
    said = {"reply": as_judged(answer)[-_SHOWN:], "reward": grade.reward}
    return said | {"reason": grade.overall.error or grade.overall.reason}
