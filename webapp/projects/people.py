"""Accounts, and who belongs to which project."""

import re
import secrets
from collections.abc import Iterable
from datetime import timedelta

from django.conf import settings
from django.core import signing
from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from webapp.core.errors import Conflict
from webapp.projects.actions import audit, hash_key, keys_descending_from, revoke_api_key
from webapp.projects.models import ApiKey, Invitation, Membership, Project, Role, User

_SETUP_SALT = "first-admin"
_SETUP_SECONDS = 24 * 3600
_INVITATION_LASTS = timedelta(days=7)
_FINGERPRINT_LENGTH = 12


@transaction.atomic
def set_member(
    *, project: Project, username: str, password: str, role: str, actor: str
) -> Membership:
    """Give a person a role in the project, creating their account if they have none."""
    user = User.objects.filter(username=username).first()
    if user and password:
        raise Conflict(f"{username} has an account already: leave the password empty.")
    if not user and not password:
        raise UserError(f"{username} has no account yet: give a first password.")
    user = user or User.objects.create_user(username, password=password)
    membership, _ = project.memberships.update_or_create(user=user, defaults={"role": role})
    if role != Role.ADMIN:
        project.invitations.filter(invited_by=username).delete()
    audit(project, actor, "member.set", username=username, role=role)
    return membership


def setup_token() -> str | None:
    """Return the secret of the link that creates the first admin, while there is none."""
    if User.objects.filter(is_superuser=True).exists():
        return None
    return signing.dumps("setup", salt=_SETUP_SALT)


def setup_link(local_url: str) -> str | None:
    token = setup_token()
    if token is None:
        return None
    origin = f"https://{settings.HOSTS[0]}" if settings.HOSTS else local_url
    return f"{origin}/setup/{token}/"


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


def keys_made_by(membership: Membership) -> list[ApiKey]:
    """Return the project's active keys that the member made, by hand or with such a key."""
    return keys_descending_from(membership.user.username, membership.project.keys.all())


@transaction.atomic
def remove_member(
    *, membership: Membership, actor: str, revoke_keys: Iterable[ApiKey] = ()
) -> None:
    """Remove a member with the invitations that they made, through which they could come back."""
    for key in revoke_keys:
        revoke_api_key(key=key, actor=actor)
    project = membership.project
    username = membership.user.username
    membership.delete()
    project.invitations.filter(invited_by=username).delete()
    audit(project, actor, "member.remove", username=username)


@transaction.atomic
def invite(*, project: Project, invitee: str, role: str, actor: str, secret: str = "") -> str:
    """Create an invitation and return its link's secret, of which only a hash is stored.

    A `secret` that is given twice makes no second invitation, and revives none that has ended.
    """
    secret = secret or secrets.token_urlsafe(32)
    project.lock()
    if find_invitation(secret):
        return secret

    sha256 = hash_key(secret)
    fingerprint = f"sha256:{sha256[:_FINGERPRINT_LENGTH]}"
    if project.audit_log.filter(action="invitation.create", details__link=fingerprint).exists():
        raise Conflict("The invitation that this form made has ended. Create a new one.")

    until = timezone.now() + _INVITATION_LASTS
    project.invitations.create(
        invitee=invitee, role=role, sha256=sha256, invited_by=actor, expires_at=until
    )
    audit(project, actor, "invitation.create", invitee=invitee, role=role, link=fingerprint)
    return secret


@transaction.atomic
def withdraw_invitation(*, invitation: Invitation, actor: str) -> None:
    invitation.delete()
    audit(invitation.project, actor, "invitation.withdraw", invitee=invitation.invitee)


def find_invitation(secret: str) -> Invitation | None:
    return Invitation.objects.filter(sha256=hash_key(secret), expires_at__gt=timezone.now()).first()


@transaction.atomic
def accept_invitation(*, invitation: Invitation, user: User) -> Role:
    """Add the user to the project, and return their role. A member's role can only rise."""
    project = invitation.project
    project.lock()
    deleted, _ = Invitation.objects.filter(pk=invitation.pk).delete()
    if not deleted:
        raise Conflict("This invitation has been used.")

    membership, _ = project.memberships.get_or_create(user=user, defaults={"role": invitation.role})
    if not Role(membership.role).includes(Role(invitation.role)):
        membership.role = invitation.role
        membership.save(update_fields=["role"])
    audit(
        project,
        user.username,
        "invitation.accept",
        invitee=invitation.invitee,
        role=membership.role,
    )
    return Role(membership.role)


@transaction.atomic
def join_as_new(*, invitation: Invitation, username: str, password: str) -> User:
    invitation.project.lock()
    if User.objects.filter(username__iexact=username).exists():
        raise Conflict("This name is taken: choose another, or sign in first.")
    user = User.objects.create_user(username, password=password)
    accept_invitation(invitation=invitation, user=user)
    return user


@transaction.atomic
def user_with_identity(*, issuer: str, subject: str, name: str) -> User:
    """Return the account of a person whom an OpenID provider vouches for, or create it.

    A local account of the same name is never used, since the provider's user could so take it over.
    """
    identity = hash_key(f"{issuer} {subject}")
    if user := User.objects.filter(identity=identity).first():
        return user

    stem = re.sub(r"[^\w.@+-]", "", name)[:140] or "user"
    username = stem
    number = 1
    while User.objects.filter(username__iexact=username).exists():
        number += 1
        username = f"{stem}-{number}"
    return User.objects.create_user(username, identity=identity)
