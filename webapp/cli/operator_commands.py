"""The commands of a production installation."""

import shlex
import sys
import textwrap
from pathlib import Path

import click

from learning.errors import UserError
from webapp.cli import services
from webapp.cli.storage_commands import prepare_to_serve
from webapp.core import bootstrap
from webapp.core.queues import JobQueue


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def web(host: str, port: int) -> None:
    """Run one web process."""
    prepare_to_serve()
    from webapp.projects.people import setup_link

    if link := setup_link(f"http://127.0.0.1:{port}"):
        click.echo(f"Create the admin with this one-time link: {link}")
    services.web(port, host).become()


@click.command()
@click.option("--queues", default=",".join(JobQueue), show_default=True)
@click.option("--threads", type=click.IntRange(1, 256), default=8, show_default=True)
def worker(queues: str, threads: int) -> None:
    """Run one worker."""
    names = queues.replace(",", " ").split()
    if not names or set(names) - set(JobQueue):
        raise UserError(f"The queues are {', '.join(JobQueue)}.")
    prepare_to_serve()
    services.worker(names, threads).become()


@click.command()
def scheduler() -> None:
    """Run the scheduler. An installation needs one."""
    prepare_to_serve()
    services.scheduler().become()


@click.command()
def doctor() -> None:
    """Check the installation, and say how to mend what is wrong."""
    bootstrap.set_up_django()
    from webapp.operations.doctor import diagnose

    healthy = True
    for diagnosis in diagnose():
        if diagnosis.remedy:
            mark = "FAIL"
        elif diagnosis.is_warning:
            mark = "warn"
        else:
            mark = "ok  "
        click.echo(f"{mark}  {diagnosis.part}: {diagnosis.text}")
        if diagnosis.remedy:
            click.echo(textwrap.indent(diagnosis.remedy, "      "))
            healthy = False
    sys.exit(0 if healthy else 1)


@click.command("vllm-command")
@click.argument("model")
@click.option("--rank", type=click.IntRange(1, 256), default=16, show_default=True)
@click.option("--flags", is_flag=True, help="Print only what the compose file's VLLM_FLAGS takes.")
def vllm_command(model: str, rank: int, flags: bool) -> None:
    """Print the command that starts vLLM for a base model."""
    bootstrap.set_up_django()
    from learning.clients.vllm.serve_command import model_flags
    from learning.models.policy import load_base_info
    from webapp.deployments.launching import launch_for, served_tool_template, store_tool_template

    try:
        store_tool_template(model, load_base_info(model).chat.tool_template)
    except UserError as error:
        click.echo(f"{error} These flags go by its name alone.", err=True)
    launch = launch_for(model, rank=rank)
    if not launch.knows_tool_parser:
        click.echo("Its tool parser is not known: look it up in vLLM's manual.", err=True)
    if flags:
        groups = model_flags(model, rank=rank, tool_template=served_tool_template(model))
        click.echo(" ".join(shlex.join(group) for group in groups))
    else:
        click.echo(launch.command)


@click.command()
@click.argument("file", type=Path)
def backup(file: Path) -> None:
    """Write the database and the adapters to a new zip file. Tracewheel can keep running."""
    prepare_to_serve()
    from webapp.operations.backups import write_backup

    click.echo(f"Wrote {write_backup(file)} to {file}. It holds secrets and customer data.")


@click.command()
@click.argument("file", type=Path)
def restore(file: Path) -> None:
    """Read a backup into a new installation, on SQLite or PostgreSQL."""
    bootstrap.set_up_django()
    from webapp.operations.backups import restore_backup

    click.echo(f"Restored {restore_backup(file)}.")


OPERATOR_COMMANDS = [web, worker, scheduler, doctor, vllm_command, backup, restore]
