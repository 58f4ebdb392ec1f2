"""Asks a candidate's model one short question, so that a typo shows before it gets traffic."""

from functools import partial
from typing import Any

from learning.clients.inference import InferenceClient, InferenceError
from learning.errors import UserError
from webapp.deployments.models import Candidate, Replica
from webapp.deployments.targets import Target

CHECK_MESSAGES = [{"role": "user", "content": "Reply with the word OK."}]

_SECONDS = 30
_RATE_LIMITED = 429


def check_answers(candidate: Candidate, *, may_be_down: bool = False) -> None:
    """Raise `UserError` unless a replica answers for the candidate's model.

    With `may_be_down`, only a refusal counts, such as that of an unknown model or a wrong key.
    """
    replicas = list(candidate.endpoint.replicas.all())
    check_model(candidate.model, replicas, may_be_down=may_be_down)


def check_model(model: str, replicas: list[Replica], *, may_be_down: bool = False) -> None:
    """Make the same check of a model and replicas that need not be stored."""
    errors = []
    for replica in replicas:
        try:
            _ask(replica, model)
        except InferenceError as error:
            errors.append(error)
        else:
            return

    for failure in errors:
        is_excused = failure.status == _RATE_LIMITED or (may_be_down and failure.transient)
        if not is_excused:
            raise UserError(
                f"{model} did not answer a test request. {str(failure).rstrip('.')}. Check the "
                "model's name, address and key under Deployments."
            )


def _ask(replica: Replica, model: str) -> None:
    request: dict[str, Any] = {"model": model, "messages": CHECK_MESSAGES}
    # Providers differ in which limit they take, and in how low it may be.
    if not replica.endpoint.external:
        request["max_tokens"] = 1
    Target.of(replica, model).run(partial(InferenceClient.chat, request=request), _SECONDS)
