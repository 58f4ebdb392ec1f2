"""`tracewheel up`, which runs a whole installation on this machine."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from webapp.cli.storage_commands import prepare_to_serve

if TYPE_CHECKING:
    from webapp.cli.supervisor import Supervisor

DEFAULT_PORT = 8000
PORT = click.IntRange(0, 65535)


def announce(supervisor: "Supervisor") -> None:
    """Print the dashboard's address, and the link that creates the admin if there is none."""
    from webapp.projects.people import setup_link

    click.echo(f"Dashboard: {supervisor.url}/")
    if link := setup_link(supervisor.url):
        click.echo(f"Create the admin with this one-time link: {link}")


def stay_up(supervisor: "Supervisor") -> None:
    """Watch the processes until Ctrl-C."""
    click.echo("Tracewheel is ready. Ctrl-C stops it.", err=True)
    with suppress(KeyboardInterrupt):
        while True:
            supervisor.check_processes()
            time.sleep(1)


@click.command()
@click.option("--port", type=PORT, default=DEFAULT_PORT, show_default=True)
@click.option("--no-inference", is_flag=True, help="Do not start the built-in inference server.")
def up(port: int, no_inference: bool) -> None:
    """Start the web app, the worker, the scheduler and the built-in inference server."""
    prepare_to_serve()
    from webapp.cli.supervisor import supervising

    with suppress(KeyboardInterrupt), supervising(port, inference=not no_inference) as supervisor:
        announce(supervisor)
        supervisor.wait_for_models()
        stay_up(supervisor)
