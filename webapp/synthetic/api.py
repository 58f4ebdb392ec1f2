"""The API's routes for generating and reviewing synthetic tasks."""

from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.projects.access import KeyRequest, number_in
from webapp.synthetic import actions, requests
from webapp.synthetic.models import GenerationJob, ReviewStatus, SyntheticTask
from webapp.synthetic.responses import (
    GenerationJobResponse,
    SyntheticTaskPage,
    SyntheticTaskResponse,
)

router = Router(tags=["challengers"], exclude_unset=True, by_alias=True)

_PAGE_SIZE = 200


def _describe_job(job: GenerationJob) -> GenerationJobResponse:
    return GenerationJobResponse.of(job, findings=job.report)


def _describe_task(task: SyntheticTask) -> SyntheticTaskResponse:
    return SyntheticTaskResponse(
        id=task.pk,
        trace_id=task.trace_id,
        document_name=task.document_name,
        question=task.question,
        reference=task.reference,
        messages=task.messages,
        tools=task.tools,
        solved=task.solved,
        verdict=ReviewStatus(task.verdict),
        synthetic=True,
    )


@router.post("/writings", response=GenerationJobResponse)
def post_writing(request: KeyRequest, body: requests.GenerationRequest) -> GenerationJobResponse:
    """Have the judge's model write synthetic tasks."""
    key = request.auth
    job = actions.start_generation(project=key.project, asked=body, actor=key.actor)
    return _describe_job(job)


@router.get("/writings/{int:pk}", response=GenerationJobResponse)
def get_writing(request: KeyRequest, pk: int) -> GenerationJobResponse:
    """Return the job's state, and what has become of its tasks so far."""
    job = get_object_or_404(request.auth.project.generationjobs, pk=pk)
    return _describe_job(job)


@router.get("/synthetic-tasks", response=SyntheticTaskPage)
def list_synthetic_tasks(request: KeyRequest, cursor: str = "") -> SyntheticTaskPage:
    """List the synthetic tasks, the oldest first."""
    remaining = request.auth.project.synthetic_tasks.filter(pk__gt=number_in(cursor))
    tasks = list(remaining.order_by("pk")[:_PAGE_SIZE])
    is_full = len(tasks) == _PAGE_SIZE
    return SyntheticTaskPage(
        items=[_describe_task(task) for task in tasks],
        next_cursor=str(tasks[-1].pk) if is_full else None,
    )


@router.put("/synthetic-tasks/{int:pk}", response=SyntheticTaskResponse)
def put_review(request: KeyRequest, pk: int, body: requests.ReviewRequest) -> SyntheticTaskResponse:
    """Accept or reject a task, and optionally correct its reference."""
    task = get_object_or_404(request.auth.project.synthetic_tasks, pk=pk)
    actions.review_task(task=task, asked=body, actor=request.auth.actor)
    return _describe_task(task)


@router.post("/writings/{int:pk}/cancel", response=GenerationJobResponse)
def post_writing_cancel(request: KeyRequest, pk: int) -> GenerationJobResponse:
    """Cancel the job that writes tasks, unless it has ended."""
    get_object_or_404(request.auth.project.generationjobs, pk=pk).cancel()
    return get_writing(request, pk)
