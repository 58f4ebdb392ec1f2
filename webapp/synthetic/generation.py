"""Has new tasks written, keeps those worth training on, and gives them to a run."""

import math
import random
from collections import Counter
from collections.abc import Collection, Sequence
from copy import copy
from itertools import cycle, islice
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

from django.db import transaction
from django.db.models import Q

from learning.clients.inference import InferenceError
from learning.datasets import synthetic
from learning.datasets.synthetic import DUPLICATE, NEAR_RESERVED, far_from, last_question
from learning.errors import UserError
from learning.rewards.grader import PASS_MARK
from learning.types import Prompt, Reference, Task, text_of, under_rules
from learning.types.prompt import NO_SETTINGS
from webapp.core.jobs import State
from webapp.datasets.gathering import MAX_UNLABELLED_TRACES
from webapp.deployments.models import Candidate, champion_of
from webapp.environments.models import settings_of
from webapp.evals.candidate_grading import grader_of, training_tasks
from webapp.evals.evaluator import Evaluator
from webapp.projects.models import Project
from webapp.rubrics.grading import new_embedder
from webapp.rubrics.judges import judge_for
from webapp.synthetic.models import GenerationJob, ReviewStatus, SyntheticTask
from webapp.traces.models import Split

if TYPE_CHECKING:
    from learning.rewards.outcomes import Embed

_SAMPLES = 8
_TRIED_AT_ONCE = 32
_T = TypeVar("_T")
_DROPPED = {-1.0: "unscored", 0.0: "never_solved", 1.0: "always_solved"}


def _reserved_questions(project: Project) -> list[str]:
    """All that users said in the labelled and the latest traces that are not for training."""
    wanted = Q(pk__in=project.labels.values("trace"))
    for split in (Split.VALIDATION, Split.HELD_OUT):
        latest = project.traces.filter(split=split).order_by("-pk")[:MAX_UNLABELLED_TRACES]
        wanted |= Q(pk__in=latest.values("pk"))
    reserved = project.traces.exclude(split=Split.TRAIN).filter(wanted)
    every = reserved.values_list("messages", flat=True).iterator(500)
    return sorted(
        {
            text_of(message)
            for messages in every
            for message in messages
            if message["role"] == "user"
        }
    )


def synthetic_tasks(candidate: Candidate, taken: Collection[str]) -> list[Task]:
    """For a run. Held-out traffic has grown since they were written, so they are checked again."""
    project = candidate.project
    rows = list(project.synthetic_tasks.exclude(verdict=ReviewStatus.REJECTED).order_by("pk"))
    if not settings_of(project).enabled:
        rows = [row for row in rows if not row.tools]
    if not rows:
        return []
    questions = [row.question for row in rows]
    far = far_from(new_embedder(), questions, _reserved_questions(project), NEAR_RESERVED)
    kept = {row.task_id: row for row, is_far in zip(rows, far, strict=True) if is_far}
    return [_task(row, candidate) for name, row in kept.items() if name not in taken]


def _task(row: SyntheticTask, candidate: Candidate) -> Task:
    """It has the request settings of the trace that it was written like."""
    like = row.project.traces.filter(external_id=row.trace_id).first()
    settings = (
        next(reversed(like.settings_by_turn().values()), NO_SETTINGS) if like else NO_SETTINGS
    )
    rules = candidate.system_prompt
    return Task(
        row.task_id,
        Prompt.of(
            under_rules([rules], row.messages) if rules else row.messages, row.tools, settings
        ),
        Reference.of(row.reference),
        row.trace_id,
        # Its reference is a last reply, which only an episode can reach.
        episode=bool(row.tools),
        synthetic=True,
    )


