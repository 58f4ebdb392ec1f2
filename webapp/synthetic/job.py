"""Has new tasks written, keeps those worth training on, and gives them to a run."""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from itertools import cycle, islice
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from django.db import transaction
from django.db.models import Q

from learning.clients.inference import InferenceError
from learning.datasets import synthetic
from learning.datasets.synthetic import (
    DUPLICATE_SIMILARITY,
    RESERVED_SIMILARITY,
    far_from,
    last_question,
)
from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.score import PASS_MARK
from learning.types import Prompt, Reference, Task, text_of
from learning.types.prompt import NO_SETTINGS
from webapp.core.jobs import State
from webapp.datasets.gathering import MAX_UNLABELLED_TRACES
from webapp.deployments.models import Candidate, champion_of
from webapp.environments.models import episode_settings_of
from webapp.evals.candidate_grading import build_job_grader, gather_job_tasks
from webapp.evals.evaluator import Evaluator
from webapp.projects.models import Project
from webapp.rubrics.grading import new_embedder
from webapp.rubrics.judges import judge_for
from webapp.synthetic.findings import GenerationFindings
from webapp.synthetic.models import GenerationJob, ReviewStatus, SyntheticTask
from webapp.traces.models import Split

if TYPE_CHECKING:
    from learning.rewards.reward_model.types import Embed

_SAMPLES_PER_TASK = 8
_TASKS_PER_BATCH = 32
_T = TypeVar("_T")


def _reserved_questions(project: Project) -> list[str]:
    """Return all that users said in the labelled and the latest traces outside of training."""
    is_labelled_or_recent = Q(pk__in=project.labels.values("trace"))
    for split in (Split.VALIDATION, Split.HELD_OUT):
        latest = project.traces.filter(split=split).order_by("-pk")[:MAX_UNLABELLED_TRACES]
        is_labelled_or_recent |= Q(pk__in=latest.values("pk"))
    reserved = project.traces.exclude(split=Split.TRAIN).filter(is_labelled_or_recent)

    questions = set()
    for messages in reserved.values_list("messages", flat=True).iterator(chunk_size=500):
        for message in messages:
            if message["role"] == "user":
                questions.add(text_of(message))
    return sorted(questions)


def synthetic_tasks(candidate: Candidate, taken: Collection[str]) -> list[Task]:
    """Return the synthetic tasks on which a run may train, except those whose ids are `taken`.

    Held-out traffic has grown since they were written, so they are checked against it again.
    """
    project = candidate.project
    rows = list(project.synthetic_tasks.exclude(verdict=ReviewStatus.REJECTED).order_by("pk"))
    if not episode_settings_of(project).enabled:
        rows = [row for row in rows if not row.tools]
    if not rows:
        return []

    questions = [row.question for row in rows]
    are_safe = far_from(
        new_embedder(), questions, _reserved_questions(project), RESERVED_SIMILARITY
    )
    row_by_id = {row.task_id: row for row, is_safe in zip(rows, are_safe, strict=True) if is_safe}
    return [_as_task(row, candidate) for task_id, row in row_by_id.items() if task_id not in taken]


def _as_task(row: SyntheticTask, candidate: Candidate) -> Task:
    """Return a row's task, with the last request settings of the trace that it is modelled on."""
    settings = NO_SETTINGS
    trace = row.project.traces.filter(external_id=row.trace_id).first()
    if trace:
        settings = next(reversed(trace.settings_by_turn().values()), NO_SETTINGS)

    messages = candidate.prompt.applied_to(row.messages)
    return Task(
        id=row.task_id,
        prompt=Prompt.of(messages, row.tools, settings),
        reference=Reference.of(row.reference),
        trace_id=row.trace_id,
        # Its reference is a last reply, which only an episode can reach.
        episode=bool(row.tools),
        synthetic=True,
    )


def run_generation(job: GenerationJob) -> None:
    """Generate tasks, drop the duplicates, and keep those that are solved only sometimes."""
    real_tasks = gather_job_tasks(job)
    embed = new_embedder()
    generated, errors = _generate(job, real_tasks)
    if not generated:
        first_error = errors[0] if errors else ""
        raise UserError(f"The judge's model wrote no task. {first_error}".strip())

    findings = GenerationFindings(written=len(generated), failed_requests=len(errors))
    new_tasks = _deduplicate(job.project, embed, generated, real_tasks, findings)
    grader = build_job_grader(job, real_tasks)
    evaluator = Evaluator(job.project)
    policy = _training_policy(job.candidate)

    rows = []
    for start in range(0, len(new_tasks), _TASKS_PER_BATCH):
        if not job.update_if_held(findings=findings.as_json()):
            return
        batch = new_tasks[start : start + _TASKS_PER_BATCH]
        pass_rates = _pass_rates(evaluator, policy, grader, batch)
        for task in batch:
            pass_rate = pass_rates.get(task.id)
            if pass_rate is None:
                findings.unscored += 1
            elif pass_rate == 0:
                findings.never_solved += 1
            elif pass_rate == 1:
                findings.always_solved += 1
            else:
                findings.kept += 1
                rows.append(_as_row(job, task, pass_rate))

    with transaction.atomic():
        job.project.lock()
        if job.end(State.DONE, findings=findings.as_json(), document=""):
            SyntheticTask.objects.bulk_create(rows, batch_size=200)


