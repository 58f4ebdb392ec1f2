"""The `tracewheel` command. Django's models are imported only after it has been set up."""

import json
import sys
from typing import NoReturn

import click

from learning.errors import UserError
from webapp.cli.demo_command import demo
from webapp.cli.file_commands import export, import_
from webapp.cli.key_commands import installation_key
from webapp.cli.operator_commands import OPERATOR_COMMANDS
from webapp.cli.pipeline import PIPELINE_COMMANDS
from webapp.cli.storage_commands import STORAGE_COMMANDS
from webapp.cli.up_command import up
from webapp.core import bootstrap

_ACTOR = "command line"
_MIGRATION_COMMANDS = ("migrate", "makemigrations", "showmigrations")


@click.group()
@click.version_option(package_name="tracewheel")
def tracewheel() -> None:
    """Make a deployed LLM agent learn from its own traffic."""


@tracewheel.group()
def project() -> None:
    """Manage projects."""


@project.command()
@click.argument("name")
@click.option("--base-model", default="", help="A Hugging Face name or a local folder.")
@click.option("--upstream", default="", help="An OpenAI-compatible base URL that ends in /v1.")
@click.option("--upstream-key-env", default="", help="The variable that holds the upstream's key.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def create(name: str, base_model: str, upstream: str, upstream_key_env: str, as_json: bool) -> None:
    """Create a project, and print a key with every scope."""
    bootstrap.prepare()
    from webapp.onboarding.actions import start_project

    _, key = start_project(
        name=name,
        actor=_ACTOR,
        base_model=base_model,
        upstream=upstream,
        key_variable=upstream_key_env,
    )
    if as_json:
        click.echo(json.dumps({"project": name, "api_key": key}))
    else:
        click.echo(f"Created {name}. Its API key is shown only once: {key}")


for command in (
    up,
    demo,
    import_,
    export,
    installation_key,
    *OPERATOR_COMMANDS,
    *PIPELINE_COMMANDS,
    *STORAGE_COMMANDS,
):
    tracewheel.add_command(command)


@tracewheel.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's commands."""
    from django.core.management import execute_from_command_line

    bootstrap.set_up_django()
    is_about_migrations = bool(arguments) and arguments[0] in _MIGRATION_COMMANDS
    if not is_about_migrations:
        bootstrap.migrate()
    execute_from_command_line(["tracewheel manage", *arguments])


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command. A `UserError` ends it with one sentence, and no traceback."""
    bootstrap.tune_garbage_collector()
    try:
        tracewheel.main(arguments, prog_name="tracewheel")
    except UserError as error:
        sys.exit(str(error) or 1)
