"""What the pipeline's commands share: their options, their output and their exit statuses."""

import json
import sys
from collections.abc import Callable
from contextlib import closing
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from learning.errors import UserError

if TYPE_CHECKING:
    from webapp.cli.pipeline.client import Json


class ExitStatus(IntEnum):
    """Any `UserError` ends a command with 1, and click ends a wrong command line with 2."""

    PASSED = 0
    FAILED = 3
    NOT_ENOUGH_EVIDENCE = 4


class Outcome(NamedTuple):
    """A command's result, for people and for programs."""

    text: str
    fields: "Json"
    status: ExitStatus = ExitStatus.PASSED


timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Stop waiting after this long. The work goes on. Default: no limit.",
)


def pipeline_command(act: Callable[..., Outcome]) -> Callable[..., None]:
    """Add the options that name an installation. `act` gets a client, and returns its outcome."""

    @click.option("--url", envvar="TRACEWHEEL_URL", default="", show_envvar=True)
    @click.option("--key", envvar="TRACEWHEEL_API_KEY", default="", show_envvar=True)
    @click.option(
        "--patience",
        type=click.FloatRange(min=0),
        default=600,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for a server that restarts.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @wraps(act)
    def command(url: str, key: str, patience: float, as_json: bool, **options: Any) -> None:
        # These are imported here so that the other commands start sooner.
        from webapp.cli.pipeline.client import Client
        from webapp.cli.pipeline.progress import report

        try:
            with closing(Client(url, key, patience=patience, report=report)) as client:
                outcome = act(client, **options)
        except UserError as error:
            if as_json:
                click.echo(json.dumps({"error": str(error)}))
            raise
        click.echo(json.dumps(outcome.fields) if as_json else outcome.text)
        sys.exit(outcome.status.value)

    return command


def read_start(file: Path, most_bytes: int) -> bytes:
    """Return the file's first bytes: one more than `most_bytes` if it is too large."""
    try:
        with file.open("rb") as opened:
            return opened.read(most_bytes + 1)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
