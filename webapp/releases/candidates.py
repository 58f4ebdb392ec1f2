"""Corrects and removes candidates, where no run or release depends on them."""

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from learning.clients.address_guard import check_url
from learning.errors import UserError
from webapp.core.encryption import encrypt
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE
from webapp.deployments.answer_check import check_model
from webapp.deployments.models import Candidate, CandidateQuerySet, Champion, Replica
from webapp.deployments.requests import ModelCorrection
from webapp.deployments.upstreams import clean_model_and_url, clean_url
from webapp.projects.actions import audit
from webapp.releases.status import OPEN, Status


def why_not_removable(candidate: Candidate) -> str:
    """Return what still needs the candidate, or "" if nothing does."""
    project = candidate.project
    champion = Champion.objects.get(project=project)
    if candidate.pk == champion.candidate_id:
        return f"{candidate} is the champion."
    if candidate.pk == champion.fallback_id:
        return f"{candidate} is the fallback: choose another first."

    if release := project.releases.filter(status__in=OPEN, challenger=candidate).first():
        return f"{candidate} is in release {release.number}: stop that first."
    # Promotions can be rolled back one after another.
    if release := project.releases.filter(status=Status.PROMOTED, champion=candidate).first():
        return f"A rollback of release {release.number} would bring {candidate} back."
    if run := project.runs.filter(state__in=ACTIVE, parent=candidate).first():
        return f"Run {run.number} starts from {candidate}: wait for it, or cancel it."

    if list(project.candidates.trainable_bases()) == [candidate]:
        return f"{candidate} is the only base model to train: correct it instead."
    return ""


@transaction.atomic
def remove_candidate(*, candidate: Candidate, actor: str) -> None:
    """Take a candidate out of every list. Past runs, releases and traces go on naming it."""
    candidate.project.lock()
    if reason := why_not_removable(candidate):
        raise Conflict(reason)

    candidate.removed_at = timezone.now()
    candidate.save(update_fields=["removed_at"])
    endpoint = candidate.endpoint
    if not endpoint.candidate_set.listed().exists():
        endpoint.replicas.update(error="")
        if endpoint.external:
            endpoint.replicas.update(encrypted_key="")
    audit(candidate.project, actor, "candidate.remove", candidate=candidate.name)


def _with_same_model(candidate: Candidate) -> CandidateQuerySet:
    return Candidate.objects.filter(endpoint=candidate.endpoint, model=candidate.model)


def why_not_correctable(candidate: Candidate) -> str:
    """Return why the candidate's model must stay as it is, or "" if it can change."""
    project = candidate.project
    affected = _with_same_model(candidate)
    if trained := affected.exclude(adapter=None).first():
        return f"The adapter of {trained} was trained on {candidate.model}."
    if run := project.runs.filter(state__in=ACTIVE, parent__in=affected).first():
        return f"Run {run.number} trains {candidate.model}: wait for it, or cancel it."

    # Otherwise a correction would put another model into service without the gate.
    deciding = project.releases.filter(status__in=[*OPEN, Status.PROMOTED, Status.ROLLED_BACK])
    if release := deciding.filter(Q(champion__in=affected) | Q(challenger__in=affected)).first():
        return (
            f"Release {release.number} rests on {candidate.model}. Add the other model as a new "
            "candidate, and send that to the gate."
        )
    return ""


def correct_model(*, candidate: Candidate, correction: ModelCorrection, actor: str) -> None:
    """Change the model of a candidate and its variants, and a provider's address or key.

    A model that gets traffic changes only if the new one answers.
    """
    model, replicas = _corrected(candidate, correction)
    affected = _with_same_model(candidate)
    serving = Champion.objects.filter(Q(candidate__in=affected) | Q(fallback__in=affected))
    _check_correctable(candidate, model)
    # The check is slow, so it is made before the lock is taken.
    if serving.exists():
        check_model(model, replicas, may_be_down=not candidate.endpoint.external)

    with transaction.atomic():
        candidate.project.lock()
        _check_correctable(candidate, model)
        affected.update(model=model)
        if candidate.endpoint.external:
            replicas[0].save(update_fields=["url", "encrypted_key"])
        audit(
            candidate.project,
            actor,
            "candidate.correct",
            candidate=candidate.name,
            model=model,
            url=correction.url,
            new_key=bool(correction.api_key),
        )
    candidate.refresh_from_db()


def _check_correctable(candidate: Candidate, model: str) -> None:
    if model != candidate.model and (reason := why_not_correctable(candidate)):
        raise Conflict(reason)


def _corrected(candidate: Candidate, correction: ModelCorrection) -> tuple[str, list[Replica]]:
    """Return the model and the replicas as they would be, and store nothing."""
    replicas = list(candidate.endpoint.replicas.all())
    first = replicas[0]
    model = correction.model.strip() or candidate.model
    if not candidate.endpoint.external:
        if correction.url or correction.api_key:
            raise UserError("Your own server's address and key belong to its replicas.")
        model, _ = clean_model_and_url(model, first.url)
        return model, replicas

    url = clean_url(correction.url or first.url)
    if url != first.url:
        check_url(url)
        if any(replica.url == url for replica in replicas):
            raise Conflict("Another replica of this provider has that address.")
    # A key is never sent to an address for which it was not given.
    if correction.api_key or url != first.url:
        first.encrypted_key = encrypt(correction.api_key)
    first.url = url
    return model, replicas
