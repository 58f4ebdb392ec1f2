"""`tracewheel run start` and `tracewheel run follow`."""

import json
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn

import click

from learning.errors import UserError
from webapp.cli.pipeline.command import ExitStatus, Outcome, pipeline_command, timeout_option

if TYPE_CHECKING:
    from webapp.cli.pipeline.client import Client, Json

_STAGE_TITLES = {
    "preparing": "Building tasks and the reward",
    "rate_search": "Trying learning rates",
    "warm_start": "Warm start",
    "grpo": "GRPO",
}


@click.group()
def run() -> None:
    """Start and follow training runs, by the API."""


@run.command()
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="A training setting, such as steps=100.",
)
@click.option("--from", "parent", default="", help="The candidate to start from.")
@click.option("--no-gate", is_flag=True, help="Do not send the result to the gate.")
@click.option("--no-follow", is_flag=True, help="Return as soon as the run is queued.")
@timeout_option
@pipeline_command
def start(
    client: "Client",
    settings: tuple[str, ...],
    parent: str,
    no_gate: bool,
    no_follow: bool,
    timeout: float | None,
) -> Outcome:
    """Start a run, and follow it. The exit status is 3 if it makes no adapter."""
    from webapp.cli.pipeline.progress import report

    body = {"config": _config_of(settings), "parent": parent, "gate": not no_gate}
    started = client.post("/runs", json=body)
    number = started["number"]
    if no_follow:
        return Outcome(f"Run {number} is queued.", started)

    report(f"Started run {number}. It goes on if this command ends.")
    return _follow(client, number, timeout)


@run.command()
@click.argument("number", type=click.IntRange(min=1))
@timeout_option
@pipeline_command
def follow(client: "Client", number: int, timeout: float | None) -> Outcome:
    """Follow a run to its end. The exit status is 3 if it makes no adapter."""
    from webapp.cli.pipeline.client import NotFound

    try:
        return _follow(client, number, timeout)
    except NotFound as error:
        raise UserError(f"This project has no run {number}.") from error


def _config_of(settings: tuple[str, ...]) -> "Json":
    config = {}
    for setting in settings:
        name, equals_sign, text = setting.partition("=")
        if not equals_sign:
            raise UserError(f"Write --set {setting} as NAME=VALUE, such as steps=100.")
        config[name.strip()] = _value_of(text)
    return config


def _value_of(text: str) -> Any:
    """Read JSON, or else keep the text. The server reads a number from text, and checks it."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        return json.loads(text, parse_float=str, parse_constant=refuse)
    except ValueError:
        return text


def _follow(client: "Client", number: int, timeout: float | None) -> Outcome:
    from webapp.cli.pipeline.progress import Progress

    with closing(Progress()) as progress:
        for state in client.poll(f"/runs/{number}", what=f"Run {number}", timeout=timeout):
            if state["state"] == "queued":
                progress.show("Waiting for a worker")
            elif state["state"] == "paused":
                progress.show(f"Paused. {state['error']}")
            elif state["state"] == "running" or (state["state"] == "done" and state["steps"]):
                stage: str = state["stage"]
                title = _STAGE_TITLES.get(stage, stage)
                progress.show(title, state["step"], state["steps"])

            # Any other pause ends by itself.
            if state["state"] in ("done", "failed", "cancelled") or state["paused_for"] == "hack":
                break
    return _outcome_of(state)


def _outcome_of(state: "Json") -> Outcome:
    from webapp.cli.pipeline.progress import report

    for notice in state["notices"]:
        report(notice)

    name = f"Run {state['number']}"
    if state["state"] == "done":
        return Outcome(f"{name} is done, and made the candidate {state['candidate']}.", state)
    text = {
        "failed": f"{name} failed. {state['error']}",
        "cancelled": f"{name} was cancelled.",
        "paused": f"{name} is paused until a person has looked at it. {state['error']}",
    }[state["state"]]
    return Outcome(text, state, ExitStatus.FAILED)
