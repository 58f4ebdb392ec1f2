"""The `tracewheel` command. Django's models are imported only after it has been set up."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from learning.errors import UserError
from webapp.cli.file_commands import export, import_
from webapp.cli.operator_commands import COMMANDS
from webapp.core import bootstrap

if TYPE_CHECKING:
    from webapp.cli.supervisor import Supervisor

_ACTOR = "command line"
_NETWORKS = "TRACEWHEEL_ALLOWED_NETWORKS"
_DEFAULT_PORT = 8000
_PORT = click.IntRange(0, 65535)


def _announce(stack: "Supervisor") -> None:
    from webapp.projects.people import setup_link

    click.echo(f"Dashboard: {stack.url}/")
    if link := setup_link(stack.url):
        click.echo(f"Create the admin with this one-time link: {link}")


def _stay_up(stack: "Supervisor") -> None:
    click.echo("Tracewheel is ready. Ctrl-C stops it.", err=True)
    with suppress(KeyboardInterrupt):
        while True:
            stack.tend()
            time.sleep(1)


def _while_tending(stack: "Supervisor", work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Do `work` on another thread, so that a dead process ends the wait for it."""
    result: Future[dict[str, Any]] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not result.done():
        stack.tend()
        time.sleep(0.5)
    return result.result()


@click.group()
@click.version_option(package_name="tracewheel")
def tracewheel() -> None:
    """Make a deployed LLM agent learn from its own traffic."""


@tracewheel.command()
@click.option("--port", type=_PORT, default=_DEFAULT_PORT, show_default=True)
@click.option("--no-inference", is_flag=True, help="Do not start the built-in inference server.")
def up(port: int, no_inference: bool) -> None:
    """Start the web app, the worker, the scheduler and the built-in inference server."""
    bootstrap.prepare()
    from webapp.cli.supervisor import running_stack

    with suppress(KeyboardInterrupt), running_stack(port, inference=not no_inference) as stack:
        _announce(stack)
        stack.wait_for_models()
        _stay_up(stack)


@tracewheel.command()
@click.option("--data", type=Path, help="A folder with train.csv, test.csv and prompt.txt.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--exit", "then_exit", is_flag=True, help="Stop when the demo has ended.")
@click.option("--report", type=Path, help="Write the figures to this file, as JSON.")
@click.option("--port", type=_PORT, help="Default: 8000, or any free port if that is taken.")
@click.option("--corrections", type=click.IntRange(1), default=64, show_default=True)
@click.option("--flags", type=click.IntRange(0), default=300, show_default=True)
@click.option("--hack", is_flag=True, help="Show a reward hack, and how it is stopped.")
@click.option("--agent", is_flag=True, help="Train an agent that searches and reads a mailbox.")
@click.option("--replay", is_flag=True, help="With --agent: train on recorded results alone.")
def demo(
    data: Path | None,
    seed: int,
    then_exit: bool,
    report: Path | None,
    port: int | None,
    corrections: int,
    flags: int,
    hack: bool,
    agent: bool,
    replay: bool,
) -> None:
    """Run the whole loop on a routing task or an agent, with a simulated reviewer."""
    started = time.monotonic()
    from webapp.demo.agent import AgentDemo
    from webapp.demo.data import load_data
    from webapp.demo.hack import HackDemo
    from webapp.demo.rounds import Demo
    from webapp.demo.summary import agent_table, summary_table

    if (agent and (data or hack)) or (replay and not agent):
        raise UserError("--agent makes its own task, and --replay goes only with it.")
    if agent:
        # For the mailbox's tools, which this process serves.
        os.environ[_NETWORKS] = f"{os.environ.get(_NETWORKS, '')} 127.0.0.1"
    task = load_data(data)
    if report and (report.is_dir() or not os.access(report.absolute().parent, os.W_OK)):
        raise UserError(f"Cannot write the report to {report}: name a file in a writable folder.")
    bootstrap.prepare()
    from webapp.cli.supervisor import free_port, running_stack
    from webapp.onboarding.actions import start_project, unused_name

    if port is None:
        port = 0
        with suppress(UserError):
            port = free_port(_DEFAULT_PORT)
    with running_stack(port, inference=True) as stack, ExitStack() as held:
        _announce(stack)
        stack.wait_for_models()
        project, key = start_project(name=unused_name("demo"), actor="the demo")
        if agent:
            played = AgentDemo(stack.url, project.name, key, seed, replay)
            held.enter_context(played.tools())
            play = played.play
        else:
            story = HackDemo if hack else Demo
            play = story(stack.url, project.name, key, task, seed, corrections, flags).play
        figures = _while_tending(stack, play) | {"seconds": round(time.monotonic() - started, 1)}
        if report:
            report.write_text(json.dumps(figures, indent=2) + "\n")
        click.echo((agent_table if agent else summary_table)(figures, stack.url))
        if not then_exit:
            _stay_up(stack)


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
    plain = f"Created {name}. Its API key is shown only once: {key}"
    click.echo(json.dumps({"project": name, "api_key": key}) if as_json else plain)


for command in (import_, export, *COMMANDS):
    tracewheel.add_command(command)


@tracewheel.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's commands."""
    from django.core.management import execute_from_command_line

    bootstrap.set_up_django()
    if not {"migrate", "makemigrations", "showmigrations"} & set(arguments[:1]):
        bootstrap.migrate()
    execute_from_command_line(["tracewheel manage", *arguments])


def main(arguments: list[str] | None = None) -> NoReturn:
    try:
        tracewheel.main(arguments, prog_name="tracewheel")
    except UserError as error:
        sys.exit(str(error) or 1)
