"""Tries a system prompt on flagged training tasks."""

from collections.abc import Sequence
from copy import copy
from statistics import fmean

from learning.errors import UserError
from learning.rewards.grader import Grade, Grader
from learning.rewards.judge import text_to_judge
from learning.types import Answer, Task
from learning.types.json_values import storable
from learning.types.system_prompt import SystemPrompt
from webapp.core.jobs import State
from webapp.deployments.models import Candidate
from webapp.evals.candidate_grading import build_job_grader, gather_job_tasks
from webapp.evals.evaluator import Evaluator
from webapp.prompts.findings import PromptTrialCase, PromptTrialFindings, PromptTrialReply
from webapp.prompts.models import PromptTrial

_MAX_TASKS = 20
_EXCERPT_CHARACTERS = 600


def answer_and_grade(
    evaluator: Evaluator,
    candidate: Candidate,
    grader: Grader,
    prompt: SystemPrompt,
    tasks: Sequence[Task],
) -> list[tuple[Answer, Grade] | None]:
    """Return each task's graded answer under this system prompt, or None where there is none."""
    draft = copy(candidate)
    draft.prompt = prompt
    attempts = evaluator.attempts(draft, tasks, max_failure_share=0.5)

    answers = [attempt.answer for attempt in attempts]
    grades = iter(grader.grade([answer for answer in answers if answer]))
    return [(answer, next(grades)) if answer else None for answer in answers]


def run_trial(job: PromptTrial) -> None:
    """Answer the latest flagged tasks under both prompts, and store the replies side by side."""
    tasks = gather_job_tasks(job)
    flagged = [task for task in tasks if task.reference.bad_replies or task.reference.corrected]
    flagged = flagged[-_MAX_TASKS:]
    if not flagged:
        raise UserError("No training task has been flagged bad yet: review some first.")

    # The learned term must not have seen the tasks that it scores.
    flagged_ids = {task.id for task in flagged}
    grader = build_job_grader(job, [task for task in tasks if task.id not in flagged_ids])
    evaluator = Evaluator(job.project)
    candidate = job.candidate
    old_results = answer_and_grade(evaluator, candidate, grader, candidate.prompt, flagged)
    new_prompt = SystemPrompt(job.prompt, job.app_prompt)
    new_results = answer_and_grade(evaluator, candidate, grader, new_prompt, flagged)

    cases = [
        PromptTrialCase(
            trace_id=task.trace_id,
            question=task.prompt.query[-_EXCERPT_CHARACTERS:],
            reference=task.reference.text,
            old=_describe_reply(old),
            new=_describe_reply(new),
        )
        for task, old, new in zip(flagged, old_results, new_results, strict=True)
    ]
    findings = _summarise(cases)
    job.end(State.DONE, findings=storable(findings.as_json(), set()))


def _describe_reply(result: tuple[Answer, Grade] | None) -> PromptTrialReply | None:
    if result is None:
        return None
    answer, grade = result
    return PromptTrialReply(
        reply=text_to_judge(answer)[-_EXCERPT_CHARACTERS:],
        reward=grade.reward,
        reason=grade.overall.error or grade.overall.reason,
    )


def _summarise(cases: list[PromptTrialCase]) -> PromptTrialFindings:
    """Return the findings, with mean rewards over the cases that have one under both prompts."""
    old_rewards = []
    new_rewards = []
    for case in cases:
        if case.old is None or case.new is None:
            continue
        if case.old.reward is not None and case.new.reward is not None:
            old_rewards.append(case.old.reward)
            new_rewards.append(case.new.reward)

    means = [fmean(old_rewards), fmean(new_rewards)] if old_rewards else []
    return PromptTrialFindings(cases=cases, scored=len(old_rewards), rewards=means)
