"""The commands that concern where an installation's files are."""

import logging
import os
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click
from django.conf import settings
from filelock import FileLock, Timeout

from learning.errors import UserError
from webapp.core import bootstrap
from webapp.core.configuration import read_configuration
from webapp.core.logs import Formatter
from webapp.core.storage.errors import StoreMisconfigured

if TYPE_CHECKING:
    from webapp.core.storage.adapter_sync import AdapterSync

logger = logging.getLogger(__name__)

_SECONDS_WHILE_TRAINING = 0.2


def prepare_to_serve() -> None:
    """Prepare a process that works with the others, or refuse it if it cannot."""
    bootstrap.prepare()
    from webapp.core.storage.scratch import remove_abandoned_scratch
    from webapp.operations.installation import check_installation

    check_installation()
    remove_abandoned_scratch()


@click.command("sync-adapters")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--base-model", "base_models", multiple=True, help="Bring only this model's adapters."
)
@click.option("--once", is_flag=True, help="Make one pass, and fail if anything was not brought.")
@click.option(
    "--interval",
    type=click.FloatRange(0.05, 60),
    default=2.0,
    show_default=True,
    help="The seconds between looks at the store.",
)
def sync_adapters(folder: Path, base_models: tuple[str, ...], once: bool, interval: float) -> None:
    """Keep the adapters that an inference server needs in FOLDER, from the object store."""
    configuration = read_configuration()
    if not configuration.storage_url:
        raise UserError(
            "Set TRACEWHEEL_STORAGE_URL. Without an object store, a server reads adapters/ in the "
            "data folder, and needs no copy."
        )
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=configuration.log_format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("webapp").setLevel(logging.INFO)
    # The project's own settings would make a data folder and a secret key.
    settings.configure()
    from webapp.core.storage.adapter_sync import AdapterSync
    from webapp.core.storage.s3 import BucketStore

    # A container's first process ignores a signal with no handler. Drafts go at the next start.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: os._exit(1 if once else 0))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", blocking=False):
            sync = AdapterSync(BucketStore(configuration.storage_url), folder, base_models)
            if once:
                _sync_once(sync)
            else:
                _keep_syncing(sync, folder / ".ready", interval)
    except Timeout:
        raise UserError(f"Another sync-adapters is running on {folder}.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {folder} ({error.strerror}).") from error


def _sync_once(sync: "AdapterSync") -> None:
    sync.look()
    sync.finish()
    if sync.problems:
        raise UserError(f"{len(sync.problems)} of the wanted adapters could not be brought.")


def _keep_syncing(sync: "AdapterSync", ready_file: Path, interval: float) -> None:
    """Look again and again. Only wrong settings at the start end this."""
    ready_file.unlink(missing_ok=True)
    is_first = True
    problem = ""
    while True:
        earlier_problem = problem
        problem = ""
        try:
            sync.look()
        except (UserError, OSError) as error:
            if is_first and isinstance(error, StoreMisconfigured):
                raise
            problem = str(error)

        if problem and problem != earlier_problem:
            logger.warning("%s The copies stay as they are.", problem)
        elif earlier_problem and not problem:
            logger.info("The copies are kept up to date again.")
        if is_first:
            sync.finish()
            ready_file.touch()
            is_first = False
        is_urgent = sync.expects_policy and not problem
        time.sleep(min(interval, _SECONDS_WHILE_TRAINING) if is_urgent else interval)


@click.command("move-files")
def move_files() -> None:
    """Move the data folder's files to the object store. It is safe to repeat."""
    bootstrap.prepare()
    from webapp.operations.moving_files import move_to_bucket

    click.echo(move_to_bucket(report=lambda line: click.echo(line, err=True)))


@click.command()
@click.argument("part", type=click.Choice(["files", "secret-key"]))
def adopt(part: str) -> None:
    """Make this process's files, or its secret key, the installation's, after losing the old."""
    bootstrap.prepare()
    from webapp.core.storage.files import store
    from webapp.operations import installation
    from webapp.operations.store_checks import adapters_without_files

    if part == "secret-key":
        installation.adopt_secret_key(settings.SECRET_KEY)
        click.echo("Adopted this secret key. Enter judges', providers' and replicas' keys again.")
        return
    installation.adopt_files()
    click.echo(f"The installation's files are now those in {store().address()}.")
    if missing := adapters_without_files():
        click.echo(f"{len(missing)} adapters have no files there, such as {missing[0]}.")


STORAGE_COMMANDS = [sync_adapters, move_files, adopt]
