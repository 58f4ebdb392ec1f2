"""`tracewheel installation-key`, which runs where the installation's database is."""

import json
from typing import TYPE_CHECKING, Any

import click

from learning.errors import UserError
from webapp.core import bootstrap

if TYPE_CHECKING:
    from webapp.projects.models import InstallationKey

_json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


@click.group("installation-key")
def installation_key() -> None:
    """Manage the keys with which programs create projects."""


@installation_key.command()
@click.argument("name")
@_json_option
def create(name: str, as_json: bool) -> None:
    """Create a key, and print it."""
    bootstrap.prepare()
    from webapp.projects.installation_keys import create_installation_key

    key, secret = create_installation_key(name=name)
    if as_json:
        click.echo(json.dumps(_fields_of(key) | {"api_key": secret}))
    else:
        click.echo(f"Created key {key.pk}. It is shown only once: {secret}")


@installation_key.command("list")
@_json_option
def list_keys(as_json: bool) -> None:
    """List the keys, without their secrets."""
    bootstrap.prepare()
    from webapp.projects.models import InstallationKey

    keys = InstallationKey.objects.order_by("pk")
    if as_json:
        click.echo(json.dumps({"items": [_fields_of(key) for key in keys]}))
        return
    if not keys:
        click.echo("No installation key has been made.")
    for key in keys:
        if key.revoked_at:
            state = f"revoked on {key.revoked_at:%Y-%m-%d}"
        elif key.last_used_at:
            state = f"last used on {key.last_used_at:%Y-%m-%d}"
        else:
            state = "never used"
        click.echo(f"{key.pk}  {key.prefix}…  {key.name} ({state})")


@installation_key.command()
@click.argument("number", type=int)
@click.option("--with-project-keys", is_flag=True, help="Revoke the keys that it made too.")
def revoke(number: int, with_project_keys: bool) -> None:
    """Revoke the key with this number for good."""
    bootstrap.prepare()
    from webapp.projects.installation_keys import project_keys_of, revoke_installation_key
    from webapp.projects.models import InstallationKey

    key = InstallationKey.objects.filter(pk=number).first()
    if key is None:
        raise UserError(f"There is no key {number}: see `tracewheel installation-key list`.")

    revoked = revoke_installation_key(
        key=key, with_project_keys=with_project_keys, actor="command line"
    )
    click.echo(f"Revoked {key.name}.")
    for project_key in revoked:
        click.echo(f"Revoked {project_key.name} in {project_key.project}.")
    for project_key in project_keys_of(key):
        click.echo(f"{project_key.name} in {project_key.project} came from it, and still works.")


def _fields_of(key: "InstallationKey") -> dict[str, Any]:
    return {
        "id": key.pk,
        "name": key.name,
        "prefix": key.prefix,
        "created_at": key.created_at.isoformat(),
        "last_used_at": key.last_used_at.isoformat() if key.last_used_at else None,
        "revoked_at": key.revoked_at.isoformat() if key.revoked_at else None,
    }
