"""Keys for the whole installation, which create projects and give them keys of their own."""

import secrets

from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.projects.actions import hash_key, keys_descending_from, revoke_api_key
from webapp.projects.models import ApiKey, InstallationKey

_PREFIX_LENGTH = 12
_LONGEST_NAME = 60


def create_installation_key(*, name: str) -> tuple[InstallationKey, str]:
    """Create a key, and return it with its secret, of which only a hash is stored."""
    name = storable_text(name).strip()
    if not 0 < len(name) <= _LONGEST_NAME:
        raise UserError(f"Give the key a name of 1 to {_LONGEST_NAME} characters.")

    secret = f"twi_{secrets.token_urlsafe(32)}"
    key = InstallationKey.objects.create(
        name=name, prefix=secret[:_PREFIX_LENGTH], sha256=hash_key(secret)
    )
    return key, secret


def find_installation_key(secret: str) -> InstallationKey | None:
    """Return the active key with this secret."""
    return InstallationKey.objects.filter(sha256=hash_key(secret.strip()), revoked_at=None).first()


def project_keys_of(key: InstallationKey) -> list[ApiKey]:
    """Return the projects' active keys that this one made, and those that they made in turn."""
    return keys_descending_from(key.actor, ApiKey.objects.select_related("project"))


@transaction.atomic
def revoke_installation_key(
    *, key: InstallationKey, with_project_keys: bool, actor: str
) -> list[ApiKey]:
    """Revoke the key, and return the projects' keys that were revoked with it."""
    active_key = InstallationKey.objects.filter(pk=key.pk, revoked_at=None)
    active_key.update(revoked_at=timezone.now(), revoked_by=actor)

    project_keys = project_keys_of(key) if with_project_keys else []
    for project_key in project_keys:
        revoke_api_key(key=project_key, actor=actor)
    return project_keys
