"""Tries a system prompt on flagged tasks, or searches for a better one, with no held-out data."""

import random
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict
from statistics import fmean

from learning.errors import UserError
from learning.formats.json_values import storable
from learning.rewards.judge import as_judged
from learning.rewards.rubric import Grade, Grader
from learning.rewards.terms import RankTerm
from learning.types import Answer, Task
from learning.types.task import NO_REFERENCE
from webapp.challengers.actions import finish_optimisation
from webapp.challengers.attempts import Examiner
from webapp.challengers.current_prompt import prompt_of
from webapp.challengers.models import Optimisation, PromptTrial, Study, learnt_by_prompt
from webapp.datasets.gathering import gather
from webapp.deployments.models import Candidate
from webapp.projects.jobs import State
from webapp.rubrics.grading import build_grader
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Split

_TRIED, _SHOWN = 20, 600
_FEWEST_TASKS, _MOST_VALIDATION, _VALIDATIONS = 10, 200, 5


def training_tasks(job: Study, split: Split = Split.TRAIN) -> list[Task]:
    return gather(job.project, split).tasks


def grader_of(job: Study, tasks: Sequence[Task]) -> Grader:
    """With no audit term, so that those can still judge what comes of it."""
    rubric = job.rubric_version.rubric
    terms = [it for it in rubric.terms if it.role != "audit" and not isinstance(it, RankTerm)]
    return build_grader(job.project, rubric.model_copy(update={"terms": terms}), fitted_on=tasks)


def _tried(
    examiner: Examiner, candidate: Candidate, grader: Grader, prompt: str, tasks: Sequence[Task]
) -> list[tuple[Answer, Grade] | None]:
    (draft := copy(candidate)).system_prompt = prompt
    attempts = examiner.attempts(draft, tasks, most_failures=0.5)
    grades = iter(grader.grade([it.answer for it in attempts if it.answer]))
    return [(it.answer, next(grades)) if it.answer else None for it in attempts]


def run_trial(job: PromptTrial) -> None:
    tasks = training_tasks(job)
    flagged = [task for task in tasks if task.reference.bad_replies or task.reference.corrected]
    flagged = flagged[-_TRIED:]
    if not flagged:
        raise UserError("No training task has been flagged bad yet: review some first.")
    # The learned term must not have seen the tasks that it scores.
    tried_ids = {task.id for task in flagged}
    grader = grader_of(job, [task for task in tasks if task.id not in tried_ids])
    examiner, candidate = Examiner(job.project), job.candidate
    prompts = {"old": candidate.system_prompt, "new": job.prompt}
    sides = {name: _tried(examiner, candidate, grader, it, flagged) for name, it in prompts.items()}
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


def run_optimisation(job: Optimisation) -> None:
    # Slow to import, and only a worker needs it.
    from learning.writing.optimiser import optimise_prompt

    tasks, examiner = training_tasks(job), Examiner(job.project)
    grader = grader_of(job, tasks)
    train, validation = (
        [task for task in own if grader.can_reward(task)]
        for own in (tasks, training_tasks(job, Split.VALIDATION))
    )
    if min(len(train), len(validation)) < _FEWEST_TASKS:
        raise UserError(
            f"The rubric can score {len(train)} training and {len(validation)} validation tasks, "
            f"and the optimiser needs {_FEWEST_TASKS} of each: review more conversations."
        )
    random.Random(job.pk).shuffle(validation)
    validation.sort(key=lambda task: not task.reference.knows_the_answer)
    validation = validation[: min(job.budget // _VALIDATIONS, _MOST_VALIDATION)]
    labelled = [task for task in train if task.reference != NO_REFERENCE]

    trainable, shown = {task.id for task in train}, dict[str, str]()

    def attempt(prompt: str, some: Sequence[Task]) -> list[tuple[Answer, Grade] | None]:
        job.spent += len(some)
        if job.spent > job.budget:
            raise UserError("The job was interrupted, and what is left of its budget is too small.")
        if not job.update_if_held(spent=job.spent):
            raise UserError("It was cancelled.")
        shown.update((task.id, task.trace_id) for task in some if task.id in trainable)
        return _tried(examiner, job.candidate, grader, prompt, some)

    found = optimise_prompt(
        prompt=(start := prompt_of(job.candidate)),
        tasks=labelled if len(labelled) >= _FEWEST_TASKS else train,
        validation=validation,
        attempt=attempt,
        llm=judge_for(job.project),
        replies_left=lambda: job.budget - job.spent,
        prompt_tokens=job.prompt_tokens,
        seed=job.pk,
    )
    findings = {name: it for name, it in asdict(found).items() if name != "prompt"}
    better = found.prompt if found.prompt.strip() != start.strip() else None
    users = job.project.traces.filter(external_id__in=shown.values()).exclude(user_id="")
    learnt = {*shown, *map(job.project.user_key, users.values_list("user_id", flat=True))}
    finish_optimisation(
        job=job,
        prompt=better,
        findings=storable(findings, set()) | {"tasks": len(validation)},
        learnt=learnt | learnt_by_prompt(job.candidate),
    )
