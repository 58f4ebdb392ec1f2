"""Searches for a better system prompt, with no held-out data."""

import random
from collections.abc import Sequence
from dataclasses import asdict

from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.types import Answer, Task
from learning.types.json_values import storable
from learning.types.task import NO_REFERENCE
from webapp.evals.candidate_grading import grader_of, training_tasks
from webapp.evals.evaluator import Evaluator
from webapp.prompts.actions import finish_optimisation
from webapp.prompts.current_prompt import prompt_of
from webapp.prompts.models import Optimisation, learnt_by_prompt
from webapp.prompts.trials import answer_and_grade
from webapp.rubrics.judges import judge_for
from webapp.traces.models import Split

_FEWEST_TASKS = 10
_MOST_VALIDATION = 200
_VALIDATIONS = 5


def run_optimisation(job: Optimisation) -> None:
    # Slow to import, and only a worker needs it.
    from learning.prompts.optimiser import optimise_prompt

    tasks = training_tasks(job)
    evaluator = Evaluator(job.project)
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

    trainable = {task.id for task in train}
    shown = dict[str, str]()

    def attempt(prompt: str, some: Sequence[Task]) -> list[tuple[Answer, Grade] | None]:
        job.spent += len(some)
        if job.spent > job.budget:
            raise UserError("The job was interrupted, and what is left of its budget is too small.")
        if not job.update_if_held(spent=job.spent):
            raise UserError("It was cancelled.")
        shown.update((task.id, task.trace_id) for task in some if task.id in trainable)
        return answer_and_grade(evaluator, job.candidate, grader, prompt, some)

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