def run_generation(job: GenerationJob) -> None:
    tasks = training_tasks(job)
    embed = new_embedder()
    written, errors = _write(job, tasks)
    if not written:
        raise UserError(f"The judge's model wrote no task. {errors[0] if errors else ''}".strip())
    counts = Counter(written=len(written), failed_requests=len(errors))
    fresh = _fresh(job.project, embed, written, tasks, counts)
    rows = []
    grader = grader_of(job, tasks)
    evaluator = Evaluator(job.project)
    # As training would sample it.
    policy = copy(job.candidate)
    champion = champion_of(job.project)
    policy.selection = None
    policy.system_prompt = policy.system_prompt or champion.system_prompt
    for start in range(0, len(fresh), _TRIED_AT_ONCE):
        if not job.update_if_held(findings=counts):
            return
        some = fresh[start : start + _TRIED_AT_ONCE]
        attempts = evaluator.attempts(
            policy, [it for it in some for _ in range(_SAMPLES)], sampled=True
        )
        answers = [attempt.answer for attempt in attempts if attempt.answer]
        passes = dict[str, list[bool]]()
        for answer, grade in zip(answers, grader.grade(answers), strict=True):
            if grade.reward is not None:
                passes.setdefault(answer.task.id, []).append(
                    grade.reward >= PASS_MARK and not grade.vetoed
                )
        for task in some:
            solved = fmean(passes[task.id]) if task.id in passes else -1
            fate = _DROPPED.get(solved, "kept")
            counts[fate] += 1
            rows += [_row(job, task, solved)] if fate == "kept" else []
    with transaction.atomic():
        job.project.lock()
        if job.end(State.DONE, findings=counts, document=""):
            SyntheticTask.objects.bulk_create(rows, batch_size=200)


def _write(job: GenerationJob, tasks: list[Task]) -> tuple[list[Task], list[InferenceError]]:
    """Each task's id is its question."""
    llm = judge_for(job.project)
    rng = random.Random(job.pk)
    requests = math.ceil(job.count / synthetic.AT_A_TIME)
    if job.document_name:
        if not job.document:
            raise UserError("The document is no longer kept: upload it again.")
        if not tasks:
            raise UserError("New tasks take their system prompt from your traces: send some first.")
        passages = synthetic.passages_of(job.document)
        chosen = _spread(passages, requests, rng)
        results = synthetic.from_passages(llm, chosen, tasks[-1], job.pk)
    else:
        if not (failures := [task for task in tasks if task.reference.bad_replies]):
            raise UserError("No training task has been flagged bad yet: review some first.")
        results = synthetic.like_failures(llm, _spread(failures, requests, rng), job.pk)
    written = [task for result in results if isinstance(result, list) for task in result]
    return written[: job.count], [
        result for result in results if isinstance(result, InferenceError)
    ]


def _spread(sources: list[_T], count: int, rng: random.Random) -> list[_T]:
    return [*islice(cycle(rng.sample(sources, len(sources))), count)]


def _fresh(
    project: Project,
    embed: "Embed",
    written: list[Task],
    tasks: Sequence[Task],
    counts: Counter[str],
) -> list[Task]:
    known = [
        *map(last_question, tasks),
        *project.synthetic_tasks.values_list("question", flat=True),
    ]
    questions = [task.id for task in written]
    fresh = list[Task]()
    far = far_from(embed, questions, _reserved_questions(project), NEAR_RESERVED)
    for task, safe, new in zip(
        written, far, far_from(embed, questions, known, DUPLICATE), strict=True
    ):
        if not safe:
            counts["near_held_out"] += 1
        elif new and far_from(embed, [task.id], [it.id for it in fresh], DUPLICATE)[0]:
            fresh.append(task)
        else:
            counts["duplicates"] += 1
    return fresh


def _row(job: GenerationJob, task: Task, solved: float) -> SyntheticTask:
    return SyntheticTask(
        project=job.project,
        trace_id=task.trace_id,
        document_name=job.document_name,
        question=task.id,
        reference=task.reference.text or "",
        messages=task.prompt.messages,
        tools=task.prompt.tools,
        solved=solved,
    )
