"""`tracewheel demo`, which starts an installation and takes a new project round the loop."""

import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from learning.errors import UserError
from webapp.cli.storage_commands import prepare_to_serve
from webapp.cli.up_command import DEFAULT_PORT, PORT, announce, stay_up

if TYPE_CHECKING:
    from webapp.cli.supervisor import Supervisor

_ALLOWED_NETWORKS = "TRACEWHEEL_ALLOWED_NETWORKS"


@click.command()
@click.option("--data", type=Path, help="A folder with train.csv, test.csv and prompt.txt.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--exit", "then_exit", is_flag=True, help="Stop when the demo has ended.")
@click.option("--report", type=Path, help="Write the figures to this file, as JSON.")
@click.option("--port", type=PORT, help="Default: 8000, or any free port if that is taken.")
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
    """Run the whole loop on a labelled task or an agent, with a simulated reviewer."""
    started = time.monotonic()
    from webapp.demo.agent import AgentDemo
    from webapp.demo.data import load_data
    from webapp.demo.hack import HackDemo
    from webapp.demo.rounds import Demo
    from webapp.demo.summary import agent_table, summary_table

    if (agent and (data or hack)) or (replay and not agent):
        raise UserError("--agent makes its own task, and --replay goes only with it.")
    if agent:
        # The agent's tools are served by this process, on loopback.
        networks = os.environ.get(_ALLOWED_NETWORKS, "")
        os.environ[_ALLOWED_NETWORKS] = f"{networks} 127.0.0.1"
    task = load_data(data)
    if report:
        _check_writable(report)

    prepare_to_serve()
    from webapp.cli.supervisor import supervising
    from webapp.onboarding.actions import start_project, unused_name

    if port is None:
        port = _default_or_any_port()
    with supervising(port, inference=True) as supervisor, ExitStack() as tool_servers:
        announce(supervisor)
        supervisor.wait_for_models()
        url = supervisor.url
        project, key = start_project(name=unused_name("demo"), actor="the demo")

        if agent:
            agent_demo = AgentDemo(url, project.name, key, seed, replay)
            tool_servers.enter_context(agent_demo.tools())
            play = agent_demo.play
        else:
            demo_class = HackDemo if hack else Demo
            play = demo_class(url, project.name, key, task, seed, corrections, flags).play
        results = _run_while_supervising(supervisor, play)
        results["seconds"] = round(time.monotonic() - started, 1)

        if report:
            report.write_text(json.dumps(results, indent=2) + "\n")
        format_table = agent_table if agent else summary_table
        click.echo(format_table(results, url))
        if not then_exit:
            stay_up(supervisor)


def _check_writable(report: Path) -> None:
    if report.is_dir() or not os.access(report.absolute().parent, os.W_OK):
        raise UserError(f"Cannot write the report to {report}: name a file in a writable folder.")


def _default_or_any_port() -> int:
    from webapp.cli.supervisor import free_port

    try:
        return free_port(DEFAULT_PORT)
    except UserError:
        return 0


def _run_while_supervising(
    supervisor: "Supervisor", work: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Do `work` on another thread, so that a dead process ends the wait for it."""
    result: Future[dict[str, Any]] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not result.done():
        supervisor.check_processes()
        time.sleep(0.5)
    return result.result()
