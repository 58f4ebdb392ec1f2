"""The changes that can be made to a project and its API keys, and the audit log of all changes."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from learning.clients.address_guard import check_url
from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.core.routing_stamp import mark_changed
from webapp.projects.models import ApiKey, AuditEntry, Project
from webapp.projects.preferences import Preferences
from webapp.projects.webhooks import signing_secret


def audit(project: Project, actor: str, action: str, **details: object) -> None:
    """Record a change, and have the gateway read its routing again after the commit."""
    if "filter" in details:
        details["filter"] = project.masker.value(details["filter"])
    project.audit_log.create(actor=actor, action=action, details=details)
    transaction.on_commit(mark_changed)


def audit_entries(project: Project, *, actor: str, action: str) -> QuerySet[AuditEntry]:
    """Return the entries whose actor and action contain these texts, the newest first."""
    return project.audit_log.order_by("-pk").filter(
        actor__icontains=storable_text(actor).strip(),
        action__icontains=storable_text(action).strip(),
    )


@transaction.atomic
def create_project(*, name: str, preferences: Preferences, actor: str) -> Project:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        raise UserError("A project's name is up to 60 letters, digits, hyphens and underscores.")
    try:
        project = Project.objects.create(name=name, stored_preferences=preferences.model_dump())
    except IntegrityError as error:
        raise Conflict(f"There is already a project named {name}.") from error
    audit(project, actor, "project.create")
    return project


@transaction.atomic
def set_preferences(*, project: Project, preferences: Preferences, actor: str) -> None:
    check_url(preferences.release_webhook)
    project.stored_preferences = preferences.model_dump()
    project.save(update_fields=["stored_preferences"])
    # A webhook's address is often its secret.
    details = preferences.model_dump(exclude={"release_webhook"})
    audit(project, actor, "project.preferences", **details)


def hash_key(secret: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@transaction.atomic
def create_api_key(
    *, project: Project, name: str, scopes: Sequence[str], actor: str, token: str = ""
) -> str:
    """Create a key and return its secret, of which only a hash is stored.

    `token` is the secret's random part, if the caller has one. A repeat of it makes no second key.
    """
    secret = f"tw_{token or secrets.token_urlsafe(32)}"
    project.lock()
    earlier = project.keys.filter(sha256=hash_key(secret)).first()
    if earlier and earlier.revoked_at:
        raise Conflict("The key that this form made has been revoked. Create a new one.")
    if earlier:
        return secret

    prefix = secret[:8]
    project.keys.create(
        name=name, prefix=prefix, sha256=hash_key(secret), scopes=list(scopes), created_by=actor
    )
    audit(project, actor, "key.create", prefix=prefix, scopes=list(scopes))
    return secret


def keys_descending_from(maker: str, keys: QuerySet[ApiKey]) -> list[ApiKey]:
    """Return the active keys that an actor made, and those that their keys made in turn."""
    descendants = []
    inherited = set()
    # A key is always newer than the one that made it.
    for key in keys.order_by("pk"):
        if key.created_by == maker or (key.project_id, key.created_by) in inherited:
            inherited.add((key.project_id, key.actor))
            descendants.append(key)
    return [key for key in descendants if key.revoked_at is None]


@transaction.atomic
def revoke_api_key(*, key: ApiKey, actor: str) -> None:
    """Revoke a key with the invitations that it made, through which its holder could come back."""
    live_key = ApiKey.objects.filter(pk=key.pk, revoked_at=None)
    if live_key.update(revoked_at=timezone.now()):
        key.project.invitations.filter(invited_by=key.actor).delete()
        audit(key.project, actor, "key.revoke", prefix=key.prefix)


@transaction.atomic
def reveal_secret(*, project: Project, actor: str) -> str:
    audit(project, actor, "signing_secret.reveal")
    return signing_secret(project)
