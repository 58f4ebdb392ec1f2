"""`tracewheel adapter import`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from learning.errors import UserError
from webapp.cli.pipeline.command import Outcome, pipeline_command, timeout_option

if TYPE_CHECKING:
    from webapp.cli.pipeline.client import Client, Json


@click.group()
def adapter() -> None:
    """Manage a project's adapters, by the API."""


@adapter.command("import")
@click.argument("folder", type=Path)
@click.option("--name", required=True, help="The new candidate's name.")
@click.option("--base", default="", help="A candidate with its base model. Default: the champion.")
@click.option("--source", default="", help="Where it came from. Default: the folder's path.")
@click.option("--same-base", is_flag=True, help="It names that base model in another way.")
@click.option(
    "--thinking/--no-thinking", default=None, help="The mode in which it was trained, if any."
)
@timeout_option
@pipeline_command
def import_(
    client: "Client",
    folder: Path,
    name: str,
    base: str,
    source: str,
    same_base: bool,
    thinking: bool | None,
    timeout: float | None,
) -> Outcome:
    """Make a candidate of a peft adapter's folder. Importing it again changes nothing."""
    from learning.types.json_values import storable_text
    from webapp.cli.pipeline.progress import Progress

    fields: Json = {
        "name": name,
        "base": base,
        "source": storable_text(source or str(folder.absolute())),
        "same_base": same_base,
    }
    if thinking is not None:
        fields["thinking"] = thinking

    with closing(Progress()) as progress:
        route = f"/adapter-imports/{_upload(client, folder, fields)['id']}"
        for job in client.poll(route, what=f"The import of {name}", timeout=timeout):
            if job["state"] not in ("queued", "running"):
                break
            progress.show("Waiting for a training worker to check it against the base model")

    if job["state"] != "done":
        raise UserError(job["error"] or f"The import of {name} was cancelled.")
    return Outcome(f"{name} is a candidate, of rank {job['rank']} on {job['base_model']}.", job)


def _upload(client: "Client", folder: Path, fields: "Json") -> "Json":
    from learning.models.peft_files import CONFIG_FILE, WEIGHTS_FILE, check_folder
    from webapp.cli.pipeline.progress import report

    # What can be refused without the server is refused before hundreds of megabytes are sent.
    check_folder(folder)
    client.get("/candidates")

    weights = folder / WEIGHTS_FILE
    report(f"Uploading {weights.stat().st_size / 1e6:,.1f} MB")
    with ExitStack() as stack:
        files = {
            "config": stack.enter_context((folder / CONFIG_FILE).open("rb")),
            "weights": stack.enter_context(weights.open("rb")),
        }
        return client.post("/adapter-imports", data=fields, files=files)
