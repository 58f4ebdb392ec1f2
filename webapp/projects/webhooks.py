from typing import Any

import httpx

from learning.errors import UserError
from learning.rewards.webhook import SECONDS, signed_post
from webapp.projects.jobs import MAX_ATTEMPTS, Job, State
from webapp.projects.models import Project
from webapp.projects.sealing import signing_secret


def deliver(job: Job, project: Project, url: str, event: dict[str, Any]) -> None:
    """Posts the event, signed, and ends the job or queues it again."""
    try:
        with httpx.Client(timeout=SECONDS) as client:
            about = {"id": job.pk, "project": project.name}
            reply = signed_post(client, url, signing_secret(project), about | event)
        failure = "" if reply.is_success else f"it answered {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        failure = type(error).__name__
    if not failure:
        job.end(State.DONE)
    elif job.attempt >= MAX_ATTEMPTS:
        raise UserError(f"The webhook could not be delivered ({failure}).")
    else:
        # The sweep sends it again in a minute.
        job.update_if_held(state=State.QUEUED)
