import hashlib
import re
import secrets
from collections.abc import Sequence

from django.core import signing
from django.db import IntegrityError, transaction
from django.utils import timezone

from learning.errors import UserError
from webapp.projects.errors import Conflict
from webapp.projects.models import ApiKey, Project, User
from webapp.projects.preferences import FOR_NEW_PROJECTS, Preferences
from webapp.projects.stamp import mark_changed

_SETUP_SALT, _SETUP_SECONDS = "first-admin", 24 * 3600


def audit(project: Project, actor: str, action: str, **details: object) -> None:
    project.audit_log.create(actor=actor, action=action, details=details)
    transaction.on_commit(mark_changed)


@transaction.atomic
def create_project(*, name: str, actor: str) -> Project:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        raise UserError("A project's name is up to 60 letters, digits, hyphens and underscores.")
    try:
        project = Project.objects.create(
            name=name, stored_preferences=FOR_NEW_PROJECTS.model_dump()
        )
    except IntegrityError as error:
        raise Conflict(f"There is already a project named {name}.") from error
    audit(project, actor, "project.create")
    return project


@transaction.atomic
def set_preferences(*, project: Project, preferences: Preferences, actor: str) -> None:
    project.stored_preferences = preferences.model_dump()
    project.save(update_fields=["stored_preferences"])
    # A webhook's address is often its secret.
    audit(
        project, actor, "project.preferences", **preferences.model_dump(exclude={"release_webhook"})
    )


def hash_key(secret: str) -> str:
    # Keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@transaction.atomic
def create_api_key(*, project: Project, name: str, scopes: Sequence[str], actor: str) -> str:
    """The key itself, which is not stored."""
    secret = f"tw_{secrets.token_urlsafe(32)}"
    project.keys.create(name=name, prefix=secret[:8], sha256=hash_key(secret), scopes=list(scopes))
    audit(project, actor, "key.create", prefix=secret[:8], scopes=list(scopes))
    return secret


@transaction.atomic
def revoke_api_key(*, key: ApiKey, actor: str) -> None:
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit(key.project, actor, "key.revoke", prefix=key.prefix)


@transaction.atomic
def set_member(*, project: Project, username: str, password: str, role: str, actor: str) -> None:
    user = User.objects.filter(username=username).first()
    if user and password:
        raise Conflict(f"{username} has an account already: leave the password empty.")
    if not user and not password:
        raise UserError(f"{username} has no account yet: give a first password.")
    user = user or User.objects.create_user(username, password=password)
    project.memberships.update_or_create(user=user, defaults={"role": role})
    audit(project, actor, "member.set", username=username, role=role)


def setup_token() -> str | None:
    """The secret of the link that creates the first admin, while there is none."""
    if User.objects.filter(is_superuser=True).exists():
        return None
    return signing.dumps("setup", salt=_SETUP_SALT)


def is_setup_token(token: str) -> bool:
    try:
        signing.loads(token, salt=_SETUP_SALT, max_age=_SETUP_SECONDS)
    except signing.BadSignature:
        return False
    return setup_token() is not None


@transaction.atomic
def create_first_admin(*, token: str, username: str, password: str) -> User:
    if not is_setup_token(token):
        raise Conflict("This link has been used or has expired.")
    return User.objects.create_superuser(username, password=password)