def _training_policy(candidate: Candidate) -> Candidate:
    """Return a copy with no best-of-n, and with the champion's prompt if it has none."""
    champion = champion_of(candidate.project)
    policy = copy(candidate)
    policy.selection = None
    if not candidate.system_prompt:
        policy.prompt = champion.prompt
    return policy


def _pass_rates(
    evaluator: Evaluator, policy: Candidate, grader: Grader, tasks: list[Task]
) -> dict[str, float]:
    """Return the share of scored samples that pass, for each task that has any."""
    repeated = [task for task in tasks for _ in range(_SAMPLES_PER_TASK)]
    attempts = evaluator.attempts(policy, repeated, sampled=True)
    answers = [attempt.answer for attempt in attempts if attempt.answer]

    passes_by_task = defaultdict[str, list[bool]](list)
    for answer, grade in zip(answers, grader.grade(answers), strict=True):
        if grade.reward is not None:
            passed = grade.reward >= PASS_MARK and not grade.vetoed
            passes_by_task[answer.task.id].append(passed)
    return {task_id: fmean(passes) for task_id, passes in passes_by_task.items()}


def _generate(
    job: GenerationJob, real_tasks: list[Task]
) -> tuple[list[Task], list[InferenceError]]:
    """Return new tasks, whose ids are their questions, and the errors of failed requests."""
    llm = judge_for(job.project)
    rng = random.Random(job.pk)
    request_count = math.ceil(job.count / synthetic.TASKS_PER_REQUEST)
    if job.document_name:
        if not job.document:
            raise UserError("The document is no longer kept: upload it again.")
        if not real_tasks:
            raise UserError("New tasks take their system prompt from your traces: send some first.")
        passages = _sample_evenly(synthetic.passages_of(job.document), request_count, rng)
        results = synthetic.tasks_from_passages(llm, passages, real_tasks[-1], job.pk)
    else:
        failures = [task for task in real_tasks if task.reference.bad_replies]
        if not failures:
            raise UserError("No training task has been flagged bad yet: review some first.")
        examples = _sample_evenly(failures, request_count, rng)
        results = synthetic.tasks_like_failures(llm, examples, job.pk)

    generated: list[Task] = []
    errors = []
    for result in results:
        if isinstance(result, InferenceError):
            errors.append(result)
        else:
            generated.extend(result)
    return generated[: job.count], errors


def _sample_evenly(sources: list[_T], count: int, rng: random.Random) -> list[_T]:
    """Return `count` sources in random order. None is repeated until all have been used."""
    shuffled = rng.sample(sources, len(sources))
    return list(islice(cycle(shuffled), count))


def _deduplicate(
    project: Project,
    embed: "Embed",
    generated: list[Task],
    real_tasks: Sequence[Task],
    findings: GenerationFindings,
) -> list[Task]:
    """Return the tasks that are unlike any other question, and count the rest in `findings`."""
    known_questions = [last_question(task) for task in real_tasks]
    known_questions.extend(project.synthetic_tasks.values_list("question", flat=True))
    questions = [task.id for task in generated]
    are_safe = far_from(embed, questions, _reserved_questions(project), RESERVED_SIMILARITY)
    are_new = far_from(embed, questions, known_questions, DUPLICATE_SIMILARITY)

    new_tasks = []
    new_questions: list[str] = []
    for task, is_safe, is_new in zip(generated, are_safe, are_new, strict=True):
        if not is_safe:
            findings.near_held_out += 1
        elif is_new and far_from(embed, [task.id], new_questions, DUPLICATE_SIMILARITY)[0]:
            new_tasks.append(task)
            new_questions.append(task.id)
        else:
            findings.duplicates += 1
    return new_tasks


def _as_row(job: GenerationJob, task: Task, pass_rate: float) -> SyntheticTask:
    return SyntheticTask(
        project=job.project,
        trace_id=task.trace_id,
        document_name=job.document_name,
        question=task.id,
        reference=task.reference.text or "",
        messages=task.prompt.messages,
        tools=task.prompt.tools,
        solved=pass_rate,
    )
