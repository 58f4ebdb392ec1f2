"""Delivers a project's outgoing webhooks, such as alerts and release events."""

from typing import Any

from django.utils.crypto import salted_hmac

from learning.clients.webhooks import post_signed
from learning.errors import UserError
from webapp.core.jobs import MAX_ATTEMPTS, Job, State
from webapp.projects.models import Project


def deliver(job: Job, project: Project, url: str, event: dict[str, Any]) -> None:
    """Post the signed event, and then end the job or queue it again."""
    payload = {"id": job.pk, "project": project.name} | event
    [reply] = post_signed(url, signing_secret(project), [payload])
    failure = reply.failure.rstrip(".") or f"it answered {reply.status}"
    if 200 <= reply.status < 300:
        job.end(State.DONE)
    elif job.attempt >= MAX_ATTEMPTS:
        raise UserError(f"The webhook could not be delivered ({failure}).")
    else:
        # The sweep sends it again in a minute.
        job.update_if_held(state=State.QUEUED)


def signing_secret(project: Project) -> str:
    """Return the secret that signs what is posted to the project's verifiers and webhooks."""
    return salted_hmac("outgoing webhooks", str(project.pk), algorithm="sha256").hexdigest()
