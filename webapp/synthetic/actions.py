"""Starts the generation of synthetic tasks, and records their review."""

from django.db import transaction

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.deployments.models import candidate_named, trainable_of
from webapp.evals.candidate_jobs import refuse_if_active, start_candidate_job
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.synthetic.models import GenerationJob, SyntheticTask
from webapp.synthetic.requests import GenerationRequest, ReviewRequest


@transaction.atomic
def start_generation(*, project: Project, asked: GenerationRequest, actor: str) -> GenerationJob:
    """Queue a job that generates tasks, unless one is under way."""
    project.lock()
    refuse_if_active(project.generationjobs.all(), "The writing of tasks")

    document_name = ""
    if asked.document or asked.document_name:
        if not asked.document.strip():
            raise UserError("The document has no text.")
        document_name = asked.document_name or "a document"

    policy = candidate_named(project, asked.candidate) if asked.candidate else trainable_of(project)
    audit(project, actor, "tasks.write", count=asked.count)
    return start_candidate_job(
        GenerationJob,
        policy,
        actor,
        count=asked.count,
        document=project.masker.text(storable_text(asked.document)),
        document_name=document_name,
    )


@transaction.atomic
def review_task(*, task: SyntheticTask, asked: ReviewRequest, actor: str) -> None:
    """Accept or reject a task, and replace its reference if the request has one."""
    task.verdict = asked.verdict
    if asked.reference:
        reference = storable_text(asked.reference).replace("\r\n", "\n")
        task.reference = task.project.masker.text(reference)
    task.save(update_fields=["verdict", "reference"])
    audit(task.project, actor, f"task.{asked.verdict}", task=task.pk)
