"""Searches for a better system prompt, with no held-out data."""

import random
from collections.abc import Sequence

from learning.errors import UserError
from learning.rewards.grader import Grade, Grader
from learning.types import Answer, Task
from learning.types.system_prompt import SystemPrompt
from learning.types.task import NO_REFERENCE
from webapp.deployments.app_prompt import RecentPrompts, new_system_prompt
from webapp.evals.candidate_grading import build_job_grader, gather_job_tasks
from webapp.evals.evaluator import Evaluator
from webapp.projects.models import Project
from webapp.prompts.actions import finish_optimisation
from webapp.prompts.current_prompt import starting_prompt
from webapp.prompts.findings import OptimisationFindings
from webapp.prompts.models import Optimisation, learnt_by_prompt
from webapp.prompts.trials import answer_and_grade
from webapp.rubrics.judges import judge_for
from webapp.traces.end_users import users_named
from webapp.traces.models import Split

_MIN_TASKS = 10
_MAX_VALIDATION_TASKS = 200
# One pass over the validation tasks takes at most a fifth of the budget.
_VALIDATION_PASSES = 5


def run_optimisation(job: Optimisation) -> None:
    """Run the search, and add a candidate if it finds a better prompt."""
    # Slow to import, and only a worker needs it.
    from learning.prompts.optimiser import optimise_prompt

    tasks = gather_job_tasks(job)
    evaluator = Evaluator(job.project)
    grader = build_job_grader(job, tasks)
    train, validation = _choose_tasks(job, grader, tasks)
    labelled = [task for task in train if task.reference != NO_REFERENCE]

    train_ids = {task.id for task in train}
    trace_id_by_seen_task: dict[str, str] = {}

    first_prompt = job.candidate.prompt
    if not first_prompt.text:
        first_prompt = starting_prompt(job.candidate, RecentPrompts(job.project))

    def as_prompt(text: str) -> SystemPrompt:
        return new_system_prompt(text, first_prompt.app_prompt or "")

    def evaluate(text: str, batch: Sequence[Task]) -> list[tuple[Answer, Grade] | None]:
        _spend(job, replies=len(batch))
        for task in batch:
            if task.id in train_ids:
                trace_id_by_seen_task[task.id] = task.trace_id
        return answer_and_grade(evaluator, job.candidate, grader, as_prompt(text), batch)

    best = optimise_prompt(
        prompt=first_prompt.text,
        variables=first_prompt.variables,
        tasks=labelled if len(labelled) >= _MIN_TASKS else train,
        validation=validation,
        evaluate=evaluate,
        llm=judge_for(job.project),
        replies_left=lambda: job.budget - job.spent,
        prompt_tokens=job.prompt_tokens,
        seed=job.pk,
    )

    findings = OptimisationFindings(
        before=best.before,
        after=best.after,
        prompts_tried=best.prompts_tried,
        stopped_by=best.stopped_by,
        tasks=len(validation),
    )
    learnt = set(trace_id_by_seen_task)
    learnt |= _user_keys(job.project, list(trace_id_by_seen_task.values()))
    learnt |= learnt_by_prompt(job.candidate)
    has_changed = best.prompt.strip() != first_prompt.text.strip()
    finish_optimisation(
        job=job,
        better_prompt=as_prompt(best.prompt) if has_changed else None,
        findings=findings,
        learnt=learnt,
    )


def _choose_tasks(
    job: Optimisation, grader: Grader, tasks: list[Task]
) -> tuple[list[Task], list[Task]]:
    """Return the training tasks that the rubric can score, and a sample of validation tasks."""
    train = [task for task in tasks if grader.can_reward(task)]
    validation = [
        task for task in gather_job_tasks(job, Split.VALIDATION) if grader.can_reward(task)
    ]
    if min(len(train), len(validation)) < _MIN_TASKS:
        raise UserError(
            f"The rubric can score {len(train)} training and {len(validation)} validation tasks, "
            f"and the optimiser needs {_MIN_TASKS} of each: review more conversations."
        )

    random.Random(job.pk).shuffle(validation)
    # Tasks whose right answer is known come first.
    validation.sort(key=lambda task: not task.reference.has_right_answer)
    size = min(job.budget // _VALIDATION_PASSES, _MAX_VALIDATION_TASKS)
    return train, validation[:size]


def _spend(job: Optimisation, replies: int) -> None:
    """Charge replies to the job's budget. Raise UserError if it is spent, or the job cancelled."""
    job.spent += replies
    if job.spent > job.budget:
        raise UserError("The job was interrupted, and what is left of its budget is too small.")
    if not job.update_if_held(spent=job.spent):
        raise UserError("It was cancelled.")


def _user_keys(project: Project, trace_ids: list[str]) -> set[str]:
    traces = project.traces.filter(external_id__in=trace_ids)
    user_ids: set[str] = set()
    for user_id, metadata in traces.values_list("user_id", "metadata"):
        user_ids |= users_named(user_id, metadata)
    return {project.user_key(user_id) for user_id in user_ids}
